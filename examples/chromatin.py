"""Learns chromatin states from binary histone marks, as ChromHMM does.

    python examples/chromatin.py GM12878_chr11_binary.txt.gz --plot states.png

The file is in ChromHMM's binarised format: a title line, a line of marks, and a row of 0, 1 or 2
(missing) for each bin of 200 bases. With no file, marks are simulated.
"""

import argparse

import numpy as np
import pandas as pd
from entry_point import run_main
from matplotlib import pyplot

import semiring_hmm as sh

WINDOW_LENGTH = 1000
TOLERANCE_PER_BIN = 1e-6


def simulate_marks(state_count):
    """Return 5,000 bins of six marks."""
    rng = np.random.default_rng(0)
    matrix = 0.95 * np.eye(state_count) + 0.05 / state_count
    family = sh.Bernoulli(rng.beta(0.4, 0.8, (state_count, 6)))
    model = sh.HMM.from_arrays(matrix.mean(axis=0), matrix, family)
    return pd.DataFrame(model.sample(5000, rng).observations).add_prefix("mark ")


def read_marks(path):
    marks = pd.read_csv(path, sep="\t", skiprows=1)
    if marks.empty or not marks.isin([0, 1, 2]).all(axis=None) or marks.columns[0][0].isdigit():
        raise ValueError(f"{path}: expected a title line, a line of marks and rows of 0, 1 or 2")
    return marks.mask(marks == 2)


def plot_states(model, marks, path):
    """Plot the emissions and transitions, above the marks and posteriors of a marked window."""
    figure, axes = pyplot.subplot_mosaic(
        "ab;cc;dd", figsize=(11, 9), height_ratios=[2, 1, 1], layout="constrained"
    )
    for key, title, matrix in (
        ("a", "probability of each mark", model.family.probabilities),
        ("b", "probability of each next state", model.transition_matrix),
    ):
        image = axes[key].imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes[key].set(
            title=title, ylabel="state", xticks=range(matrix.shape[1]), yticks=model.states
        )
    axes["a"].set_xticklabels(marks.columns, rotation=45, ha="right")
    figure.colorbar(image, ax=axes["b"])
    totals = marks.sum(axis=1).rolling(WINDOW_LENGTH, min_periods=1).sum()
    stop = (totals - totals.quantile(0.99)).abs().argmin() + 1  # the highest totals are artefacts
    window = marks.iloc[max(stop - WINDOW_LENGTH, 0) : stop]
    axes["c"].imshow(window.T, cmap="Greys", aspect="auto", interpolation="nearest")
    axes["c"].set_yticks(range(marks.shape[1]), marks.columns, fontsize="small")
    sh.plotting.posterior_bands(model.trellis(window), ax=axes["d"])
    axes["d"].set(xlabel=f"bins after {window.index[0]:,}")
    figure.savefig(path)
    pyplot.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("marks", nargs="?", help="a file, plain or .gz (default: simulated)")
    parser.add_argument("--states", type=int, default=6, help="default: 6")
    parser.add_argument("--restarts", type=int, default=2, help="default: 2")
    parser.add_argument("--plot", help="an image file to write")
    options = parser.parse_args(arguments)
    if options.states < 1:
        parser.error(f"--states is {options.states}; expected at least 1")
    marks = simulate_marks(options.states) if options.marks is None else read_marks(options.marks)

    settings = {"restarts": options.restarts, "tol": TOLERANCE_PER_BIN * len(marks)}
    fit = sh.fit([marks], options.states, sh.Bernoulli, start="stationary", **settings)
    table = pd.DataFrame(fit.model.family.probabilities, columns=marks.columns)
    table["% of bins"] = 100 * sh.stationary_distribution(fit.model)
    table["mean bins"] = sh.dwell_times(fit.model)
    print(f"log-likelihood {fit.log_likelihood:.1f}\n{table.round(2).to_string()}")
    if options.plot:
        plot_states(fit.model, marks, options.plot)


if __name__ == "__main__":
    run_main(main)
