"""Hypothesis strategies for small models. A failing test prints its example as Python."""

import math
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from itertools import product
from random import Random
from typing import Any, TypedDict, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from .._util.markers import END, MISSING, START
from .._util.validation import validate_int
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..trellis import Batch, Trellis
from ._hypothesis import hypothesis, st
from .generators import (
    FLAT_DISTRIBUTIONS,
    build_model,
    generate_cyclic_trellis,
    generate_rows,
    generate_sequence,
    make_names,
    simplify_trellis,
)
from .source import source_of

type Simplifier[Example] = Callable[[Example], Iterator[Callable[[], Example]]]
"""Yields functions that each build a simpler example."""

SIMPLIFIERS: WeakKeyDictionary[st.SearchStrategy[Any], Simplifier[Any]]
SIMPLIFIERS = WeakKeyDictionary()
"""The simplifier of each strategy that Hypothesis cannot shrink."""

_TIED_WEIGHTS = st.sampled_from([0, 1, 1, 1, 2, 2, 3, 0, 5])
_LOG_SCORES = st.sampled_from([0.0, -1.0, -1.0, -0.5, -2.0, -3.25, 0.75, -math.inf])
_LOOP_WEIGHTS = [Fraction(sixteenths, 16) for sixteenths in (8, 32, 2, 15, 16, 12, 20)]
_SEEDS = st.integers(0, 2**32 - 1)
_SPARSE, _MIXED, _DENSE = (1, 2), (1, 2, 3, 4), (12,)
# Emitting state counts, out-degrees and weights. Decoders that repair an impossible path differ
# almost only on large sparse graphs with flat weights, so those are listed most often.
_PROFILES = [
    ((2, 3, 4), _DENSE, "generic"),
    ((3, 4, 5, 6), _MIXED, "generic"),
    *[((7, 11, 16, 24), _SPARSE, "flat")] * 6,
    ((4, 5, 7), _SPARSE, "generic"),
    ((3, 4, 5, 7), _MIXED, "skewed"),
    ((2, 3, 4), _MIXED, "tied"),
    ((2, 3), _DENSE, "nearly tied"),
    ((4, 5), _DENSE, "nearly tied"),
    ((2, 3, 5), _MIXED, "nearly tied"),
    ((2,), _SPARSE, "extreme"),
    ((3, 4), _SPARSE, "extreme"),
    ((2, 3, 4), _MIXED, "extreme"),
]


class ModelOptions(TypedDict, total=False):
    """The keyword arguments of `models`."""

    max_emitting: int
    max_silent: int
    max_symbols: int
    cycles: bool
    end: bool | None
    exact: bool | None


def models(
    *,
    max_emitting: int = 3,
    max_silent: int = 2,
    max_symbols: int = 2,
    cycles: bool = False,
    end: bool | None = None,
    exact: bool | None = None,
) -> st.SearchStrategy[HMM]:
    """Draw small categorical HMMs.

    Most have weights from a small pool, so that ties, zeros and dead states are common. The others
    are dense, with generic weights.

    Args:
        max_emitting: The maximum number of emitting states, named "A", "B" and so on.
        max_silent: The maximum number of silent states, named "s0", "s1" and so on.
        max_symbols: The maximum number of symbols, named "x", "y" and so on.
        cycles: Whether silent cycles are allowed.
        end: Whether there are arcs into END. None draws both.
        exact: Whether the weights are Fractions. None draws both.

    Returns:
        A strategy of `HMM`.
    """
    return _with_source_note(_models(max_emitting, max_silent, max_symbols, cycles, end, exact))


def sequences(
    model: HMM, *, max_length: int = 4, possible: bool | None = None, missing: bool = False
) -> st.SearchStrategy[list[Hashable]]:
    """Draw lists of a categorical model's symbols.

    Args:
        model: The model.
        max_length: The maximum length.
        possible: True for sequences that have a path; False for arbitrary ones; None for a mix.
        missing: Whether some symbols are MISSING.

    Returns:
        A strategy of lists.
    """
    return _sequences(model, max_length, possible, missing)


def trellises(
    *,
    max_length: int = 4,
    possible: bool | None = None,
    missing: bool = False,
    **options: Unpack[ModelOptions],
) -> st.SearchStrategy[Trellis]:
    """Draw `model.trellis(sequence)` from `models` and `sequences`.

    Args:
        max_length: As in `sequences`.
        possible: As in `sequences`.
        missing: As in `sequences`.
        **options: The arguments of `models`.

    Returns:
        A strategy of `Trellis`.
    """
    return _with_source_note(
        _models(**options).flatmap(
            lambda model: _sequences(model, max_length, possible, missing).map(model.trellis)
        )
    )


def mixed_trellises(
    *,
    max_paths: int = 256,
    max_labellings: int = 20_000,
    max_emitting: int = 24,
    max_length: int = 12,
    cycles: bool = False,
    missing: bool = False,
    exact: bool | None = None,
    dyadic: bool = False,
) -> st.SearchStrategy[Trellis]:
    """Draw trellises on which similar algorithms differ. The checks use this by default.

    Models range from sparse to dense, with generic, tied, nearly tied and extreme weights. Most
    sequences are as long as the limits allow; a few are short, and a few have no path.

    Args:
        max_paths: The maximum number of paths, not counting those that repeat a silent cycle.
        max_labellings: The maximum of (emitting states) ** length.
        max_emitting: The maximum number of emitting states.
        max_length: The maximum length.
        cycles: Whether silent cycles are allowed.
        missing: Whether some symbols are MISSING.
        exact: Whether the weights are Fractions. None draws both.
        dyadic: Whether all weights are short binary fractions, so that float products are exact.

    Returns:
        A strategy of `Trellis`.

    Raises:
        ValueError: A limit is not a positive integer.
    """
    validate_int("max_paths", max_paths)
    validate_int("max_labellings", max_labellings)
    validate_int("max_emitting", max_emitting)
    validate_int("max_length", max_length)

    def generate(seed: int, profile_index: int) -> Trellis:
        rng = Random(f"{seed} {profile_index}")  # any changed draw gives an independent model
        # Hypothesis steers half of the examples; the rest keep every profile covered.
        sizes, out_degrees, weights = rng.choice([_PROFILES[profile_index], rng.choice(_PROFILES)])
        is_small = rng.random() < 0.1
        emitting_count = min(rng.randint(1, 3) if is_small else rng.choice(sizes), max_emitting)
        is_plain = (
            weights in FLAT_DISTRIBUTIONS and not dyadic and not cycles and rng.random() < 0.8
        )
        arcs, emissions = generate_rows(
            rng,
            (emitting_count, 0 if is_plain else rng.choice([0, 0, 1, 2])),
            rng.randint(1 if is_small else 2, 3),
            out_degrees=out_degrees,
            weights="dyadic" if dyadic else weights,
            has_end=not is_plain and rng.random() < 0.5,
            cycles=cycles,
        )
        model = build_model(arcs, emissions, rng.random() < 0.3 if exact is None else exact)
        length = max(n for n in range(max_length + 1) if emitting_count**n <= max_labellings)
        if is_small and rng.random() < 0.5:  # an empty or short sequence, which may have no path
            return model.trellis(rng.choices(model.symbols, k=rng.randint(0, min(length, 1))))
        return model.trellis(generate_sequence(rng, arcs, emissions, length, max_paths, missing))

    strategy = _with_source_note(st.builds(generate, _SEEDS, st.integers(0, len(_PROFILES) - 1)))
    SIMPLIFIERS[strategy] = simplify_trellis
    return strategy


def cyclic_trellises(exact: bool | None, seed: int) -> st.SearchStrategy[Trellis]:
    """Draw trellises whose paths all cross a silent cycle, of weight below, at or above one."""

    def generate(case: tuple[int, int, Fraction]) -> Trellis:
        rng = Random(f"{seed} {case}")
        return generate_cyclic_trellis(rng, *case, rng.random() < 0.3 if exact is None else exact)

    # Few enough that the default number of examples covers them all.
    cases = [*product([1], [1, 0], _LOOP_WEIGHTS), *product([2], [2], _LOOP_WEIGHTS)]
    return st.sampled_from(cases).map(generate)


def batches(
    *,
    max_size: int = 3,
    max_length: int = 4,
    possible: bool | None = None,
    missing: bool = False,
    **options: Unpack[ModelOptions],
) -> st.SearchStrategy[Batch]:
    """Draw `model.batch(sequences)`, with sequences of unequal lengths.

    Args:
        max_size: The maximum number of sequences.
        max_length: As in `sequences`.
        possible: As in `sequences`.
        missing: As in `sequences`.
        **options: The arguments of `models`.

    Returns:
        A strategy of `Batch`.
    """

    def draw_batch(model: HMM) -> st.SearchStrategy[Batch]:
        rows = _sequences(model, max_length, possible, missing)
        return st.lists(rows, min_size=1, max_size=max_size).map(model.batch)

    return _with_source_note(_models(**options).flatmap(draw_batch))


def score_trellises(
    *, max_length: int = 4, **options: Unpack[ModelOptions]
) -> st.SearchStrategy[Trellis]:
    """Draw score matrices over graphs whose rows need not sum to one.

    Args:
        max_length: The maximum number of positions.
        **options: The arguments of `models`.

    Returns:
        A strategy of `Trellis`.
    """
    return _with_source_note(_score_trellises(max_length, options))


class _SourceNote:
    """Defers `source_of` until Hypothesis prints the note."""

    def __init__(self, value: HMM | Trellis | Batch) -> None:
        self.value = value

    def __repr__(self) -> str:
        name = "model" if isinstance(self.value, HMM) else type(self.value).__name__.lower()
        return f"{name} = {source_of(self.value)}"


def _with_source_note[Value: HMM | Trellis | Batch](
    strategy: st.SearchStrategy[Value],
) -> st.SearchStrategy[Value]:
    def add_note(value: Value) -> Value:
        if hypothesis.currently_in_test_context():
            hypothesis.note(_SourceNote(value))
        return value

    return strategy.map(add_note)


@st.composite
def _models(
    draw: st.DrawFn,
    max_emitting: int = 3,
    max_silent: int = 2,
    max_symbols: int = 2,
    cycles: bool = False,
    end: bool | None = None,
    exact: bool | None = None,
) -> HMM:
    has_end = draw(st.booleans()) if end is None else end
    exact = not draw(st.booleans()) if exact is None else exact
    if draw(st.integers(0, 3)) == 3:
        rng = Random(draw(_SEEDS))
        counts = max_emitting, 0  # silent routes would multiply a dense model's paths
        out_degrees = rng.choice([_MIXED, _DENSE])
        rows = generate_rows(
            rng,
            counts,
            max_symbols,
            out_degrees=out_degrees,
            weights="generic",
            has_end=has_end,
            cycles=cycles,
        )
        return build_model(*rows, exact)
    emitting = make_names("ABCDEFGH", draw(st.integers(1, max_emitting)))
    silent = [f"s{index}" for index in range(draw(st.integers(0, max_silent)))]
    symbols = make_names("xyzwvu", draw(st.integers(1, max_symbols)))
    silent_order = draw(st.permutations(silent))  # topological order differs from listing order

    def draw_row(keys: list[Any]) -> dict[Any, int]:
        weights = {key: draw(_TIED_WEIGHTS) for key in keys}
        return weights if any(weights.values()) else {**weights, keys[0]: 1}

    arcs = {}
    state: Any
    for state in (START, *emitting, *silent):
        is_ordered = state in silent and not cycles
        targets = silent_order[silent_order.index(state) + 1 :] if is_ordered else silent
        row = draw_row([*emitting, *targets, *[END] * has_end])
        arcs[state] = {target: weight for target, weight in row.items() if weight}
    if has_end and not any(END in row for row in arcs.values()):
        arcs[emitting[0]][END] = 1
    return build_model(arcs, {state: draw_row(symbols) for state in emitting}, exact)


@st.composite
def _sequences(
    draw: st.DrawFn, model: HMM, max_length: int, possible: bool | None, missing: bool
) -> list[Hashable]:
    gaps = [MISSING] * missing
    if not possible and (possible is False or draw(st.integers(0, 4)) == 4):
        return list(draw(st.lists(st.sampled_from([*model.symbols, *gaps]), max_size=max_length)))
    # Choose a length that some path has, and follow such a path. can_finish[n] holds the states
    # from which a path can end after exactly n more symbols.
    states = model.emitting_states
    successors = {state: _find_successors(model, state) for state in (START, *states)}
    can_finish = [{s for s in successors if END in successors[s] or not model.graph.has_end}]
    for _ in range(max_length):
        can_finish.append({state for state in successors if successors[state] & can_finish[-1]})
    lengths = [length for length, sources in enumerate(can_finish) if START in sources]
    hypothesis.assume(lengths or not possible)
    state, sequence = START, []
    for remaining in reversed(range(draw(st.sampled_from(lengths or [0])))):
        allowed = successors[state] & can_finish[remaining]
        state = draw(st.sampled_from([target for target in states if target in allowed]))
        symbols = [symbol for symbol in model.symbols if model.emissions[state][symbol]]
        sequence.append(draw(st.sampled_from([*symbols, *gaps])))
    return sequence


def _find_successors(model: HMM, state: Hashable) -> set[Any]:
    """Return the emitting states, and END, that follow `state` directly or through silent ones."""
    visited, pending = set(), [state]
    while pending:
        for target, weight in model.transitions[pending.pop()].items():
            if weight and target not in visited:
                visited.add(target)
                pending += [target] * (target in model.silent_states)
    return visited - set(model.silent_states)


@st.composite
def _score_trellises(draw: st.DrawFn, max_length: int, options: ModelOptions) -> Trellis:
    model = draw(_models(**options))
    # Only arcs that leave a silent state keep their weights, so that every cycle still converges.
    transitions = {
        source: {
            target: weight * (1 if source in model.silent_states else draw(st.integers(1, 3)))
            for target, weight in row.items()
        }
        for source, row in model.transitions.items()
    }
    shape = len(draw(_sequences(model, max_length, None, False))), len(model.emitting_states)
    scores = [draw(_LOG_SCORES) for _ in range(math.prod(shape))]
    return Trellis(Graph(transitions, model.emitting_states), np.reshape(scores, shape))
