"""Errors that answer another library's keyword with this one's."""

from collections.abc import Callable, Iterable
lazy from difflib import get_close_matches
lazy from inspect import signature

_EQUIVALENTS = {
    "max_iter": "n_iter n_iters num_iters maxiter max_iterations iterations epochs steps",
    "tol": "tolerance stop_threshold threshold",
    "seed": "random_state rng key",
    "restarts": "n_init n_restarts n_starts search_reps",
    "states": "n_components n_states num_states k_regimes",
    "n_components": "n_mix",
    "emissions": "family distribution distributions",
    "min_variance": "min_covar min_cov reg_covar",
    "symbols": "alphabet n_features n_symbols",
    "weights": "sample_weight sample_weights",
    "frozen": "params freeze fixed",
    "transition_prior": "transmat_prior startprob_prior transition_pseudocount",
    "emission_prior": "emissionprob_prior emission_pseudocount",
    "smoothing": "pseudocount alpha",
    "progress": "verbose",
    "executor": "n_jobs client",
    "covariates": "exog",
    "transition_covariates": "exog_tvtp",
}
"""For each keyword, its names in hmmlearn, scikit-learn, pomegranate, dynamax and statsmodels."""
_ADVICE = {
    "lengths": "pass sequences as a list, such as np.split(X, np.cumsum(lengths)[:-1])",
    "init_params": "baum_welch(model, sequences) starts from a model's own parameters",
    "algorithm": "call baum_welch or viterbi_training",
    "max_iter": "fit() and baum_welch() take max_iter",
    "seed": "this call is deterministic; fit() takes seed",
    "restarts": "this call has one start; fit() takes restarts",
    "switching_variance": "states share one variance with covariance_type='tied'",
    "switching_exog": "states share their coefficients with tied=['coefficients']",
    "min_variance": "give min_variance to a Gaussian family",
}


def check_keywords(caller: str, keywords: Iterable[str], *functions: Callable[..., object]) -> None:
    """Raise `TypeError` for the first of `keywords` that is a parameter of none of `functions`."""
    known = [
        name
        for function in functions
        for name, parameter in signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    for keyword in keywords:
        if keyword in known:
            continue
        equivalent = next((k for k, v in _EQUIVALENTS.items() if keyword in v.split()), keyword)
        if equivalent not in known and (equivalent in _ADVICE or keyword in _ADVICE):
            advice = _ADVICE.get(keyword) or _ADVICE[equivalent]
        elif matches := get_close_matches(equivalent, known, 1, 0.75):
            advice = f"use {matches[0]}"
        else:
            advice = f"expected one of {', '.join(dict.fromkeys(known))}"
        raise TypeError(f"{caller}() got an unexpected keyword argument {keyword!r}; {advice}")
