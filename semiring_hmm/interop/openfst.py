"""OpenFst's text format, as `fstprint` writes and `fstcompile` reads."""

import math
from collections.abc import Hashable
from numbers import Integral

from .._util.gc import pause_collector
from ..models.weighted_automaton import WeightedAutomaton
from .openfst_symbols import (
    EPSILON,
    SymbolTable,
    Text,
    decode_tokens,
    encode_labels,
    is_key,
    split_lines,
)


def from_openfst(
    text: Text,
    acceptor: bool = False,
    *,
    input_symbols: SymbolTable | None = None,
    output_symbols: SymbolTable | None = None,
) -> WeightedAutomaton:
    """Read an automaton in OpenFst's text format. A cost becomes minus a log weight.

    Without a symbol table, a column of integers gives integer labels, with 0 for epsilon, and any
    other column gives strings, with `<eps>` for epsilon. With one, labels are its symbols, whether
    the text has those or their keys.

    Args:
        text: The text, or the `pathlib.Path` of a file.
        acceptor: Whether an arc has one label, as with `fstcompile --acceptor`.
        input_symbols: A symbol table: its text, its `pathlib.Path`, or `{symbol: key}`.
        output_symbols: The same for the output labels of a transducer.

    Returns:
        The automaton, with the integer states of the text.

    Raises:
        ValueError: A line is invalid, or a label is not in its table. The message has its number.
    """
    if acceptor and output_symbols is not None:
        raise ValueError("output_symbols is given with acceptor=True; expected input_symbols alone")
    arc_field_count = 3 if acceptor else 4
    input_lines, output_lines = dict[str, int](), dict[str, int]()
    rows, start, final = [], list[int](), {}
    with pause_collector():
        for number, fields in split_lines(text, "text"):
            is_arc = len(fields) > 2
            field_count = arc_field_count if is_arc else 1
            if not 0 <= len(fields) - field_count <= 1:
                hint = f"; try acceptor={not acceptor}" * (len(fields) in (3, 5))
                raise ValueError(
                    f"line {number}: {' '.join(fields)[:80]!r} has {len(fields)} fields; expected "
                    f"{arc_field_count} for an arc or 1 for a final state, plus any cost{hint}"
                )
            source = _parse_state(fields[0], number)
            log_weight = _parse_cost(fields[-1], number) if len(fields) > field_count else 0.0
            start = start or [source]
            if is_arc:
                label, output = fields[2], fields[field_count - 1]
                input_lines.setdefault(label, number)
                output_lines.setdefault(output, number)
                rows.append((source, _parse_state(fields[1], number), label, log_weight, output))
            else:
                final[source] = log_weight
        labels = decode_tokens(input_lines, input_symbols, "input_symbols")
        outputs = (
            labels if acceptor else decode_tokens(output_lines, output_symbols, "output_symbols")
        )
        arcs = [(*row[:2], labels[row[2]], row[3], outputs[row[4]]) for row in rows]
    return WeightedAutomaton(arcs, start, {s: w for s, w in final.items() if w > -math.inf})


def _parse_state(token: str, line_number: int) -> int:
    if not is_key(token):
        raise ValueError(
            f"line {line_number}: the state is {token[:80]!r}; expected a non-negative integer, "
            "with spaces or tabs between fields (to read a file, pass a pathlib.Path)"
        )
    return int(token)


def _parse_cost(token: str, line_number: int) -> float:
    try:
        if (cost := float(token)) > -math.inf:
            return 0.0 - cost
    except ValueError:
        pass
    raise ValueError(f"line {line_number}: the cost is {token!r}; expected a number or Infinity")


def to_openfst(
    machine: WeightedAutomaton,
    acceptor: bool = False,
    *,
    input_symbols: SymbolTable | None = None,
    output_symbols: SymbolTable | None = None,
) -> str:
    """Write an automaton in OpenFst's text format, with costs to full precision.

    Non-negative integer states keep their numbers; otherwise states are numbered in the order of
    `machine.states`. Several start states, or a weighted one, get a new state with epsilon arcs.

    Args:
        machine: The automaton.
        acceptor: Whether to write one label for each arc.
        input_symbols: The table that the text will be compiled with, which names epsilon. Without
            one, epsilon is 0 among integer labels, and otherwise `<eps>`.
        output_symbols: The same for the output labels.

    Returns:
        The text. `to_openfst_symbols` gives a table for it.

    Raises:
        ValueError: A label has white space, is not in its table, or is written like another or
            like epsilon; or `acceptor` is true for a transducer.
    """
    _require_automaton(machine)
    is_numbered = all(
        isinstance(state, Integral) and is_key(str(state)) for state in machine.states
    )
    numbers = {s: int(str(s)) if is_numbered else i for i, s in enumerate(machine.states)}
    arcs = [
        (numbers[a.source], numbers[a.target], a.label, a.output, a.log_weight)
        for a in machine.arcs
    ]
    final = {numbers[state]: log_weight for state, log_weight in machine.final.items()}
    if list(machine.start.values()) == [0]:
        start = numbers[machine.states[0]]
    else:
        start = max(numbers.values(), default=-1) + 1
        arcs += [(start, numbers[state], None, None, w) for state, w in machine.start.items()]
    for arc in machine.arcs if acceptor else ():
        if arc.label != arc.output:
            raise ValueError(f"acceptor is true, but {arc} has two labels; expected one")
    inputs = encode_labels(dict.fromkeys(arc[2] for arc in arcs), input_symbols, "input_symbols")
    outputs: dict[Hashable, str] = {}
    if not acceptor:
        outputs = encode_labels(dict.fromkeys(a[3] for a in arcs), output_symbols, "output_symbols")
    lines = [
        [source, target, inputs[label], *([] if acceptor else [outputs[output]]), *_format_cost(w)]
        for source, target, label, output, w in arcs
    ]
    if all(line[0] != start for line in lines):
        final.setdefault(start, -math.inf)
    lines += [[state, *_format_cost(log_weight)] for state, log_weight in final.items()]
    lines.sort(key=lambda line: line[0] != start)  # the first line names the start state
    return "".join("\t".join(map(str, line)) + "\n" for line in lines)


def _format_cost(log_weight: float) -> list[object]:
    return [] if log_weight == 0 else ["Infinity" if log_weight == -math.inf else -log_weight]


def to_openfst_symbols(machine: WeightedAutomaton) -> str:
    """Write one OpenFst symbol table for the input and output labels of an automaton.

    Args:
        machine: The automaton.

    Returns:
        The table's text, with `<eps>` at key 0 and the labels in order of first appearance.

    Raises:
        ValueError: A label has white space, or is written like another or as `<eps>`.
    """
    _require_automaton(machine)
    labels = dict.fromkeys([None, *machine.labels, *(arc.output for arc in machine.arcs)])
    keys = {str(label): key for key, label in enumerate(labels) if key} | {EPSILON: 0}
    tokens = encode_labels(labels, keys, "another symbol table")
    return "".join(f"{tokens[label]}\t{key}\n" for key, label in enumerate(labels))


def _require_automaton(machine: object) -> None:
    if not isinstance(machine, WeightedAutomaton):
        raise ValueError(f"machine is a {type(machine).__name__}; expected a WeightedAutomaton")
