"""Converts partial labels to a mask of the emitting states that each position allows."""

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import BoolArray, to_array
from .._util.markers import MISSING
from .._util.memory import require_memory
from ..graphs.graph import Graph
from ..graphs.labels import Labels, is_array_like, resolve_labels, to_builtin

_BOOL = bool | np.bool_


class MaskReader:
    """Parses the argument of `allow` and `forbid`. The result is True where a state may emit."""

    def __init__(self, graph: Graph, labels: Labels, forbids: bool) -> None:
        self._names, self._codes = resolve_labels(graph, labels)
        self._forbids = forbids
        self._noun = "an emitting state" if labels is None else "a label"
        # Each distinct entry is parsed once, into a set of label indices. Set i is {i} for each
        # label, and the next one stands for an unconstrained position.
        self._unconstrained = len(self._names)
        self._sets: list[list[int]] = [*([index] for index in range(len(self._names))), []]
        self._set_ids: dict[Any, int] = dict.fromkeys([None, MISSING], self._unconstrained)
        self._set_ids.update((name, index) for index, name in enumerate(self._names))
        self._has_bool_labels = any(isinstance(name, _BOOL) for name in self._names)

    def read(self, states: Any, lengths: list[int], is_batch: bool) -> BoolArray:
        """Return the mask (positions, emitting states) for sequences of `lengths`, stacked."""
        total_length = sum(lengths)
        require_memory(total_length * len(self._codes), "the mask of allowed states")
        if (mask := self._parse_mask(states, total_length, not is_batch)) is not None:
            return mask
        if not is_batch:
            return self._build_mask(self._parse_sequence(states, total_length))
        states = to_builtin(states, "states")
        if not _is_sequence(states) or len(states) != len(lengths):
            actual = f"has {len(states)} items" if _is_sequence(states) else _describe_type(states)
            raise ValueError(
                f"states {actual}; expected a list item for each of {len(lengths)} sequences"
            )
        set_ids, masks, start = np.full(total_length, self._unconstrained), [], 0
        for index, (item, length) in enumerate(zip(states, lengths, strict=True)):
            try:
                if (mask := self._parse_mask(item, length, True)) is not None:
                    masks.append((start, mask))
                elif item is not None:
                    set_ids[start : start + length] = self._parse_sequence(item, length)
            except ValueError as error:
                raise ValueError(f"sequence {index}: {error}") from None
            start += length
        result = self._build_mask(set_ids)
        for start, mask in masks:
            result[start : start + len(mask)] = mask
        return result

    def _parse_mask(self, states: Any, length: int, rows_are_entries: bool) -> BoolArray | None:
        """Return the result if `states` is a table (positions, labels) of bools or 0/1, else None.

        If `rows_are_entries`, a row could also be read as a collection of labels.
        """
        shape, is_array = (length, len(self._names)), is_array_like(states)
        if not is_array and not self._may_be_table(states, shape):
            return None
        if is_array and set(getattr(states, "columns", ())) == set(self._names) != set():
            states = states[list(self._names)]  # a DataFrame's columns are matched by name
        try:
            table = to_array(states, "states")
        except ValueError:  # rows of different lengths are collections
            return None
        if is_array and table.dtype == bool and table.ndim == 2:
            if table.shape == shape:
                return self._expand_labels(table != self._forbids)
            raise ValueError(f"states is a mask of shape {table.shape}; expected shape {shape}")
        if table.shape != shape or table.dtype.kind not in "biuf":
            return None
        if not ((table == 0) | (table == 1)).all():
            return None
        if rows_are_entries and self._is_ambiguous(table):
            raise ValueError(
                f"states, of shape {shape} and starting with {table[0].tolist()}, is ambiguous: "
                "pass np.asarray(states, bool) for a mask, or [set(row) for row in states] for "
                "a collection of states at each position"
            )
        return self._expand_labels((table != 0) != self._forbids)

    def _may_be_table(self, states: Any, shape: tuple[int, int]) -> bool:
        if not isinstance(states, list | tuple) or not len(states) == shape[0] > 0:
            return False
        if isinstance(states[0], tuple):
            with suppress(TypeError):
                if states[0] in self._set_ids:  # a state's name may be a tuple
                    return False
        first = to_builtin(states[0], "states")
        return isinstance(first, list | tuple) and len(first) == shape[1]

    def _is_ambiguous(self, table: NDArray[Any]) -> bool:
        """Return whether the rows of a 0/1 `table` are also valid as collections of labels."""
        # With over two columns, every such collection would repeat a label.
        if table.shape[1] > 2 or not table.size:
            return False
        if table.dtype == bool and not self._has_bool_labels:
            return False
        return all(value in self._set_ids for value in np.unique(table).tolist())

    def _parse_sequence(self, entries: Any, length: int) -> NDArray[np.intp]:
        """Return a set id for each position."""
        if isinstance(entries, Mapping):
            set_ids = np.full(length, self._unconstrained)
            for key, entry in entries.items():
                position = to_builtin(key, "position")
                if not isinstance(position, Integral) or not -length <= int(position) < length:
                    raise ValueError(
                        f"position {position!r} is invalid; expected an integer index into "
                        f"{length} positions"
                    )
                if set_ids[int(position)] != self._unconstrained:
                    raise ValueError(f"position {int(position) % length} is given twice in states")
                set_ids[int(position)] = self._parse_entry(entry, int(position))
            return set_ids
        entries = to_builtin(entries, "states")
        if not _is_sequence(entries):
            raise ValueError(
                f"states {_describe_type(entries)}; expected {{position: entry}}, an entry for "
                "each position, or a mask"
            )
        if len(entries) != length:
            raise ValueError(f"states has {len(entries)} entries for {length} positions")
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._set_ids.__getitem__, entries), np.intp, length)
        return np.fromiter(map(self._parse_entry, entries, range(length)), np.intp, length)

    def _parse_entry(self, entry: Any, position: int) -> int:
        """Return the set id of one label, a collection of labels, a row of bools, None or NaN."""
        entry = to_builtin(entry, "states")
        if isinstance(entry, list) and len(entry) == 1 and not isinstance(entry[0], _BOOL):
            entry = to_builtin(entry[0], "states")  # a row of a column vector
        with suppress(KeyError, TypeError):
            return self._set_ids[entry]
        if isinstance(entry, float | np.floating) and np.isnan(entry):
            return self._unconstrained
        is_collection = isinstance(entry, Collection) and not isinstance(entry, str | bytes)
        names = [to_builtin(name, "states") for name in entry] if is_collection else [entry]
        indices = self._get_label_indices(names, position, not isinstance(entry, Set))
        key = (MaskReader, frozenset(indices))  # distinct from any label
        if key not in self._set_ids:
            self._set_ids[key] = len(self._sets)
            self._sets.append(indices)
        return self._set_ids[key]

    def _get_label_indices(self, names: list[Any], position: int, is_ordered: bool) -> list[int]:
        label_count = len(self._names)
        may_be_mask = is_ordered and bool(names) and not self._has_bool_labels
        if may_be_mask and all(isinstance(name, _BOOL) for name in names):
            if len(names) == label_count:
                return [index for index, is_set in enumerate(names) if is_set]
            raise ValueError(
                f"the mask at position {position} has {len(names)} items; expected {label_count}"
            )
        indices = []
        for name in names:
            try:
                index = self._set_ids[name]
            except KeyError, TypeError:
                index = label_count
            if index >= label_count:
                raise ValueError(f"{name!r}, at position {position}, is not {self._noun}")
            indices.append(index)
        if len(names) > 2 and set(names) <= {0, 1}:
            raise ValueError(
                f"{names}, at position {position}, is ambiguous: pass {label_count} bools for a "
                "mask row, or a set for a collection of states"
            )
        return indices

    def _build_mask(self, set_ids: NDArray[np.intp]) -> BoolArray:
        is_used = np.bincount(set_ids, minlength=len(self._sets)) > 0
        table = np.full((is_used.sum(), len(self._names)), self._forbids)
        for row, set_id in zip(table, np.flatnonzero(is_used).tolist(), strict=True):
            if set_id == self._unconstrained:
                row[:] = True
            row[self._sets[set_id]] = not self._forbids
        return self._expand_labels(table).take((np.cumsum(is_used) - 1)[set_ids], axis=0)

    def _expand_labels(self, table: BoolArray) -> BoolArray:
        return table.take(self._codes, axis=1)


def _is_sequence(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, Mapping | Set)


def _describe_type(value: object) -> str:
    return f"has type {type(value).__name__}"
