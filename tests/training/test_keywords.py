import pytest

import semiring_hmm as sh

DATA = [[0.0, 1.0, 5.0]]
MODEL = sh.HMM.from_arrays([1], [[1]], sh.Gaussian([0], [1]))
CALLS = {
    "fit": lambda **options: sh.fit(DATA, 2, sh.Gaussian, **options),
    "fit instance": lambda **options: sh.fit(DATA, MODEL, **options),
    "fit mixture": lambda **options: sh.fit(DATA, 2, sh.GaussianMixture, **options),
    "initial_model": lambda **options: sh.initial_model(DATA, 2, sh.Gaussian, **options),
    "baum_welch": lambda **options: sh.baum_welch(MODEL, DATA, **options),
    "viterbi_training": lambda **options: sh.viterbi_training(MODEL, DATA, **options),
    "supervised": lambda **options: sh.supervised_training(["ab"], ["AB"], **options),
    "online": lambda **options: sh.OnlineEM(MODEL, **options),
    "online update": lambda **options: sh.OnlineEM(MODEL).update(DATA, **options),
}


@pytest.mark.parametrize(
    ("call", "keyword", "advice"),
    [
        ("fit", "n_iter", "use max_iter"),
        ("fit", "random_state", "use seed"),
        ("fit", "lengths", r"np.split\(X"),
        ("fit", "n_components", "use states"),
        ("fit", "min_covar", "use min_variance"),
        ("fit", "covariance_typ", "use covariance_type"),
        ("fit", "colour", "expected one of .*restarts.*covariance_type"),
        ("fit instance", "n_init", "use restarts"),
        ("fit mixture", "n_mix", "use n_components"),
        ("initial_model", "random_state", "use seed"),
        ("baum_welch", "n_iter", "use max_iter"),
        ("baum_welch", "random_state", r"fit\(\) takes seed"),
        ("viterbi_training", "params", "use frozen"),
        ("supervised", "pseudocount", "use smoothing"),
        ("online", "transmat_prior", "use transition_prior"),
        ("online update", "lengths", r"np.split\(X"),
    ],
)
def test_unknown_keyword_error_names_the_equivalent(call, keyword, advice):
    with pytest.raises(TypeError, match=f"keyword argument '{keyword}'; .*{advice}"):
        CALLS[call](**{keyword: 1})
