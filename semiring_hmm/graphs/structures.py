"""Transition matrices that are given by their factors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.arrays import make_read_only, to_array, to_numeric_array
from .._util.memory import require_memory
from .._util.validation import validate_int
from .._util.weights import validate_weights
from .factorizations import Factorization, KroneckerFactorization, LowRankFactorization

_LOW_RANK_AXES = (
    ("", "k", "t", "tk"),
    ("", "k", "kr", "t", "tk", "tkr"),
    ("", "k", "rk", "kr", "tk", "trk", "tkr"),
)
"""What the axes of `diagonal`, `left` and `right` may be: position, state and rank."""


class BoundStructure(NamedTuple):
    """A structure whose axes are known."""

    factorization: Factorization
    parts: tuple[NDArray[Any], ...]
    """Each has shape (steps, rows, columns), where an axis of size 1 is broadcast."""
    is_varying: bool

    def multiply_parts(self) -> NDArray[Any]:
        """Return the matrices, as (steps or 1, states, states)."""
        count = self.factorization.state_count
        size = 16 * max(map(len, self.parts)) * count**2
        require_memory(size, f"the transition matrix of {count:,} states")
        return self.factorization.multiply(self.parts)


class Structure:
    """What `LowRank` and `Kronecker` share."""

    def bind(self, state_count: int | None, step_count: int | None) -> BoundStructure:
        """Match the axes to `state_count` states and `step_count` steps, where None is any number.

        Raises:
            ValueError: The shapes do not match.
        """
        raise NotImplementedError

    def to_dense(self, state_count: int | None = None) -> NDArray[Any]:
        """Return the transition matrix.

        Args:
            state_count: The number of states. It is needed only if no part has an axis for them.

        Returns:
            Shape (states, states); or (positions - 1, states, states) if a part varies. It holds
            Fractions if every part does.

        Raises:
            ValueError: The number of states is unknown, or differs from `state_count`.
            TooLargeError: The matrix cannot fit in memory.
        """
        count = None if state_count is None else validate_int("state_count", state_count)
        bound = self.bind(count, None)
        matrices = bound.multiply_parts()
        return matrices if bound.is_varying else matrices[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_dense(), dtype)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LowRank(Structure):
    """The immutable transition matrix `diag(diagonal) + left @ right`.

    For `with_transitions`, any part may have a first axis of positions - 1. A number, or an axis
    of size 1, stands for every state. A `right` that is a vector is always indexed by state.

    Args:
        diagonal: Shape (states,), or a number.
        left: Shape (states, rank); at rank one, also (states,) or a number.
        right: Shape (rank, states) or (states, rank); at rank one, also (states,) or a number.

    Raises:
        ValueError: The shapes do not match, or a weight is negative, infinite or NaN.
    """

    diagonal: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]

    def __init__(self, diagonal: ArrayLike, left: ArrayLike, right: ArrayLike) -> None:
        vars(self).update(_copy_parts({"diagonal": diagonal, "left": left, "right": right}))
        next(self._iterate_readings(None, None))

    def __reduce__(self) -> tuple[type, tuple[NDArray[Any], ...]]:
        return LowRank, (self.diagonal, self.left, self.right)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {part.shape}" for name, part in vars(self).items())
        return f"<LowRank: {shapes}>"

    def _iterate_readings(
        self, state_count: int | None, step_count: int | None
    ) -> Iterator[tuple[tuple[str, ...], BoundStructure]]:
        """Yield each meaning of the axes that fits, with the fewest varying parts first."""
        parts, is_found = (self.diagonal, self.left, self.right), False
        options = [
            [axes for axes in choices if len(axes) == part.ndim]
            for choices, part in zip(_LOW_RANK_AXES, parts, strict=True)
        ]
        for axes in sorted(product(*options), key=lambda axes: "".join(axes).count("t")):
            diagonal, left, right = map(_arrange_axes, parts, axes)
            states = _collect_sizes((diagonal, left, right), 1, state_count)
            steps = _collect_sizes((diagonal, left, right), 0, step_count)
            if len(states) <= 1 and len(steps) <= 1 and left.shape[2] == right.shape[2]:
                factorization = LowRankFactorization((max(states, default=1), left.shape[2]))
                arranged, is_found = (diagonal, left, right.swapaxes(1, 2)), True
                yield axes, BoundStructure(factorization, arranged, "t" in "".join(axes))
        if not is_found:
            raise ValueError(
                f"the shapes of {self!r} do not match; expected (states,), (states, rank) and "
                f"(rank, states){_describe_sizes(state_count, step_count)}"
            )

    def bind(self, state_count: int | None, step_count: int | None) -> BoundStructure:
        """As `Structure.bind`."""
        (axes, bound), *others = self._iterate_readings(state_count, step_count)
        if state_count is None and "k" not in "".join(axes):
            raise ValueError(f"{self!r} has no axis of states; expected to_dense(state_count)")
        shapes = [part.shape[1:] for part in bound.parts]
        is_explicit = "r" in axes[1] and "r" in axes[2] and axes[0] != "tk"
        is_explicit &= shapes[1:] == bound.factorization.part_shapes[1:]
        if step_count is not None and not is_explicit:
            steps = [list(map(len, reading.parts)) for _, reading in [(axes, bound), *others]]
            if any(lengths != steps[0] for lengths in steps):
                raise ValueError(
                    f"an axis of {self!r} could be positions or states; expected diagonal with 2 "
                    "axes (positions - 1, states), left with 3 (positions - 1, states, rank) and "
                    "right with 3 (positions - 1, rank, states), where size 1 is broadcast"
                )
        return bound


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Kronecker(Structure):
    """The immutable transition matrix of independent chains: the Kronecker product of `factors`.

    States are numbered as by `np.kron`, so `np.unravel_index` gives the state of each chain.

    Args:
        factors: Square matrices. For `with_transitions`, any may have a first axis of
            positions - 1.

    Raises:
        ValueError: A factor is not square, or a weight is negative, infinite or NaN.
    """

    factors: tuple[NDArray[Any], ...]

    def __init__(self, factors: Iterable[ArrayLike]) -> None:
        if not isinstance(factors, Iterable) or not (items := list(factors)):
            raise ValueError(f"factors is {factors!r}; expected a list of square matrices")
        parts = _copy_parts({f"factors[{index}]": item for index, item in enumerate(items)})
        for name, part in parts.items():
            if part.ndim not in (2, 3) or not part.shape[-1] == part.shape[-2] > 0:
                raise ValueError(
                    f"{name} has shape {part.shape}; expected (size, size) or "
                    "(positions - 1, size, size)"
                )
        vars(self)["factors"] = tuple(parts.values())
        self.bind(None, None)

    def __reduce__(self) -> tuple[type, tuple[Sequence[NDArray[Any]]]]:
        return Kronecker, (self.factors,)

    def __repr__(self) -> str:
        return f"<Kronecker: factors {', '.join(str(factor.shape) for factor in self.factors)}>"

    def bind(self, state_count: int | None, step_count: int | None) -> BoundStructure:
        """As `Structure.bind`."""
        parts = tuple(factor if factor.ndim == 3 else factor[None] for factor in self.factors)
        sizes = tuple(part.shape[1] for part in parts)
        steps = _collect_sizes(parts, 0, step_count)
        if len(steps) > 1 or state_count not in (None, math.prod(sizes)):
            raise ValueError(
                f"the shapes of {self!r} do not match; expected sizes whose product is the number "
                f"of states{_describe_sizes(state_count, step_count)}"
            )
        is_varying = any(factor.ndim == 3 for factor in self.factors)
        return BoundStructure(KroneckerFactorization(sizes), parts, is_varying)


def _copy_parts(parts: dict[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    """Return read-only copies: of Fractions if all the parts are exact, and otherwise of floats."""
    floats, fractions = {}, {}
    for name, part in parts.items():
        array = to_array(part.toarray() if hasattr(part, "toarray") else part, name)
        shape = to_numeric_array(array, name, array.shape).shape

        def describe(index: int, name: str = name, shape: tuple[int, ...] = shape) -> str:
            return name + str(list(map(int, np.unravel_index(index, shape))) or "")

        values, exact = validate_weights(array, describe)
        floats[name] = values.reshape(shape)
        if exact is not None:
            fractions[name] = make_read_only(exact.reshape(shape))
    return fractions if len(fractions) == len(parts) else floats


def _arrange_axes(part: NDArray[Any], axes: str) -> NDArray[Any]:
    """Return `part`, whose axes are `axes`, with the axes (positions, states, rank)."""
    missing = "".join(axis for axis in "tkr" if axis not in axes)
    padded = part.reshape(part.shape + (1,) * len(missing))
    return padded.transpose([(axes + missing).index(axis) for axis in "tkr"])


def _collect_sizes(parts: Iterable[NDArray[Any]], axis: int, expected: int | None) -> set[int]:
    """Return the sizes of `axis` that are not broadcast, with `expected` if there is one."""
    sizes = {part.shape[axis] for part in parts} - {1}
    return sizes if expected is None else sizes | {expected}


def _describe_sizes(state_count: int | None, step_count: int | None) -> str:
    states = "" if state_count is None else f" ({state_count} states)"
    steps = "positions - 1" + ("" if step_count is None else f" = {step_count}")
    return f"{states}, with a first axis of {steps} on any part that varies"
