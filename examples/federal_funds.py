"""Fits Markov-switching regressions to the US federal funds rate, and forecasts it.

    python examples/federal_funds.py fedfunds.csv --plot rate.png

The file has the columns fedfunds, output_gap and inflation, and a row for each quarter. These are
the models of statsmodels' MarkovRegression example. With no file, a series is simulated.
"""

import argparse

import numpy as np
import pandas as pd
from csv_columns import read_columns
from entry_point import run_main
from matplotlib import pyplot
from tabulate import tabulate

import semiring_hmm as sh

COVARIATES = ["output_gap", "inflation"]
HORIZON = 8


def simulate_rates():
    """Return 226 quarters, in which the rate follows either the output gap or inflation."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal([0, 3], 2, (226, 2)), columns=COVARIATES)
    family = sh.Autoregression([0.7, 0], [0.8, 0.9], [0.3, 0.3], coefficients=np.eye(2) / 5)
    model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], family)
    return frame.assign(fedfunds=model.sample(seed=rng, covariates=frame).observations)


def plot_fit(trellis, rates, forecast, path):
    """Plot the series with its forecast density, the state posteriors and the residuals."""
    figure, axes = pyplot.subplot_mosaic("aaa;bbb;cde", figsize=(11, 8), layout="constrained")
    grid, steps = (
        np.linspace(rates.min() - 3, rates.max() + 1, 300),
        np.arange(HORIZON) + len(rates),
    )
    densities = np.exp(forecast.log_density(grid))
    axes["a"].pcolormesh(steps, grid, densities.T / densities.max(axis=1), cmap="Blues")
    axes["a"].plot(rates.to_numpy(), color="0.2", linewidth=1, label="observed")
    axes["a"].plot(steps, forecast.means, color="C1", label="forecast mean, over its density")
    axes["a"].set(ylabel="federal funds rate, %")
    axes["a"].legend(frameon=False)
    sh.plotting.posterior_bands(trellis, sh.viterbi, ax=axes["b"]).set(xlabel="quarter")
    axes["b"].set(xlim=(0, steps[-1]))
    axes["a"].set(xlim=(0, steps[-1]))
    sh.plotting.pseudo_residuals(trellis, axes=[axes[name] for name in "cde"])
    figure.savefig(path)
    pyplot.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series", nargs="?", help="a CSV file (default: simulated)")
    parser.add_argument("--plot", help="an image file to write")
    options = parser.parse_args(arguments)
    columns = ["fedfunds", *COVARIATES]
    frame = simulate_rates() if options.series is None else read_columns(options.series, columns)

    shared = {"start": "stationary", "covariance_type": "tied"}
    # The first position of an autoregression is only conditioned on, so it needs no covariates.
    complete = frame.iloc[max(frame[COVARIATES].notna().all(axis=1).argmax() - 1, 0) :]
    fits = {
        "mean": sh.fit([frame.fedfunds], 2, sh.Gaussian, **shared),
        "intercept and lag": sh.fit([frame.fedfunds], 2, sh.Autoregression, order=1, **shared),
        "and both covariates": sh.fit(
            [complete.fedfunds], 2, sh.Autoregression, covariates=[complete[COVARIATES]], **shared
        ),
    }
    rows = [[name, f.n_observations, f.log_likelihood, f.bic] for name, f in fits.items()]
    print(
        tabulate(
            rows, ["switching", "quarters", "log L", "BIC"], floatfmt=["", ".0f", ".4f", ".1f"]
        )
    )
    print(f"\n{fits['and both covariates'].summary()}")

    model = fits["intercept and lag"].model
    trellis = model.trellis(frame.fedfunds)
    forecast = sh.forecast(trellis, HORIZON)
    print(
        f"\nWith the lag alone, regimes last {sh.dwell_times(model).round(1)} quarters. Forecast:"
    )
    print(sh.to_pandas(forecast, frame).round(3))
    if options.plot:
        plot_fit(trellis, frame.fedfunds, forecast, options.plot)


if __name__ == "__main__":
    run_main(main)
