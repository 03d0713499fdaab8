"""Pseudo-random trellises, and their simplification.

Hypothesis derives most examples from earlier ones, which suits shrinking but gives few independent
models. So the strategies draw only sizes and a seed, and this module builds and shrinks the rest.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from random import Random
from typing import Any

from .._util.markers import END, MISSING, START
from ..graphs.graph import Graph
from ..models.hmm import HMM
from ..trellis import Trellis

type Rows = dict[Any, dict[Any, Any]]
"""Unnormalised weights by source and target, or by state and symbol."""

WEIGHT_DISTRIBUTIONS: dict[str, Callable[[Random], int]] = {
    "generic": lambda rng: rng.randint(10, 99),
    "flat": lambda rng: rng.randint(60, 99),
    "skewed": lambda rng: round(1000 ** rng.random()),
    "tied": lambda rng: rng.choice([1, 1, 2, 3]),
    "nearly tied": lambda rng: 10**5 + rng.randrange(100),
    "extreme": lambda rng: round(1e14 ** rng.random()),
}
FLAT_DISTRIBUTIONS = ("flat", "nearly tied")
"""Those whose purpose, many paths of similar probability, a zero emission would defeat."""


def make_names(letters: str, count: int) -> list[str]:
    """Return `count` names: the `letters`, then the letters with a numeric suffix."""
    return [letters[i % len(letters)] + str(i // len(letters) or "") for i in range(count)]


def build_model(arcs: Rows, emissions: Rows, exact: bool) -> HMM:
    """Return the HMM whose rows are proportional to these, in Fractions if `exact`."""

    def normalize(row: dict[Any, Any]) -> dict[Any, Any]:
        total = sum(row.values())
        return {key: Fraction(w) / total if exact else w / total for key, w in row.items()}

    return HMM(*({state: normalize(row) for state, row in t.items()} for t in (arcs, emissions)))


def generate_rows(
    rng: Random,
    state_counts: tuple[int, int],
    symbol_count: int,
    *,
    out_degrees: Sequence[int],
    weights: str,
    has_end: bool,
    cycles: bool,
) -> tuple[Rows, Rows]:
    """Return arcs and emissions for `state_counts` emitting and silent states.

    Each state's number of emitting successors is drawn from `out_degrees`. `weights` is a key of
    `WEIGHT_DISTRIBUTIONS`, or "dyadic" for binary fractions, whose float products are exact.
    """
    emitting = make_names("ABCDEFGH", state_counts[0])
    silent = [f"s{index}" for index in range(state_counts[1])]
    symbols = make_names("xyzwvu", symbol_count)
    silent_order = rng.sample(silent, len(silent))  # topological order differs from listing order

    def generate_row(probabilities: Mapping[Any, float]) -> dict[Any, int]:
        keys = [key for key, probability in probabilities.items() if rng.random() < probability]
        keys = keys or [rng.choice([key for key in probabilities if key not in silent])]
        if weights != "dyadic":
            return {key: WEIGHT_DISTRIBUTIONS[weights](rng) for key in keys}
        denominator = max(16, 1 << len(keys).bit_length())
        cuts = sorted(rng.sample(range(1, denominator), len(keys) - 1))
        bounds = itertools.pairwise([0, *cuts, denominator])
        return {key: high - low for key, (low, high) in zip(keys, bounds, strict=True)}

    arcs = {}
    state: Any
    for state in (START, *emitting, *silent):
        is_ordered = state in silent and not cycles
        targets = silent_order[silent_order.index(state) + 1 :] if is_ordered else silent
        degree = len(emitting) if state is START else min(rng.choice(out_degrees), len(emitting))
        probabilities: dict[Any, float] = dict.fromkeys(sorted(rng.sample(emitting, degree)), 0.95)
        probabilities |= dict.fromkeys(targets, 0.7 if state in silent else 0.3)
        if has_end:
            probabilities[END] = 1 if state == emitting[0] else 0.7
        arcs[state] = generate_row(probabilities)
        if state in silent and set(arcs[state]) <= set(silent) and cycles:
            arcs[state] = {rng.choice(emitting): 1} | dict.fromkeys(list(arcs[state])[:1], 1)
    support = 1 if weights in FLAT_DISTRIBUTIONS else 0.9
    emissions = {
        state: dict.fromkeys(symbols, 0) | generate_row(dict.fromkeys(symbols, support))
        for state in emitting
    }
    return arcs, emissions


def generate_sequence(
    rng: Random, arcs: Rows, emissions: Rows, max_length: int, max_paths: int, missing: bool
) -> list[Any]:
    """Return the longest prefix of a random sequence that has from 1 to `max_paths` paths.

    A path that repeats a silent state within one column is not counted.
    """
    symbols = list(next(iter(emissions.values())))

    def list_successors(state: Hashable, visited: tuple[Hashable, ...]) -> Iterator[Hashable]:
        for target in arcs[state]:
            if target in emissions or target is END:
                yield target
            elif target not in visited:
                yield from list_successors(target, (*visited, target))

    successors = {state: list(list_successors(state, ())) for state in (START, *emissions)}
    has_end = any(END in row for row in arcs.values())
    counts: dict[Any, int] = {START: 1}
    sequence, best_length = [], 0
    for length in range(1, max_length + 1):
        symbol = MISSING if missing and rng.random() < 0.15 else rng.choice(symbols)
        previous, counts = counts, dict.fromkeys(emissions, 0)
        for state, count in previous.items():
            for target in successors[state]:
                if target is not END and (symbol is MISSING or emissions[target][symbol]):
                    counts[target] += count
        sequence.append(symbol)
        total = sum(n * (successors[s].count(END) if has_end else 1) for s, n in counts.items())
        if 1 <= total <= max_paths:
            best_length = length
    return sequence[:best_length]


def generate_cyclic_trellis(
    rng: Random, silent_count: int, length: int, loop_weight: Fraction, exact: bool
) -> Trellis:
    """Return a trellis whose paths all cross a silent cycle of weight `loop_weight`.

    With a weight below one it comes from an HMM; otherwise, from a graph and a score matrix.
    """
    silent, emitting = [f"s{index}" for index in range(silent_count)], ["A", "B"]
    arcs: Rows = {state: {silent[0]: 1} for state in (START, *emitting)}
    is_nested = loop_weight < 1 and rng.random() < 0.5
    for source, target in itertools.pairwise(silent):
        arcs[source] = {target: 3, source: 1} if is_nested else {target: 1}
    exits = rng.sample([Fraction(1, 8), Fraction(3, 8), Fraction(1, 2)], 3)
    remainder = 1 - loop_weight if loop_weight < 1 else Fraction(1, 2)
    arcs[silent[-1]] = {silent[0]: loop_weight}
    arcs[silent[-1]] |= {key: p * remainder for key, p in zip([*emitting, END], exits, strict=True)}
    emissions = {"A": {"x": 1, "y": 3}, "B": {"x": 5, "y": 3}}
    if not exact:
        arcs = {state: {key: float(w) for key, w in row.items()} for state, row in arcs.items()}
    trellis = build_model(arcs, emissions, exact).trellis(rng.choices("xy", k=length))
    if loop_weight < 1:
        return trellis
    rows = {state: dict(row) for state, row in trellis.graph.transitions.items()}
    return Trellis(Graph(rows | {silent[-1]: arcs[silent[-1]]}, emitting), trellis.scores)


def simplify_trellis(trellis: Trellis) -> Iterator[Callable[[], Trellis]]:
    """Yield builders of trellises with a symbol, a state or an arc removed, or with a row rounded.

    `trellis` must come from a categorical HMM. Whether it has END arcs is preserved.
    """
    model, sequence = trellis.model, list(trellis.symbols or ())
    assert model is not None
    for position in reversed(range(len(sequence))):
        yield partial(model.trellis, sequence[:position] + sequence[position + 1 :])
    arcs, emissions = (
        {state: dict(row) for state, row in table.items()}
        for table in (model.transitions, model.emissions)
    )

    def build_trellis(arcs: Rows, emissions: Rows) -> Trellis:
        rows = {s: {x: row.get(x, 0) for x in model.symbols} for s, row in emissions.items()}
        return build_model(arcs, rows, model.graph.exact_weights is not None).trellis(sequence)

    for new_arcs, new_emissions in _simplify_rows(arcs, emissions, model.states):
        targets = {target for row in new_arcs.values() for target in row}
        if new_emissions and all(new_arcs.values()) and (END in targets) == model.graph.has_end:
            yield partial(build_trellis, new_arcs, new_emissions)


def _simplify_rows(
    arcs: Rows, emissions: Rows, states: Sequence[Hashable]
) -> Iterator[tuple[Rows, Rows]]:
    def remove[Value](row: dict[Any, Value], key: Hashable) -> dict[Any, Value]:
        return {other: value for other, value in row.items() if other != key}

    def round_row(row: dict[Any, Any]) -> Iterator[dict[Any, int]]:
        for denominator in (10, 100):
            if all(abs(p * denominator - round(p * denominator)) < 1e-12 for p in row.values()):
                return
            counts = {key: max(round(p * denominator), 1) for key, p in row.items() if p}
            largest = max(counts, key=counts.__getitem__)
            counts[largest] += denominator - sum(counts.values())
            if counts[largest] > 0:
                yield counts

    for state in reversed(states):
        rows = {source: remove(row, state) for source, row in remove(arcs, state).items()}
        yield rows, remove(emissions, state)
    for source, row in arcs.items():
        for target in row:
            yield arcs | {source: remove(row, target)}, emissions
    for state, row in arcs.items():
        yield from ((arcs | {state: rounded}, emissions) for rounded in round_row(row))
    for state, row in emissions.items():
        yield from ((arcs, emissions | {state: rounded}) for rounded in round_row(row))
