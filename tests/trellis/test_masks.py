import numpy as np
import pytest
from numpy.testing import assert_array_equal

import semiring_hmm as sh

MASK = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 0], [0, 0, 1]], bool)


def make_model(states):
    row = dict.fromkeys(states, 1 / len(states))
    return sh.HMM(dict.fromkeys([sh.START, *states], row), {state: {"x": 1} for state in states})


def get_mask(trellis):
    return trellis.scores > -np.inf


def to_tensor(values):
    return pytest.importorskip("torch").tensor(values)


def to_arrow(values):
    return pytest.importorskip("pyarrow").array(values)


MASK_FORMATS = {
    "bool list": lambda mask: mask.tolist(),
    "bool tuples": lambda mask: tuple(map(tuple, mask.tolist())),
    "list of arrays": list,
    "int array": lambda mask: mask.astype(np.uint8),
    "int list": lambda mask: mask.astype(int).tolist(),
    "float array": lambda mask: mask.astype(float),
    "bool tensor": to_tensor,
    "int tensor": lambda mask: to_tensor(mask).long(),
    "list of tensors": lambda mask: list(to_tensor(mask)),
    "arrow": lambda mask: to_arrow(mask.tolist()),
}


@pytest.mark.parametrize("convert", MASK_FORMATS.values(), ids=MASK_FORMATS)
@pytest.mark.parametrize("states", [[0, 1, 2], [2, 1, 0], "abc"], ids=str)
def test_every_mask_format_equals_the_bool_array(states, convert):
    model = make_model(states)
    assert_array_equal(get_mask(model.trellis("xxxx").allow(convert(MASK))), MASK)
    assert_array_equal(get_mask(model.trellis("xxxx").forbid(convert(~MASK))), MASK)
    batch = model.batch(["x", "xxx"])
    assert_array_equal(get_mask(batch.allow(convert(MASK))), MASK)
    assert_array_equal(get_mask(batch.allow([convert(MASK[:1]), convert(MASK[1:])])), MASK)


def test_bool_rows_are_accepted_as_entries():
    trellis = make_model([0, 1, 2]).trellis("xx")
    expected = [[True] * 3, [False, False, True]]
    assert_array_equal(get_mask(trellis.allow({1: MASK[3]})), expected)
    assert_array_equal(get_mask(trellis.allow([None, MASK[3].tolist()])), expected)


def test_data_frame_columns_are_matched_by_name():
    frame = pytest.importorskip("pandas").DataFrame(MASK[:, ::-1], columns=list("cba"))
    assert_array_equal(get_mask(make_model("abc").trellis("xxxx").allow(frame)), MASK)


def test_two_integer_states_need_bools_or_sets():
    trellis, rows = make_model([0, 1]).trellis("xx"), [[0, 1], [1, 0]]
    for states in (rows, np.array(rows)):
        with pytest.raises(ValueError, match=r"ambiguous.*bool\) for a mask.*collection of states"):
            trellis.allow(states)
    assert_array_equal(get_mask(trellis.allow(np.asarray(rows, bool).tolist())), rows)
    assert get_mask(trellis.allow([set(row) for row in rows])).all()
    assert_array_equal(get_mask(make_model("ab").trellis("xx").allow(rows)), rows)


def test_tuple_states_are_not_mask_rows():
    trellis = make_model([(0, 1), (1, 0)]).trellis("xx")
    assert_array_equal(get_mask(trellis.allow([(0, 1), (1, 0)])), np.eye(2))


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([[True, False]] * 2, "has 2 items; expected 3"),
        ({0: [1, 0, 0]}, "ambiguous"),
        (np.eye(2, 4, dtype=int), "ambiguous"),
    ],
)
def test_malformed_mask_raises_value_error(states, message):
    with pytest.raises(ValueError, match=message):
        make_model([0, 1, 2]).trellis("xx").allow(states)


LABEL_FORMATS = {
    "list": list,
    "array": np.array,
    "column": lambda values: [[value] for value in values],
    "column array": lambda values: np.array(values)[:, None],
    "masked array": np.ma.array,
    "tensor": to_tensor,
    "list of tensors": lambda values: list(to_tensor(values)),
    "arrow": to_arrow,
}


@pytest.mark.parametrize("convert", LABEL_FORMATS.values(), ids=LABEL_FORMATS)
def test_every_label_format_equals_the_list(convert):
    model = make_model([0, 1, 2])
    assert sh.viterbi(model.trellis("xx").allow(convert([0, 2]))).states == (0, 2)
    trellis = model.trellis("xx").allow(convert([7, 5]), labels=convert([5, 7, 5]))
    assert_array_equal(get_mask(trellis), [[0, 1, 0], [1, 0, 1]])
    segments = trellis.path([1, 2]).segments(convert([5, 7, 5]))
    assert [(type(label), label) for label, *_ in segments] == [(int, 7), (int, 5)]


def test_masked_and_null_entries_are_unconstrained():
    trellis = make_model([0, 1, 2]).trellis("xx")
    masked = np.ma.array([0, 2], mask=[True, False])
    for states in (masked, masked[:, None], masked.astype(float), to_arrow([None, 2])):
        assert_array_equal(get_mask(trellis.allow(states)), [[1, 1, 1], [0, 0, 1]])


def test_series_of_labels_is_matched_by_state():
    labels = pytest.importorskip("pandas").Series(["z", "y", "y"], index=list("cba"))
    assert_array_equal(get_mask(make_model("abc").trellis("x").allow(["z"], labels)), [[0, 0, 1]])


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, 2], "2 items; expected 3"), ({1, 2, 3}, "expected a mapping"), ([{}] * 3, "hashable")],
)
def test_invalid_labels_raise_value_error(labels, message):
    with pytest.raises(ValueError, match=message):
        make_model("abc").trellis("x").allow([None], labels)


@pytest.mark.parametrize("convert", LABEL_FORMATS.values(), ids=LABEL_FORMATS)
def test_compare_decoders_accepts_every_label_format(convert):
    data, decoders = [("xx", convert([0, 2]))], {"fixed": lambda trellis: convert([0, 1])}
    comparison = sh.compare_decoders(make_model([0, 1, 2]), data, decoders, repeats=1)
    assert comparison["fixed"].position.value == 0.5
