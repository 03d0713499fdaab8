"""The table of values that a forward or backward sweep fills."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any, overload

from numpy.typing import NDArray
lazy from tabulate import tabulate

from .._util.display import notebook_html, shown
from ..compiler.values import ValueBuffer, ValueType
from ..semiring import Label
from .value_array import to_value_array

_SHOWN_POSITIONS, _SHOWN_STATES = 12, 40


class Chart[V]:
    """`chart[symbols consumed, state]`, where START and END are states too.

    Forward, it is the sum over the paths from START that have emitted that many symbols and are
    in that state. Backward, it is the sum over the paths from there to END.

    Attributes:
        states: Emitting states, silent states, START and END: the columns of `array`.
        symbols: The observations, or None for a bare score matrix.
    """

    def __init__(
        self,
        planes: ValueBuffer,
        value_type: ValueType,
        states: Sequence[Hashable],
        symbols: Sequence[Label] | None,
    ) -> None:
        self._planes, self._value_type, self.symbols = planes, value_type, symbols
        self.states: tuple[Label, ...] = tuple(states)
        self._columns = {state: column for column, state in enumerate(states)}

    def __len__(self) -> int:
        """One more than the number of symbols."""
        return int(self._planes.shape[1])

    @overload
    def __getitem__(self, key: int) -> dict[Label, V]: ...
    @overload
    def __getitem__(self, key: tuple[int, Hashable]) -> V: ...
    @overload
    def __getitem__(self, key: tuple[slice, Hashable]) -> list[V]: ...
    def __getitem__(self, key: int | tuple[int | slice, Hashable]) -> object:
        """Return a value for `chart[t, state]`, a list for `chart[:, state]`, or a dict by state.

        Raises:
            KeyError: The state is unknown.
            IndexError: The position is out of range.
        """
        if not isinstance(key, tuple):
            return {state: self[key, state] for state in self.states}
        position, state = key
        if state not in self._columns:
            raise KeyError(f"unknown state {state!r}")
        if isinstance(position, slice):
            return self._value_type.unpack(self._planes[:, position, self._columns[state]])
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"position is {position}; expected 0 to {len(self) - 1}")
        return self._value_type.unpack(self._planes[:, [position], self._columns[state]])[0]

    @property
    def array(self) -> NDArray[Any]:
        """Shape (positions + 1, states), of the type that `Trellis.marginals` gives."""
        return to_value_array(self._planes, self._value_type)

    def table(self, style: str = "simple") -> str:
        """Return the chart as text in tabulate's `style`, a row per state. It may be abridged."""
        positions = _abridge(list(range(len(self))), _SHOWN_POSITIONS)
        *states, start, end = self.states
        headers = ["" if t is None else self._format_heading(t) for t in positions]
        rows = [
            ["..."]
            if index is None
            else [shown(state := [start, *states, end][index])]
            + ["..." if t is None else _format_value(self[t, state]) for t in positions]
            for index in _abridge(list(range(len(self.states))), _SHOWN_STATES)
        ]
        return str(tabulate(rows, ["", *headers], style, disable_numparse=True, stralign="right"))

    def _format_heading(self, position: int) -> str:
        if position == 0 or self.symbols is None:
            return str(position)
        return f"{position}: {_format_value(self.symbols[position - 1])}"

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return notebook_html(self.table("html"))


def _abridge(items: list[int], max_count: int) -> list[int | None]:
    return (
        [*items]
        if len(items) <= max_count
        else [*items[: max_count // 2], None, *items[-(max_count // 2) + 1 :]]
    )


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_value, value))})"
    return shown(value)
