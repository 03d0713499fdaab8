"""`semiring-hmm demo`: the example of Noah Smith's 2004 HMM tutorial, in exact arithmetic."""

import inspect
import math
from fractions import Fraction

from tabulate import tabulate

import semiring_hmm as sh

from . import semirings as sr


def tutorial_model() -> sh.HMM:
    """Return the model of two states, which emit X and Y."""
    return sh.HMM(
        transitions={
            sh.START: {1: 1},
            1: {1: Fraction(1, 8), 2: Fraction(3, 4), sh.END: Fraction(1, 8)},
            2: {1: Fraction(1, 2), 2: Fraction(1, 4), sh.END: Fraction(1, 4)},
        },
        emissions={
            1: {"X": Fraction(7, 8), "Y": Fraction(1, 8)},
            2: {"X": Fraction(1, 16), "Y": Fraction(15, 16)},
        },
    )


def make_bottleneck() -> sh.Semiring[float]:
    return sh.Semiring(
        zero=-math.inf, one=math.inf,
        plus=max, times=min,
        lift=lambda factor: factor.log_prob,
    )  # fmt: skip


def print_demo() -> None:
    """Print every section of the demo."""
    model = tutorial_model()
    trellis = model.trellis("XXXX")
    _print_heading("The model of Noah Smith's HMM tutorial (2004), on the sequence XXXX")
    print(_format_parameters(model, model, ""))
    _print_charts(trellis)
    _print_posteriors(model, trellis)
    _print_training(model, ["XXXX", "XYXY", "XYYX", "XYY"])

    _print_heading("Your own semiring: the path whose weakest factor is strongest")
    print(inspect.getsource(make_bottleneck).replace("  # fmt: skip", ""))
    bottleneck = make_bottleneck()
    print(f"exp(trellis.total(make_bottleneck())) = {math.exp(trellis.total(bottleneck)):g}")
    print(f"On long sequences it runs {sh.route(bottleneck)}.")


def _print_charts(trellis: sh.Trellis) -> None:
    _print_heading("Forward: trellis.forward(sr.EXACT)")
    print(trellis.forward(sr.EXACT))
    print(f"\nTotal {trellis.total(sr.EXACT)}, from {trellis.total(sr.COUNT)} paths (sr.COUNT).")

    _print_heading("Backward, the same recursion reversed: trellis.backward(sr.EXACT)")
    print(trellis.backward(sr.EXACT))

    _print_heading("Viterbi, the same recursion with max for plus: trellis.forward(sr.MAX_TIMES)")
    print(trellis.forward(sr.MAX_TIMES))
    print(f"\nThese paths tie at {trellis.total(sr.MAX_TIMES)} (sh.best_paths):")
    for states in sorted(path.states for path in sh.best_paths(trellis)):
        print(" ", *states)


def _print_posteriors(model: sh.HMM, trellis: sh.Trellis) -> None:
    _print_heading("Posteriors: sh.posteriors(trellis)")
    rows = zip(model.emitting_states, sh.posteriors(trellis).T, strict=True)
    positions = [str(position + 1) for position in range(len(trellis))]
    print(tabulate([[state, *row] for state, row in rows], ["", *positions], floatfmt=".4f"))
    print(f"\nThe entropy of the posterior over paths is {sh.entropy(trellis):.4f} nats.")

    _print_heading("Expected counts: sh.expected_counts(trellis)")
    print(_format_parameters(model, sh.expected_counts(trellis), ".4f"))


def _print_training(model: sh.HMM, sequences: list[str]) -> None:
    _print_heading(f"Training: sh.baum_welch(model, {sequences}, max_iter=5, tol=None)")
    fit = sh.baum_welch(model, sequences, max_iter=5, tol=None)
    print("Log-likelihoods:", *(f"{value:.4f}" for value in fit.log_likelihoods), end="\n\n")
    print(_format_parameters(model, fit.model, ".4f"))


def _format_parameters(model: sh.HMM, values: sh.HMM | sh.Counts, format_spec: str) -> str:
    """Format a row for each state, with its arcs and then its emissions."""
    targets = (*model.states, sh.END)
    rows = []
    for state in (sh.START, *model.states):
        cells = [values.transitions[state][target] for target in targets]
        if state in model.emitting_states:
            cells += [values.emissions[state][symbol] for symbol in model.symbols]
        rows.append([str(state), *(format(cell, format_spec) for cell in cells)])
    headers = ["", *(f"to {t}" for t in targets), *(f"emits {s}" for s in model.symbols)]
    return str(tabulate(rows, headers, disable_numparse=True, stralign="right"))


def _print_heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}")
