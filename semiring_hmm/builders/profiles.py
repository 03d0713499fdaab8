"""Profiles: a match, an insert and a silent delete state for each column of an alignment."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

from .._util.markers import END, START
from .._util.validation import validate_float
from ..emissions.residues import PROTEIN, get_aliases, infer_residues
from ..models.hmm import HMM

type _Row = Mapping[Any, Any]
GAPS = ("-", ".")


def profile[Symbol](
    columns: Iterable[Mapping[Symbol, float | Fraction]],
    background: Mapping[Symbol, float | Fraction] | None = None,
    gap_open: float | Fraction = 0.05,
    gap_extend: float | Fraction = 0.4,
) -> HMM:
    """Build a global profile, with states M1, I1, D1 and so on, and I0 before the first column.

    Args:
        columns: `{symbol: probability}` for each match state.
        background: The emissions of the insert states. By default uniform.
        gap_open: The probability of starting an insertion, and that of starting a deletion.
        gap_extend: The probability of continuing either.

    Returns:
        The model, which aligns a whole sequence with all the columns.

    Raises:
        ValueError: A column is not a distribution, or the gap probabilities leave none to match.
    """
    rows = list(columns) if isinstance(columns, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) and row for row in rows):
        raise ValueError("columns must list {symbol: probability} for each match state")
    total = validate_float("gap_open", gap_open, 0.5) + validate_float("gap_extend", gap_extend, 1)
    if total >= 1:
        raise ValueError(f"gap_open + gap_extend is {total:g}; it must be below 1 for a gap to end")
    if background is None:
        symbols = dict.fromkeys(symbol for row in rows for symbol in row)
        background = dict.fromkeys(symbols, Fraction(1, len(symbols)))

    def make_row(source: Hashable, match: Hashable, *gaps: str) -> _Row:
        source_type = source[0] if isinstance(source, str) else None
        weights = {gap: gap_extend if gap[0] == source_type else gap_open for gap in gaps}
        return {match: 1 - sum(weights.values()), **weights}

    return _assemble_profile(rows, background, make_row)


def profile_from_alignment(
    alignment: Iterable[Sequence[Hashable]],
    symbols: Iterable[Hashable] | None = None,
    pseudocount: float | Fraction = 1,
) -> HMM:
    """Estimate a profile from aligned sequences, in which "-" and "." are gaps.

    A column is a match state unless more than half of it is gaps. In the output of `hmmalign`
    (Stockholm, A2M or A3M), the upper-case columns are the match states, and lower case marks
    insertions. Insert states emit the alignment's overall frequencies.

    Args:
        alignment: The aligned sequences.
        symbols: The alphabet. By default the residues of DNA, RNA or proteins if the alignment
            holds those, with case ignored and ambiguity codes; otherwise the symbols that occur.
        pseudocount: Added to every count. A Fraction gives exact probabilities.

    Returns:
        A model with the states of `profile`.

    Raises:
        ValueError: The sequences are not aligned, a symbol is unknown or no column is a match.
    """
    if isinstance(alignment, str | Mapping) or not isinstance(alignment, Iterable):
        raise ValueError(
            f"alignment must be a list of aligned sequences, not a {type(alignment).__name__}"
        )
    rows: list[Sequence[Any]] = list(alignment)
    validate_float("pseudocount", pseudocount, positive=True)
    meanings, alphabet, match_masks = _read_alignment(rows, symbols)
    arc_counts = Counter[tuple[Hashable, Hashable]]()
    emission_counts = defaultdict[Hashable, Counter[Hashable]](Counter)
    for index, (row, is_match) in enumerate(zip(rows, match_masks, strict=True)):
        states: list[Hashable] = [START]
        for column, (symbol, k) in enumerate(zip(row, accumulate(map(int, is_match)), strict=True)):
            if symbol in GAPS:
                states += [f"D{k}"] * is_match[column]
                continue
            if symbol not in meanings:
                raise ValueError(f"sequence {index}: unknown symbol {symbol!r} in column {column}")
            states.append(f"M{k}" if is_match[column] else f"I{k}")
            emission_counts[states[-1]][symbol] += 1
        arc_counts.update(pairwise([*states, END]))

    def normalize_counts(counts: _Row) -> _Row:
        total = sum(counts.values()) + pseudocount * len(counts)
        return {key: (count + pseudocount) / total for key, count in counts.items()}

    def estimate_emissions(letter_counts: Counter[Hashable]) -> _Row:
        counts: dict[Hashable, Any] = dict.fromkeys(alphabet, 0 * pseudocount)
        for letter, count in letter_counts.items():
            # An ambiguity code is divided equally; one for any residue tells nothing.
            if letter in counts or len(meanings[letter]) < len(alphabet):
                for symbol in meanings[letter]:
                    counts[symbol] += (0 * pseudocount + count) / len(meanings[letter])
        return normalize_counts(counts)

    return _assemble_profile(
        [estimate_emissions(emission_counts[f"M{k + 1}"]) for k in range(sum(match_masks[0]))],
        estimate_emissions(sum(emission_counts.values(), Counter())),
        lambda source, *targets: normalize_counts({t: arc_counts[source, t] for t in targets}),
    )


def _read_alignment(
    rows: list[Sequence[Any]], symbols: Iterable[Hashable] | None
) -> tuple[dict[Hashable, Sequence[Hashable]], list[Hashable], list[list[bool]]]:
    """Return the symbols that each letter stands for, the alphabet, and each row's match mask."""
    counts = Counter(symbol for row in rows for symbol in row if symbol not in GAPS)
    is_text = bool(counts) and all(isinstance(s, str) and len(s) == 1 for s in counts)
    masks = [[s != "." and not s.islower() for s in row] for row in rows] if is_text else []
    is_ragged = len(set(map(len, rows))) > 1
    # hmmalign either pads insertions with ".", which aligns the cases, or does not pad them.
    marks_insertions = (
        any(map(any, masks))
        and len(set(map(sum, masks)) if is_ragged else set(map(tuple, masks))) == 1
        and any(map(str.islower, counts))
    )
    is_certain = marks_insertions and (is_ragged or any("." in row for row in rows))
    if symbols is None and is_text:
        letters = Counter(s.upper() if is_certain else s for s in counts.elements())
        symbols = infer_residues(letters) or letters
    alphabet = list(dict.fromkeys(counts if symbols is None else symbols))
    meanings: dict[Any, Sequence[Hashable]] = dict(get_aliases(alphabet))
    if is_certain and not any(s in alphabet for s in counts if s.islower()):
        meanings |= {s.lower(): [s] for s in alphabet if isinstance(s, str)}
    uses_case = (
        marks_insertions and bool(meanings) and (is_certain or len(alphabet) == len(PROTEIN))
    )
    meanings |= {symbol: [symbol] for symbol in alphabet}
    if uses_case:
        return meanings, alphabet, masks
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"sequence {index} has {len(row)} columns, not {len(rows[0])}")
    columns = zip(*rows, strict=True)
    is_match = [2 * sum(s not in GAPS for s in column) >= len(rows) for column in columns]
    if not any(is_match):
        raise ValueError("alignment has no column that is at least half filled")
    return meanings, alphabet, [is_match] * len(rows)


def _assemble_profile(
    columns: Sequence[_Row], background: _Row, make_row: Callable[..., _Row]
) -> HMM:
    """`make_row(source, match, *gaps)` returns the probabilities of the arcs from `source`."""
    transitions = {}
    for k in range(len(columns) + 1):
        targets = (f"M{k + 1}", f"I{k}", f"D{k + 1}") if k < len(columns) else (END, f"I{k}")
        for source in (f"M{k}", f"I{k}", f"D{k}") if k else (START, "I0"):
            transitions[source] = make_row(source, *targets)
    emissions = {f"M{k}": column for k, column in enumerate(columns, 1)}
    return HMM(transitions, emissions | {f"I{k}": background for k in range(len(columns) + 1)})
