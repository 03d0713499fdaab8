"""Separates encamped from exploratory movement in animal tracks, as moveHMM does.

    python examples/elk.py elk.csv --plot elk.png

The file has the columns ID, Easting, Northing and dist_water, in metres (Morales et al. 2004).
Steps are gamma with a mass at zero, turns are von Mises, and the transitions depend on the distance
to water. With no file, tracks are simulated.
"""

import argparse

import numpy as np
import pandas as pd
from csv_columns import read_columns
from entry_point import run_main
from matplotlib import pyplot

import semiring_hmm as sh


def simulate_tracks():
    """Return four tracks of 150 positions, in which animals rest far from water."""
    rng, tracks = np.random.default_rng(0), []
    family = sh.Independent([sh.Gamma([0.9, 2], [400, 2000]), sh.VonMises([3, 0], [0.6, 1])])
    regression = sh.TransitionRegression([[0, -1.5], [-2, 0]], [[0, -5e-4], [1e-3, 0]])
    model = sh.HMM.from_arrays([0.5, 0.5], np.full((2, 2), 0.5), family)
    for name in "abcd":
        water = rng.gamma(2, 400, 150)
        sample = model.with_transition_regression(regression).sample(
            seed=rng, transition_covariates=water
        )
        lengths, turns = sample.observations[:-1].T
        points = np.cumsum([0, *lengths * np.exp(1j * turns.cumsum())])
        columns = {"Easting": points.real, "Northing": points.imag, "dist_water": water}
        tracks.append(pd.DataFrame({"ID": name, **columns}))
    return pd.concat(tracks)


def compute_steps(track):
    """Return each step's length in km, the turn before it, and the distance to water in km."""
    moves = np.diff(track.Easting.to_numpy() + 1j * track.Northing.to_numpy()) / 1000
    rotations = moves * np.append(0, moves[:-1]).conj()
    turns = np.where(rotations == 0, np.nan, np.angle(rotations))  # no direction without a move
    return pd.DataFrame(
        {"length": abs(moves), "turn": turns, "water": track.dist_water[:-1].to_numpy() / 1000}
    )


def plot_fit(model, tracks, paths, names, path):
    """Plot each track in the colours of its states, and the long-run states by distance."""
    figure, axes = pyplot.subplots(
        1, len(tracks) + 1, figsize=(3 * len(tracks) + 3, 3.6), layout="constrained"
    )
    for ax, track, states in zip(axes, tracks, paths, strict=False):
        points = track[["Easting", "Northing"]].to_numpy() / 1000
        x, y = (points - points[0]).T
        for state in np.argsort(names)[::-1]:  # the short steps are drawn last, to stay visible
            starts = np.flatnonzero(states.indices == state)
            ax.plot([x[starts], x[starts + 1]], [y[starts], y[starts + 1]], color=f"C{state}", lw=1)
        ax.set(title=str(track.ID.iloc[0]), xlabel="km east", ylabel="km north")
        ax.set_aspect("equal", "datalim")
    distances = np.linspace(0, max(track.dist_water.max() for track in tracks) / 1000)
    models = map(model.fix_transition_covariates, distances)
    axes[-1].plot(distances, list(map(sh.stationary_distribution, models)), label=names)
    axes[-1].set(xlabel="km to water", ylabel="stationary probability", ylim=(0, 1))
    axes[-1].legend(frameon=False)
    figure.savefig(path)
    pyplot.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tracks", nargs="?", help="a CSV file (default: simulated)")
    parser.add_argument("--plot", help="an image file to write")
    parser.add_argument("--restarts", type=int, default=8, help="default: 8")
    options = parser.parse_args(arguments)
    columns = ["Easting", "Northing", "dist_water"], ["ID"]
    frame = simulate_tracks() if options.tracks is None else read_columns(options.tracks, *columns)
    tracks = [track for _, track in frame.groupby("ID")]
    steps = list(map(compute_steps, tracks))
    sequences, water = [s[["length", "turn"]] for s in steps], [s.water for s in steps]

    family = sh.Independent([sh.Gamma, sh.VonMises])
    constant = sh.fit(sequences, 2, family, restarts=options.restarts)
    fit = sh.fit(sequences, 2, family, transition_covariates=water, restarts=options.restarts)
    print(f"{fit.summary()}\n\nWithout the distance to water, AIC is {constant.aic:.3f}.")

    means = fit.model.family.parts[0].make_distribution().mean().ravel()
    names = np.where(means == means.min(), "encamped", "exploratory").tolist()
    for state, (name, mean) in enumerate(zip(names, means, strict=True)):
        print(f"State {state} is {name}, with steps of {mean:.2f} km on average.")
    if options.plot:
        paths = sh.viterbi(fit.model.batch(sequences, transition_covariates=water))
        plot_fit(fit.model, tracks, paths, names, options.plot)


if __name__ == "__main__":
    run_main(main)
