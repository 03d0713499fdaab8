"""Models with structured transitions train, save and load with their structure."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm.storage.records import decode_model, encode_model

FIRST, SECOND = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([[0.6, 0.4], [0.1, 0.9]])
START = np.array([0.1, 0.2, 0.3, 0.4])
EMISSIONS = np.random.default_rng(0).dirichlet(np.ones(3), 4)
CASES = {
    "rank one": (sh.LowRank(0.6, 0.1, 1), None),
    "rank two": (sh.LowRank(0.5, [[0.2, 0.05]] * 4, [[1, 1, 0, 0], [0, 0, 1, 1]]), None),
    "unused hub": (sh.LowRank(0.6, [[0.1, 1]] * 4, [[1] * 4, [0] * 4]), None),
    "chains": (sh.Kronecker([FIRST / 3, SECOND * 3]), None),
    "chains with END": (sh.Kronecker([FIRST, SECOND * 0.75]), np.full(4, 0.25)),
}
SEQUENCES = [[0, 1, 1, 2, 0, 0], [2, 2, 1], [1, 0, 2, 2]]
cases = pytest.mark.parametrize("case", CASES)


def build_model(case):
    structure, end = CASES[case]
    return sh.HMM.from_arrays(START, structure, EMISSIONS, end)


@cases
def test_model_has_the_dense_matrix(case):
    model, (structure, end) = build_model(case), CASES[case]
    dense = sh.HMM.from_arrays(START, structure.to_dense(4), EMISSIONS, end)
    for matrix in model.structure.to_dense(), model.transition_matrix:
        assert_allclose(matrix, dense.transition_matrix)
    assert_allclose(model.to_dense().graph.weights, dense.graph.weights)
    assert_allclose(model.start_probabilities, START)
    assert_allclose(model.transitions[0][1], dense.transitions[0][1])
    observations, path = model.sample(5, seed=0)
    expected = dense.trellis(observations).path(path)
    assert path == expected
    assert_allclose(path.log_prob, expected.log_prob)


@cases
def test_training_keeps_the_structure(case):
    model = build_model(case)
    result = sh.baum_welch(model, SEQUENCES, 3, None)
    assert (np.diff(result.log_likelihoods) > 0).all()
    restarted = sh.fit(SEQUENCES, model, restarts=1, max_iter=1, tol=None).model
    stepped = model.reestimate(sh.expected_counts(model.batch(SEQUENCES)))
    for trained in result.model, restarted, stepped:
        assert type(trained.structure) is type(model.structure)
        assert_allclose(trained.structure.to_dense(), trained.to_dense().transition_matrix)
    dense_likelihood = sh.log_likelihood(result.model.to_dense().batch(SEQUENCES)).sum()
    assert_allclose(result.log_likelihood, dense_likelihood)


def test_each_factor_is_estimated_from_its_own_chain():
    model = build_model("chains")
    counts = sh.expected_counts(model.to_dense().batch(SEQUENCES)).arcs[4:].reshape(2, 2, 2, 2)
    factors = sh.baum_welch(model, SEQUENCES, 1, None).model.structure.factors
    for factor, sums in zip(factors, [counts.sum((1, 3)), counts.sum((0, 2))], strict=True):
        assert_allclose(factor, sums / sums.sum(axis=1, keepdims=True))


@cases
def test_files_and_pickles_keep_the_structure(case, tmp_path):
    model = build_model(case)
    sh.save(model, tmp_path / "model.shmm")
    expected = sh.viterbi(model.trellis(SEQUENCES[0]))
    for loaded in sh.load(tmp_path / "model.shmm"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(loaded.structure.to_dense(), model.structure.to_dense())
        assert sh.viterbi(loaded.trellis(SEQUENCES[0])).log_prob == expected.log_prob


@pytest.mark.parametrize(
    ("kind", "sizes"), [("LowRank", [4, 1]), ("Kronecker", [4, 1]), ("Kronecker", []), ("X", [4])]
)
def test_record_with_another_structure_raises_value_error(kind, sizes):
    record, arrays = encode_model(build_model("chains"))
    with pytest.raises(ValueError, match="structure is"):
        decode_model(record | {"structure": {"kind": kind, "sizes": sizes}}, arrays)


def test_rows_that_do_not_sum_to_one_raise_value_error():
    with pytest.raises(ValueError, match=r"state 0 sum to 1\.4"):
        sh.HMM.from_arrays(START, sh.LowRank(0.6, 0.2, 1), EMISSIONS)
    structure = sh.Kronecker([FIRST, SECOND * [[1], [0.5]]])
    with pytest.raises(ValueError, match="different sums"):
        sh.HMM.from_arrays(START, structure, EMISSIONS, [0, 0.5, 0, 0.5])
