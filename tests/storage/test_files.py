import datetime
import enum
import inspect
import io
import json
import pickle
import tracemalloc
import zipfile
from decimal import Decimal
from fractions import Fraction as F
from pathlib import Path

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import END, START, builders, emissions
from semiring_hmm import semirings as sr
from semiring_hmm.storage import load, records, save

TEST_DIRECTORY = Path(__file__).parent
NAMES = [
    *("", "START", "é\n\0", "\ud83d" + "\ude00", b"", b"\xff\0", None, True, 7, 2**53 + 1),
    *(-(10**5000), -0.0, 0.1, float("inf"), 2j, F(1, 3), Decimal("2.50"), (), (START, (1.0, "a"))),
    *(frozenset([1, "a", (2,)]), datetime.date(1898, 1, 1), np.int8(-3), np.uint64(2**63)),
    *(np.float32(0.3), np.float64(0.7), np.str_("n"), np.bytes_(b"n"), np.datetime64("2001-02")),
]
MEANS, MATRIX = np.array([[0.1, 1 / 3], [2, -1e-300]]), np.array([[2, 0.3], [0.3, 1]])
COVARIANCES = {"spherical": [1, 0.1], "diag": [[1, 2], [3, 0.1]], "full": [MATRIX, MATRIX / 3]}
FAMILIES = [
    sh.Categorical([[0.1, 0.9], [1 / 3, 2 / 3]], "xy"),
    *(sh.Gaussian(MEANS, covariance, name) for name, covariance in COVARIANCES.items()),
    sh.Gaussian(MEANS, MATRIX, "tied", min_variance=1e-3),
    *(
        emissions.GaussianMixture([[0.3, 0.7], [1, 0]], [MEANS, -MEANS], [covariance] * 2, name)
        for name, covariance in {**COVARIANCES, "tied": MATRIX}.items()
    ),
    emissions.Poisson([0, 1 / 3]),
    emissions.Multinomial([[0.1, 0.9], [1, 0]], 4),
    sh.Categorical([[F(1, 3), F(2, 3)], [1, 0]], [7, b"b"]),
]
FAMILIES.append(emissions.Independent([FAMILIES[0], emissions.Independent(FAMILIES[1:3])]))
EVERY_FAMILY = builders.share(emissions.Independent(FAMILIES), [1, 0])
FAMILIES += [EVERY_FAMILY, builders.share(sh.Categorical([[F(1, 3), F(2, 3)]]), [0, 0])]
VERSION_2_FAMILIES = [
    sh.Bernoulli([[0, 1 / 3], [1, 0.1]]),
    sh.NegativeBinomial([0, 1 / 3], [0.1, 7]),
    sh.Gamma([1 / 3, 2], 0.1),
    sh.Gamma([1 / 3, 2], 0.1, [0, 0.3]),
    sh.VonMises(MEANS, [[0, 1], [2, 1 / 3]]),
    sh.StudentT(MEANS, 0.1, 2.5),
    sh.Regression(MEANS, [MATRIX, MEANS], MATRIX, "tied").with_covariate_names(["a", "b"]),
    sh.Autoregression(MEANS, [[MATRIX / 9, MEANS / 9]] * 2, [MATRIX] * 2, min_variance=1e-3),
    sh.Autoregression([0, 1], [0.1, 1 / 3], [1, 2], coefficients=MEANS),
    builders.share(sh.Independent([sh.Poisson([1]), sh.Bernoulli([0.1])]), [0, 0]),
]


def make_model(family):
    return sh.HMM.from_arrays([0.3, 0.7], [[0.9, 0.1], [1 / 3, 2 / 3]], family)


def make_named_model():
    """Return a chain that uses every supported name type as a state and as a symbol."""
    rows = {a: {b: 1} for a, b in zip([START, *NAMES], [*NAMES, END], strict=True)}
    rows[START] = {"": F(1, 10**5000), "quiet": 1 - F(1, 10**5000)}
    return sh.HMM({"quiet": {"": 1}} | rows, {name: {name: 1} for name in reversed(NAMES)})


def get_fingerprint(value):
    """Return the public state of `value`; equal fingerprints imply equal types and bits."""
    if isinstance(value, sh.HMM):
        return get_fingerprint(value.graph), get_fingerprint(value.family)
    if isinstance(value, sh.Graph):
        return get_fingerprint(tuple(value.__getstate__().values()))
    if isinstance(value, sh.Family):
        public = [k for k in vars(value) if not k.startswith("_") and k != "alphabet"]
        return type(value), {name: get_fingerprint(getattr(value, name)) for name in public}
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            get_fingerprint(tuple(value.flat)) if value.dtype == object else value.tobytes(),
        )
    if isinstance(value, tuple):
        return list(map(get_fingerprint, value))
    return (
        type(value),
        value,
        value.hex() if isinstance(value, float) else isinstance(value, Decimal) and str(value),
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.shmm"


def round_trip(model, path):
    save(model, path)
    loaded = load(path)
    assert get_fingerprint(loaded) == get_fingerprint(model)
    return loaded


def edit_header(path, mutate):
    """Rewrite the file with a modified header and valid checksums."""
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("model.json"))
    mutate(header)
    replace_member(path, "model.json", json.dumps(header))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_every_family_round_trips_exactly(family, path):
    model = make_model(family)
    observations = model.sample(5, seed=0).observations
    for copy in round_trip(model, path), pickle.loads(pickle.dumps(model)):
        assert sh.log_likelihood(copy.trellis(observations)) == sh.log_likelihood(
            model.trellis(observations)
        )


@pytest.mark.parametrize("family", VERSION_2_FAMILIES, ids=lambda family: type(family).__name__)
def test_statistical_family_round_trips_as_version_2(family, path):
    model, options = make_model(family), {"covariates": MATRIX} if family.n_covariates else {}
    observations = model.sample(2 if options else 5, seed=0, **options).observations
    expected = sh.log_likelihood(model.trellis(observations, **options))
    for copy in round_trip(model, path), pickle.loads(pickle.dumps(model)):
        assert sh.log_likelihood(copy.trellis(observations, **options)) == expected
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("model.json"))["version"] == 2


def test_transition_regression_round_trips_exactly(path):
    regression = sh.TransitionRegression(MEANS, np.dstack([MATRIX, MEANS]), True, ["a", "b"])
    model = make_model(sh.Poisson([1, 2])).with_transition_regression(regression)
    for copy in round_trip(model, path), pickle.loads(pickle.dumps(model)):
        actual = tuple(vars(copy.transition_regression).values())
        assert get_fingerprint(actual) == get_fingerprint(tuple(vars(regression).values()))
        assert not copy.transition_regression.coefficients.flags.writeable


def test_format_covers_every_built_in_family_and_argument():
    classes = [cls for cls in map(vars(emissions).get, emissions.__all__) if inspect.isclass(cls)]
    for cls in classes:
        if issubclass(cls, sh.Family) and not inspect.isabstract(cls):
            arguments = set(inspect.signature(cls).parameters) - {"states"}
            assert set(records.FAMILIES[cls][1]) == arguments
            assert cls in map(type, FAMILIES + VERSION_2_FAMILIES)


def test_names_and_fractions_round_trip_exactly(path):
    assert round_trip(make_named_model(), path).trellis(NAMES).total(sr.EXACT) == 1


def test_zero_weight_arcs_are_preserved(path):
    rows = {START: {"a": 1}, "a": {"a": 0.5, "b": 0.2, END: 0.3}, "b": {END: 1}}
    model = sh.baum_welch(sh.HMM(rows, {"a": {"x": 1}, "b": {"y": 1}}), ["xx"], max_iter=1).model
    assert 0 in round_trip(model, path).graph.weights


def test_graph_round_trips_without_emissions(path):
    labelled = sh.Graph.from_arcs([1, 0], [0, 1], [5e-324, 9], start=[1, 0], labels=[4, 4])
    assert round_trip(labelled, path).labels.tolist() == [4, 4]
    assert round_trip(sh.Graph({START: {}}, []), path).n_arcs == 0


def test_file_size_is_linear_in_arc_count(path):
    state_count = 100_000
    states = np.arange(state_count)
    graph = sh.Graph.from_arcs(
        states, (states + 1) % state_count, np.ones(state_count), start=1.0 * (states < 1)
    )
    save(sh.HMM.from_graph(graph, emissions.Poisson(states)), path)
    assert path.stat().st_size < 40 * state_count
    assert load(path).transitions[state_count - 1][0] == 1


def test_output_is_deterministic(path):
    save(make_named_model(), path)
    first = path.read_bytes()
    save(load(path), path)
    assert path.read_bytes() == first


def test_version_2_file_keeps_feature_names():
    family = load(TEST_DIRECTORY / "version2-columns.shmm").family
    assert (family.feature_names, family.means.tolist()) == (("level", "slope"), [[0, 5]])


def test_version_2_file_keeps_statistical_families_and_transition_regression():
    model = load(TEST_DIRECTORY / "version2-statistics.shmm")
    expected = sh.Independent(VERSION_2_FAMILIES[:7]).parameters
    assert get_fingerprint(tuple(model.family.parameters.items())) == get_fingerprint(
        tuple(expected.items())
    )
    assert model.transition_regression.coefficients[:, :, 0].tolist() == MATRIX.tolist()


def test_version_1_files_still_load():
    assert get_fingerprint(load(TEST_DIRECTORY / "version1-names.shmm")) == get_fingerprint(
        make_named_model()
    )
    assert get_fingerprint(load(TEST_DIRECTORY / "version1-families.shmm")) == get_fingerprint(
        make_model(EVERY_FAMILY)
    )


class Colour(enum.IntEnum):
    RED = 1


class GaussianSubclass(sh.Gaussian):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (builders.left_to_right({("a", Colour.RED): {"x": 1}}), "RED: 1>, of type Colour"),
        (builders.left_to_right({"a": {len: 1}}), "built-in function len"),
        (
            make_model(emissions.Independent([GaussianSubclass([0, 1], [1, 1])])),
            "class GaussianSubclass",
        ),
        (make_model(FAMILIES[0]).trellis("x"), r"not Trellis; pass its \.model"),
    ],
)
def test_unsupported_type_raises_value_error_and_preserves_the_file(model, message, path):
    path.write_bytes(b"original")
    with pytest.raises(ValueError, match=message):
        save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"original"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_failed_write_preserves_the_file(failure, path, monkeypatch):
    def fail(*arguments, **options):
        raise failure

    path.write_bytes(b"original")
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(failure)):
        save(make_model(FAMILIES[0]), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"original"]


def test_missing_directory_error_reports_the_output_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.model\.shmm"):
        save(make_model(FAMILIES[0]), tmp_path / "nowhere" / "model.shmm")


def test_truncation_or_bit_flip_never_loads_a_different_model(path):
    model = make_model(FAMILIES[1])
    save(model, path)
    content = path.read_bytes()
    for offset in range(0, len(content), 7):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match=r"model\.shmm .* complete zip archive"):
            load(path)
        path.write_bytes(
            content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :]
        )
        try:
            loaded = load(path)
        except ValueError as error:
            assert "model.shmm" in str(error)
        else:
            assert get_fingerprint(loaded) == get_fingerprint(model)


def test_other_formats_raise_value_error(path):
    path.write_bytes(pickle.dumps(make_model(FAMILIES[0])))
    with pytest.raises(ValueError, match="not a saved model"):
        load(path)
    np.savez(path.with_suffix(".npz"), means=MEANS)
    with pytest.raises(ValueError, match="a zip file, but not a model"):
        load(path.with_suffix(".npz"))


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda h: h.update(version=3, graph=None), "version 3 model .* upgrade"),
        (lambda h: h.update(format="other"), "not a model"),
        (lambda h: h["graph"]["emitting_states"].pop(), "sources contains 2; expected"),
        (lambda h: h["graph"].update(targets=h["graph"]["sources"]), "an arc twice"),
        (lambda h: h["graph"].update(weights={"fractions": ["1/1"] * 6, "shape": [6]}), "sum to 2"),
        (lambda h: h["emissions"].update(family="Cauchy"), "corrupt.*Cauchy"),
    ],
)
def test_newer_or_inconsistent_file_raises_value_error(mutate, message, path):
    save(make_model(FAMILIES[0]), path)
    edit_header(path, mutate)
    with pytest.raises(ValueError, match=message):
        load(path)


def replace_member(path, name, content, compression=zipfile.ZIP_STORED, declared_size=None):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, data in (members | {name: content}).items():
            archive.writestr(member, data)
        if declared_size is not None:
            archive.getinfo(name).file_size = declared_size


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("<f8", (10**12,), r"declares shape \(1000000000000,\), but holds 0 items"),
        ("<f8", (2**32, 2**32), "declares shape"),
        ("<f8", (10**12, 0), "declares shape"),
        ("|S0", (10**12,), "has dtype"),
    ],
)
def test_array_with_a_huge_declared_shape_raises_value_error(dtype, shape, message, path):
    save(make_model(FAMILIES[0]), path)
    stream = io.BytesIO()
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    replace_member(path, "emissions.probabilities.npy", stream.getvalue())
    with pytest.raises(ValueError, match=message):
        load(path)


def test_fractions_with_a_huge_declared_shape_raise_value_error(path):
    save(make_model(FAMILIES[0]), path)
    empty = {"fractions": [], "shape": [10**12, 0]}
    edit_header(path, lambda header: header["emissions"]["arguments"].update(probabilities=empty))
    with pytest.raises(ValueError, match="declares shape"):
        load(path)


@pytest.mark.parametrize("name", ["model.json", "graph.weights.npy"])
def test_member_with_a_huge_declared_size_raises_too_large_error(name, path):
    save(make_model(FAMILIES[0]), path)
    replace_member(path, name, b"{}", declared_size=10**15)
    with pytest.raises(sh.TooLargeError, match=r"model\.shmm would need"):
        load(path)


def test_member_is_decompressed_only_to_its_declared_size(path):
    save(make_model(FAMILIES[0]), path)
    replace_member(path, "model.json", bytes(8 << 20), zipfile.ZIP_DEFLATED, declared_size=100)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="CRC"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
