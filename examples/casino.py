"""Compares the decoders on the occasionally dishonest casino.

    python examples/casino.py casino.png

The casino occasionally swaps a fair die for one that shows a six half of the time. Each decoder
sees the rolls and says which die was used. This prints a table, and draws one game.
"""

import argparse
from functools import partial

import matplotlib.pyplot as plt
from entry_point import run_main

import semiring_hmm as sh
from semiring_hmm import decoders, plotting

CASINO = sh.HMM(
    transitions={
        sh.START: {"fair": 0.5, "loaded": 0.5},
        "fair": {"fair": 0.95, "loaded": 0.05},
        "loaded": {"loaded": 0.9, "fair": 0.1},
    },
    emissions={
        "fair": dict.fromkeys("123456", 1 / 6),
        "loaded": {**dict.fromkeys("12345", 0.1), "6": 0.5},
    },
)
DOUBLE_GAIN_FOR_LOADED = {"fair": {"fair": 1}, "loaded": {"loaded": 2}}


def decode_likeliest_segment_count(trellis):
    """Return the best path among those with the most probable number of segments."""
    return decoders.k_segments(trellis, int(decoders.segment_count_posterior(trellis).argmax()))


DECODERS = {
    "Viterbi": sh.viterbi,
    "posterior": decoders.posterior,
    "posterior-Viterbi": decoders.posterior_viterbi,
    "max accuracy": decoders.max_accuracy,
    "max gain, loaded x2": partial(decoders.max_accuracy, gain=DOUBLE_GAIN_FOR_LOADED),
    "hybrid, alpha 0.3": partial(decoders.hybrid, alpha=0.3),
    "k segments": decode_likeliest_segment_count,
    "min risk of 100 best": partial(decoders.minimum_risk, k=100),
    "sample": partial(decoders.sample, seed=0),
    "beam of 3 nats": partial(decoders.beam, threshold=3),
}


def draw_figure(comparison, game):
    figure = plt.figure(figsize=(10, 7), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(3, 2))
    paths = {"truth": game.path, **DECODERS}
    ax = plotting.posterior_bands(CASINO.trellis(game.observations), paths, ax=top.subplots())
    ax.set(title="One game: which die was rolled?", xlabel="roll")
    plotting.accuracies(comparison, axes=bottom.subplots(1, 3))
    bottom.suptitle(f"Accuracy over {comparison.caption}")
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", default="casino.png", help="the image file to write")
    parser.add_argument("--games", type=int, default=300, help="how many games to score")
    parser.add_argument("--rolls", type=int, default=60, help="the length of each of them")
    options = parser.parse_args(arguments)
    if min(options.games, options.rolls) < 1:
        parser.error("--games and --rolls must be at least 1")

    games = CASINO.sample_many(options.games, options.rolls, seed=0)
    comparison = sh.compare_decoders(CASINO, games, DECODERS)
    print(comparison)
    gain, low, high = (100 * fraction for fraction in comparison.difference("posterior", "Viterbi"))
    print(f"\nposterior minus Viterbi, in accuracy: {gain:+.1f} points [{low:.1f}, {high:.1f}]")
    draw_figure(comparison, CASINO.sample(5 * options.rolls, seed=1)).savefig(
        options.output, dpi=110
    )


if __name__ == "__main__":
    run_main(main)
