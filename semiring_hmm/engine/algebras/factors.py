"""Builds factors for ``lift``, and finds out which of their fields it reads."""

import math
import weakref
from collections.abc import Callable
from typing import NoReturn

from ..._util.numerics import MIN_NORMAL
from ...compiler.tracing import Opaque
from ...compiler.values import FLOAT, INT, Value, values_equal
from ...errors import RangeError
from ...semiring import Factor, Names

PROB, LOG_PROB, POSITION, INDEX, SECOND_INDEX, THIRD_INDEX = range(6)
"""A traced lift's inputs. The indices are an arc and its two states, or a state and a symbol."""
FACTOR_TYPES = (FLOAT, FLOAT, INT, INT, INT, INT)
NAMES = Opaque("a name, such as factor.state or factor.symbol")


def make_factor(
    is_emission: bool,
    prob: float,
    log_prob: float,
    position: int,
    index: int,
    second_index: int,
    third_index: int,
    names: Names | None,
) -> Factor:
    if is_emission:
        return Factor(prob, log_prob, True, position, -1, -1, -1, index, second_index, names)
    return Factor(prob, log_prob, False, position, index, second_index, third_index, -1, -1, names)


def lift_fields(lift: Callable[[Factor], Value], is_emission: bool, *fields: Value) -> Value:
    return lift(make_factor(is_emission, *fields))


def get_factor_inputs(factor: Factor) -> tuple[float, ...]:
    """The inverse of ``make_factor``."""
    indices = (*factor[7:9], -1) if factor.is_emission else factor[4:7]
    return factor.prob, factor.log_prob, factor.position, *indices


class PositionRead(BaseException):
    """A lift used ``factor.position``, so the work must restart with a lift at every position."""


class _UnknownPosition:
    """Raises at any use."""

    __slots__ = ("__weakref__", "_uses")

    def __init__(self, uses: list[None]) -> None:
        self._uses = uses

    def _report_use(self, *_: object) -> NoReturn:
        object.__getattribute__(self, "_uses").append(None)  # in case the lift catches everything
        raise PositionRead


for _name in (*vars(int), "__array__", "__iter__", "__len__"):
    if _name not in ("__new__", "__doc__") and _name.startswith("__"):
        setattr(_UnknownPosition, _name, _UnknownPosition._report_use)


def detect_position_use(lift: Callable[[Factor], Value]) -> Callable[[Factor], Value]:
    """The lift, raising ``PositionRead`` if it uses or retains the factor's position.

    A call that returns has proved that its result is the same at every position.
    """

    def lift_without_position(factor: Factor) -> Value:
        uses: list[None] = []
        factor = factor._replace(position=_UnknownPosition(uses))  # type: ignore[arg-type]
        reference = weakref.ref(factor.position)
        try:
            value = lift(factor)
        except Exception:  # such as a test of the position's type
            raise PositionRead from None
        del factor
        if uses or reference() is not None:
            raise PositionRead
        return value

    return lift_without_position


def detect_lost_probability(
    lift: Callable[[Factor], Value], name: str
) -> Callable[[Factor], Value]:
    """The lift, raising ``RangeError`` if it depends on a ``prob`` that a float cannot hold."""

    def checked_lift(factor: Factor) -> Value:
        if type(factor.prob) is not float or MIN_NORMAL <= factor.prob < math.inf:
            return lift(factor)
        # Two floats that both stand for the lost value must give the same result.
        probs = (MIN_NORMAL / 2, 0.0) if factor.prob < 1 else (1e308, math.inf)
        value = lift(factor._replace(prob=probs[0]))
        try:
            is_independent = values_equal(value, lift(factor._replace(prob=probs[1])))
        except ArithmeticError, ValueError:
            is_independent = False
        if not is_independent:
            raise RangeError(
                f"the lift of {name} reads factor.prob, which is exp({factor.log_prob:.6g}) and "
                "outside the range of floats; read factor.log_prob instead"
            )
        return lift(factor)

    return checked_lift
