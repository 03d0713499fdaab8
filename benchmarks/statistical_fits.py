"""Measures standard errors, pseudo-residuals and the speed of statistical fits.

    python -m benchmarks.statistical_fits [coverage] [statsmodels] [steps]

coverage is a seeded simulation study. statsmodels times whole fits, from arrays to standard errors,
on the data that statsmodels ships. steps times each family's EM step beside the Gaussian's.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from scipy import stats
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import semiring_hmm as sh

MATRIX, STATIONARY = np.array([[0.9, 0.1], [0.2, 0.8]]), [2 / 3, 1 / 3]
FAMILIES = {
    "Gaussian": sh.Gaussian([0, 3], [1, 2]),
    "Poisson": sh.Poisson([3, 10]),
    "Bernoulli": sh.Bernoulli([[0.1, 0.2, 0.3], [0.8, 0.9, 0.7]]),
    "NegativeBinomial": sh.NegativeBinomial([3, 25], [2, 6]),
    "Gamma": sh.Gamma([1.5, 6], [1, 2], [0.2, 0.1]),
    "VonMises": sh.VonMises([-1, 1.5], [2, 4]),
    "StudentT": sh.StudentT([0, 6], [1, 1.5], [3, 4]),
    "Regression": sh.Regression([0, 3], [1, -1], [1, 2]),
    "Autoregression": sh.Autoregression([0, 3], [0.6, 0.2], [1, 0.5]),
}
REGRESSION = sh.TransitionRegression([[0, -2], [-1.5, 0]], [[0, 1], [-1, 0]], True)


def simulate(model, length, rng):
    """Return observations, and a table for each kind of covariates that `model` reads."""
    is_read = {
        "covariates": model.family.n_covariates,
        "transition_covariates": model.transition_regression,
    }
    tables = {name: rng.normal(size=length) for name in is_read if is_read[name]}
    return model.sample(length, rng, **tables).observations, tables


def run_replicate(truth, length, rng):
    """Return whether each interval of one fit covers the truth, and its pseudo-residuals."""
    x, tables = simulate(truth, length, rng)
    options = {name: [table] for name, table in tables.items()}
    # Two restarts keep the study short, but miss an autoregression's maximum in 2% of the series.
    options["restarts"] = 8 if truth.family.n_lags else 2
    fit = sh.fit([x], 2, type(truth.family), start="stationary", seed=rng, **options)
    summary, regression = fit.summary(), truth.transition_regression
    trellis = fit.model.trellis(x, **tables)
    # Each fitted state is matched to the true state that emits the same positions.
    overlap = sh.posteriors(truth.trellis(x, **tables)).T @ sh.posteriors(trellis)
    order, sources, targets = np.argsort(overlap.argmax(axis=0), stable=True), [0, 1], [1, 0]
    pairs = [(summary.intervals[n][order], v) for n, v in truth.family.parameters.items()]
    arcs = {"transitions": MATRIX}
    if regression:
        arcs = {f"transition_{n}": getattr(regression, n) for n in ("intercepts", "coefficients")}
    for name, values in arcs.items():
        pairs.append((summary.intervals[name][order, order[::-1]], values[sources, targets]))
    # A parameter that has no interval counts as a miss.
    hits = [((bounds[..., 0] < v) & (v < bounds[..., 1])).ravel() for bounds, v in pairs]
    residuals = sh.pseudo_residuals(truth.trellis(x, **tables), seed=rng)
    return np.concatenate(hits), residuals[truth.family.n_lags :, 0]


def measure_coverage(options):
    models = {name: sh.HMM.from_arrays(STATIONARY, MATRIX, f) for name, f in FAMILIES.items()}
    models["transition covariates"] = models["Poisson"].with_transition_regression(REGRESSION)
    yield "model", "coverage, %", "lowest, %", "highest, %", "residual mean", "s.d.", "KS p-value"
    for name, truth in models.items():
        rngs = np.random.default_rng(options.seed).spawn(options.replicates)
        hits, parts = zip(*map(partial(run_replicate, truth, options.length), rngs), strict=True)
        rates, residuals = 100 * np.mean(hits, axis=0), np.concatenate(parts)
        normality = residuals.mean(), residuals.std(), stats.kstest(residuals, "norm").pvalue
        yield name, rates.mean(), rates.min(), rates.max(), *normality


def time_in_turns(calls, round_count):
    """Return the least CPU seconds of each call, after enough runs to compile its kernels."""
    seconds = np.empty((round_count + 3, len(calls)))
    for row in seconds:
        for index, call in enumerate(calls):
            start = time.process_time()
            call()
            row[index] = time.process_time() - start
    return seconds.min(axis=0)


def compare_with_statsmodels(options):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds, inf, ogap

    rates = np.array(fedfunds)
    cases = {
        "means": (rates, None),
        "intercept and lag": (rates[1:], rates[:-1]),
        "and two covariates": (rates[4:], np.column_stack([rates[3:-1], ogap[4:], inf[4:]])),
    }

    def fit_ours(y, x, **settings):
        settings |= {"start": "stationary", "covariance_type": "tied"}
        settings |= {} if x is None else {"covariates": [x]}
        fit = sh.fit([y], 2, sh.Gaussian if x is None else sh.Regression, **settings)
        return fit.log_likelihood, fit.standard_errors["covariances"].item()

    def fit_theirs(y, x, **settings):
        result = MarkovRegression(y, 2, exog=x).fit(**settings)
        return result.llf, result.bse[-1]

    yield "model", "statsmodels, ms", "ours, ms", "speed-up", "with restarts=1"
    for name, data in cases.items():
        calls = [partial(f, *data) for f in (fit_theirs, fit_ours, partial(fit_ours, restarts=1))]
        np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-3)
        theirs, ours, single = time_in_turns(calls, options.rounds)
        yield name, 1e3 * theirs, 1e3 * ours, theirs / ours, theirs / single


def compare_steps(options):
    """Yield each family's time for 20 EM steps, over that of a Gaussian of the same shape."""
    shapes = [(2, 1, 200), (2, 1, 100_000), (8, 1, 20_000), (10, 10, 20_000)]
    yield "family", *(f"{k} states, {f} x {n:,}" for k, f, n in shapes)
    rng, ratios = np.random.default_rng(options.seed), []
    for state_count, feature_count, length in shapes:
        calls, matrix = [], 0.8 * np.eye(state_count) + 0.2 / state_count
        for family in FAMILIES.values():
            model = sh.HMM.from_arrays(
                matrix.mean(axis=0), matrix, resize(family, state_count, feature_count)
            )
            x, tables = simulate(model, length, rng)
            data = sh.Dataset(model, [x], **{name: [table] for name, table in tables.items()})
            calls.append(partial(sh.baum_welch, model, data, 20, None))
        seconds = time_in_turns(calls, options.rounds)
        ratios.append(seconds / seconds[0])
    yield from list(zip(FAMILIES, *ratios, strict=True))[2:]


def resize(family, state_count, feature_count):
    """Return `family` with states spread between its two, and its first feature repeated."""
    arrays = {}
    for name, values in family.parameters.items():
        rows = np.linspace(*values[:, :1], state_count)
        is_lag = name == "lag_coefficients"
        arrays[name] = rows * np.eye(feature_count) if is_lag else rows.repeat(feature_count, 1)
    return type(family)(**arrays)


STUDIES = {
    "coverage": measure_coverage,
    "statsmodels": compare_with_statsmodels,
    "steps": compare_steps,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", choices=list(STUDIES), help="default: all")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--replicates", type=int, default=300, help="for coverage (default: 300)")
    parser.add_argument("--length", type=int, default=1000, help="for coverage (default: 1000)")
    parser.add_argument("--rounds", type=int, default=5, help="of each timing (default: 5)")
    options = parser.parse_args(arguments)
    sh.set_threads(1)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in options.studies or STUDIES:
            print(
                tabulate(STUDIES[name](options), "firstrow", "github", floatfmt=".3g"), end="\n\n"
            )


if __name__ == "__main__":
    main()
