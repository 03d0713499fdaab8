"""Labels: names that several emitting states may share."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import BoolArray, to_array
from .graph import Graph

type Labels = (
    Mapping[Any, Hashable] | Callable[[Any], Hashable] | Sequence[Hashable] | ArrayLike | None
)
"""Each emitting state's label: a mapping, a function, or a sequence in `emitting_states` order.

With None, each state is its own label.
"""


class Labelling(NamedTuple):
    """The labels of a graph's emitting states, encoded as integers."""

    names: tuple[Any, ...]
    """The distinct labels, in order of first appearance."""
    codes: NDArray[np.intp]
    """For each emitting state, the index of its label in `names`."""

    @property
    def members(self) -> BoolArray:
        """Array (emitting states, labels): whether the state has the label."""
        return np.equal.outer(self.codes, np.arange(len(self.names)))


def resolve_labels(graph: Graph, labels: Labels) -> Labelling:
    """Encode `labels` for the emitting states of `graph`, or raise `ValueError`."""
    states = graph.emitting_states
    if labels is None:
        return Labelling(states, np.arange(len(states)))
    indices: dict[Hashable, int] = {}
    codes = []
    for state, label in zip(states, _list_labels(states, labels), strict=True):
        try:
            codes.append(indices.setdefault(label, len(indices)))
        except TypeError:
            raise ValueError(
                f"labels gives {label!r} to the state {state!r}; expected a hashable value"
            ) from None
    return Labelling(tuple(indices), np.array(codes, np.intp))


def _list_labels(states: tuple[Hashable, ...], labels: Any) -> list[Any]:
    if hasattr(labels, "to_dict") and labels.ndim == 1 and set(states) <= set(labels.index):
        labels = labels.to_dict()  # a pandas Series indexed by state, in any order
    if isinstance(labels, Mapping):
        for state in states:
            if state not in labels:
                raise ValueError(f"labels gives no label to the state {state!r}; expected one")
        labels = labels.__getitem__
    values = map(labels, states) if callable(labels) else to_builtin(labels, "labels")
    if not isinstance(values, map | Collection) or isinstance(values, Set | str | bytes):
        raise ValueError(f"labels is {labels!r}; expected a mapping, a function or a list")
    values = to_label_list(list(values), "labels")
    if len(values) != len(states):
        raise ValueError(
            f"labels has {len(values)} items; expected {len(states)}, one per emitting state"
        )
    return list(values)


def to_label_list(values: Any, name: str) -> Any:
    """Convert an array, a tensor or a column to a flat list. Other values are unchanged."""
    values = to_builtin(values, name)
    if not isinstance(values, list):
        return values
    if not any(cls is list or hasattr(cls, "__array__") for cls in set(map(type, values))):
        return values
    items = (to_builtin(item, name) for item in values)
    return [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]


def is_array_like(value: object) -> bool:
    """Return whether `value` is an array or tensor of any library, or a pyarrow scalar."""
    has_protocol = hasattr(type(value), "__array__") or hasattr(type(value), "as_py")
    return has_protocol and not isinstance(value, np.generic)


def to_builtin(values: Any, name: str) -> Any:
    """Convert an array or tensor to nested lists of Python scalars. Other values are unchanged."""
    if not is_array_like(values):
        return values
    # A pyarrow array of lists may be ragged, which no NumPy array can be.
    return values.to_pylist() if hasattr(values, "to_pylist") else to_array(values, name).tolist()
