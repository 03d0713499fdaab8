import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh


def make_model(matrix, end=None):
    count = len(matrix)
    return sh.HMM.from_arrays(np.eye(count)[0], matrix, sh.Poisson(np.arange(count) + 1), end)


def test_matrix_sums_over_silent_cycles():
    rows = {
        sh.START: {"s": 1},
        "a": {"a": 0.5, "s": 0.25, sh.END: 0.25},
        "b": {"s": 1},
        "s": {"s": 0.5, "a": 0.125, "b": 0.375},
    }
    model = sh.HMM(rows, {"a": {"x": 1}, "b": {"x": 1}})
    assert_allclose(model.transition_matrix, [[9 / 16, 3 / 16], [1 / 4, 3 / 4]])
    assert_allclose(model.start_probabilities, [1 / 4, 3 / 4])
    assert_allclose(sh.dwell_times(model), [16 / 7, 4])
    assert not model.transition_matrix.flags.writeable


@pytest.mark.parametrize(
    ("matrix", "distribution", "dwell_times"),
    [
        ([[0.9, 0.1], [0.2, 0.8]], [2 / 3, 1 / 3], [10, 5]),
        ([[0, 1], [1, 0]], [0.5, 0.5], [1, 1]),
        ([[0.5, 0.5], [0, 1]], [0, 1], [2, np.inf]),
        ([[1, 1e-20], [3e-20, 1]], [0.75, 0.25], [1e20, 1e20 / 3]),
    ],
)
def test_stationary_distribution_and_dwell_times(matrix, distribution, dwell_times):
    assert_allclose(sh.stationary_distribution(make_model(matrix)), distribution)
    assert_allclose(sh.dwell_times(make_model(matrix)), dwell_times)


def test_undefined_stationary_distribution_raises_value_error():
    with pytest.raises(ValueError, match=r"not unique.* 1 and 2 cannot"):
        sh.stationary_distribution(make_model([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]]))
    with pytest.raises(ValueError, match="sequences end"):
        sh.stationary_distribution(make_model([[0.5]], [0.5]))


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.period_range("2000Q1", periods=3, freq="Q"), pd.Period("2000Q4")),
        (pd.to_datetime(["2000-01-01", "2000-01-02", "2000-01-03"]), pd.Timestamp("2000-01-04")),
        ([1990, 1995, 2000], 2005),
        (["x", "y", "z"], 1),
    ],
)
def test_results_take_the_index_of_the_data(index, expected):
    series = pd.Series([0, 5, 4], index)
    trellis = make_model([[0.5, 0.5], [0.1, 0.9]]).trellis(series)
    assert sh.to_pandas(sh.viterbi(trellis), series).to_dict() == dict(
        zip(index, [0, 1, 1], strict=True)
    )
    frame = sh.to_pandas(sh.posteriors(trellis), series, ["low", "high"])
    assert frame.index.equals(series.index) and frame["low"].iloc[0] == 1
    forecast = sh.to_pandas(sh.forecast(trellis, 2), series)
    assert forecast.index[0] == expected and list(forecast) == ["mean", "state[0]", "state[1]"]
    with pytest.raises(ValueError, match="3 rows; expected 2"):
        sh.to_pandas(sh.posteriors(trellis), series.iloc[:2])
