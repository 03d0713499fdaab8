"""Fits Poisson HMMs to yearly counts, and lets BIC choose the number of states.

    python examples/earthquakes.py earthquakes.csv

On the major earthquakes of 1900-2006, this is the running example of Zucchini and MacDonald's
"Hidden Markov Models for Time Series" (2009). With no file, the counts are simulated.
"""

import argparse

import numpy as np
from entry_point import run_main
from tabulate import tabulate
from yearly import read_series

import semiring_hmm as sh


def simulate_counts():
    """Return 107 years, and counts whose rate alternates between 15 and 26."""
    rates = np.repeat([15, 26, 15, 26, 15], [5, 14, 15, 18, 55])
    return np.arange(1900, 2007), np.random.default_rng(0).poisson(rates)


def format_rates(model):
    return ", ".join(f"{rate:.1f}" for rate in sorted(model.family.rates.flat))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("counts", nargs="?", help="a CSV file of year,count (default: simulated)")
    parser.add_argument("--max-states", type=int, default=4, help="default: 4")
    options = parser.parse_args(arguments)
    if options.max_states < 1:
        parser.error(f"--max-states is {options.max_states}; expected at least 1")
    years, counts = simulate_counts() if options.counts is None else read_series(options.counts)

    state_counts = range(1, options.max_states + 1)
    fits = {n: sh.fit([counts], n, sh.Poisson, max_iter=1000) for n in state_counts}
    rows = [
        [n, -fit.log_likelihood, fit.aic, fit.bic, format_rates(fit.model)]
        for n, fit in fits.items()
    ]
    print(tabulate(rows, ["states", "-log L", "AIC", "BIC", "rates"], floatfmt=".4f"))

    model = min(fits.values(), key=lambda fit: fit.bic).model
    print(f"\nBIC prefers {len(model.states)} states. Their most probable periods:")
    for state, start, stop in sh.viterbi(model.trellis(counts)).segments():
        print(f"{years[start]}-{years[stop - 1]}: {model.family.rates[state, 0]:.1f} a year")


if __name__ == "__main__":
    run_main(main)
