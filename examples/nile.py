"""Finds the year in which a series changes level, with a two-state left-to-right Gaussian HMM.

    python examples/nile.py nile.csv

The flow of the Nile at Aswan, 1871-1970, drops after 1898 (Cobb 1978). With no file, a
similar series is simulated.
"""

import argparse

import numpy as np
from entry_point import run_main
from yearly import read_series

import semiring_hmm as sh

CHANGE_POINT_GRAPH = sh.Graph(
    {sh.START: {"before": 1}, "before": {"before": 0.9, "after": 0.1}, "after": {"after": 1}},
    emitting=["before", "after"],
)


def simulate_series():
    """Return 100 years, and values whose mean drops after the 28th."""
    means = np.repeat([1100, 850], [28, 72])
    return np.arange(1871, 1971), np.random.default_rng(0).normal(means, 125)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series", nargs="?", help="a CSV file of year,value (default: simulated)")
    path = parser.parse_args(arguments).series
    years, values = simulate_series() if path is None else read_series(path)

    model = sh.fit([values], CHANGE_POINT_GRAPH, sh.Gaussian).model
    trellis = model.trellis(values)
    for state, start, stop in sh.viterbi(trellis).segments():
        mean = model.family.means[model.emitting_states.index(state), 0]
        print(f"{state}: {years[start]}-{years[stop - 1]}, mean {mean:.0f}")

    change_probabilities = np.diff(sh.posteriors(trellis)[:, 1])
    print("\nThe probability that the old level ended with")
    for index in np.argsort(-change_probabilities)[:3]:
        print(f"{years[index]}: {change_probabilities[index]:.2f}")


if __name__ == "__main__":
    run_main(main)
