"""`baum_welch` has the standard errors and covariates of `fit`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import semiring_hmm as sh


def test_baum_welch_gives_the_standard_errors_of_fit():
    family = sh.Regression([0, 4], [1, -1], [1, 1])
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], family)
    covariates = np.random.default_rng(0).normal(size=150)
    data = [model.sample(seed=0, covariates=covariates).observations]
    options = {"start": "stationary", "covariates": [covariates]}
    actual = sh.baum_welch(model, data, **options)
    expected = sh.fit(data, 2, sh.Regression, **options)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert actual.n_parameters == expected.n_parameters
    errors = (np.sort(fit.standard_errors["coefficients"], None) for fit in (actual, expected))
    np.testing.assert_allclose(*errors, rtol=1e-2)
    initial = sh.baum_welch(model, data, 0, **options).model
    assert initial.start_probabilities == pytest.approx([2 / 3, 1 / 3])


def test_covariates_with_a_permuted_index_raise_value_error():
    model = sh.HMM.from_arrays([1], [[1]], sh.Regression([0], [1], [1]))
    series = pd.Series([1.0, 3.0, 2.0, 7.0])
    with pytest.raises(ValueError, match="index in another order"):
        model.trellis(series, covariates=series[::-1])
    for function in model.batch, partial(sh.baum_welch, model):
        with pytest.raises(ValueError, match="index in another order"):
            function([series], covariates=[series[::-1]])
    assert len(model.trellis(series[1:], covariates=series[:-1])) == 3
