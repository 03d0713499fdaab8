"""One representation of a semiring's values, with its operations."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...backends import Backend, Kernel
from ...compiler.capture import Constants
from ...compiler.language import make_operation
from ...compiler.values import BOOL, FLOAT, Value, ValueBuffer, ValueType, values_equal
from ...semiring import Factor

type BinaryOperation = Callable[[Value, Value], Value]


def _unchanged(value: Value, *_: Value) -> Value:
    return value


class Bounds(NamedTuple):
    """The sizes between which the sums of a sweep are accurate.

    A column with a sum outside ``low`` to ``high`` is rescaled, if its exponent is shared. Then a
    sum outside ``minimum`` to ``maximum`` is out of range.
    """

    get_smallest: Callable[[Value, float], float]
    """The smallest size in a value, ignoring one that equals the second argument."""
    get_largest: Callable[[Value], float]
    minimum: float
    low: float
    high: float
    maximum: float


class Ratios(NamedTuple):
    """Division by a magnitude, which normalized marginals and sampling need."""

    divide: Callable[[Value, Value], float]
    """The ratio of two magnitudes."""
    invert: Callable[[Value, float], Value]
    """``one``, times a float over the magnitude of a value that is not zero."""
    to_float: Callable[[Value], float]
    """For a semiring of single floats, the float that a value stands for."""
    normalize: Callable[[Value], Value]
    """The semiring's value of magnitude one."""


@dataclass(eq=False)
class Algebra:
    """A stored value stands for ``restore(value, exponent, shift)``.

    The exponent is shared by a column. The shift is the sum of the ``get_shift`` maxima of the rows
    of scores so far; removing those keeps an outlier from absorbing the other factors.

    An operation raises ``ScalingRangeError`` if its result may be inaccurate. The work is then done
    again in ``fallback``, whose ``widen`` converts a value and exponent of this algebra.
    """

    value_type: ValueType
    result_type: ValueType
    """That of the semiring's own values."""
    zero: Value
    one: Value
    plus: BinaryOperation
    times: BinaryOperation
    star: Callable[[Value], Value]
    lift: Callable[[Factor, float | None], Value]
    """The second argument is the row's shift, if rows are shifted."""
    commutative: bool
    selective: bool
    restore: Callable[[Value, float, float], Value] = _unchanged
    get_shift: Callable[[Factor], float] | None = None
    get_log: Callable[[Value, float], float] | None = None
    """The logarithm of the magnitude of a value and exponent, in the units of shifts."""
    get_log_ratio: Callable[[Value, Value], float] | None = None
    """Present if any two values differ by a factor that a shift can stand for."""
    max_log: float = math.inf
    """A total whose ``get_log`` exceeds this by far has lost precision."""
    bounds: Bounds | None = None
    is_tiny: Callable[[Value], bool] | None = None
    """Whether a factor is so small that a product with it may underflow to zero."""
    ratios: Ratios | None = None
    rescale: Callable[[Value, float], Value] | None = None
    """Multiplies by a power of two, given as its exponent. Present if columns share an exponent."""
    unit_exponent: float = 0.0
    """A sweep starts from ``one``, rescaled by minus this."""
    times_unnormalized: BinaryOperation | None = None
    """A cheaper ``times`` for the terms of a sum, which ``times`` or ``normalize`` then meets."""
    normalize: Callable[[Value], Value] = _unchanged
    aligned_sum: tuple[BinaryOperation, BinaryOperation] | None = None
    """A sum in two passes over its terms: one finds the exponent, and one adds."""
    times_in_range: BinaryOperation | None = None
    """``times`` for a forward and a backward value, if their product can leave the range."""
    align: BinaryOperation = _unchanged
    """The first value, with the exponents of the second, which is equal to within rounding."""
    has_own_exponents: bool = False
    """Whether each of the semiring's numbers is stored as a mantissa and an exponent."""
    widen: Callable[[Value, float], Value] = _unchanged
    fallback: Algebra | None = None
    is_eager: bool = False
    _kernels: dict[object, Kernel] = field(default_factory=dict, init=False)
    tables: WeakKeyDictionary[Any, dict[Any, Any]] = field(
        default_factory=WeakKeyDictionary, init=False
    )
    """Lifted tables, by the weights or the symbol table that they came from."""
    position_counts: Counter[int] = field(default_factory=Counter, init=False)
    """For each number of states, the positions of the problems that have been bound so far."""

    @cached_property
    def unit(self) -> Value:
        return self.rescale(self.one, -self.unit_exponent) if self.rescale else self.one

    @cached_property
    def get_log_or_sign(self) -> Callable[[Value, float], float]:
        """``get_log``; or if there is none, the logarithm of 0 for zero and of 1 for the rest."""
        zero = self.zero
        return self.get_log or (lambda value, _: -math.inf if values_equal(value, zero) else 0.0)

    @property
    def stores_own_values(self) -> bool:
        return self.restore is _unchanged

    def get_chain(self) -> list[Algebra]:
        """This algebra and its fallbacks."""
        return [self, *(self.fallback.get_chain() if self.fallback else ())]

    @property
    def unbounded(self) -> Algebra:
        """This algebra, or else its fallback: one whose values cannot leave a range."""
        return self.fallback if self.bounds and self.fallback else self

    @cached_property
    def constants(self) -> ValueBuffer:
        """Zero and one, in the order that the arc indices ZERO and ONE read."""
        return self.value_type.pack([self.zero, self.one])

    @cached_property
    def operations(self) -> Operations:
        return Operations(self, is_reversed=False)

    @cached_property
    def reversed_operations(self) -> Operations:
        """With the operands of ``times`` swapped, for a backward sweep."""
        return self.operations if self.commutative else Operations(self, is_reversed=True)

    def get_kernel(
        self,
        backend: Backend,
        build: Callable[..., Callable[..., int]],
        *options: object,
        output: ValueType = FLOAT,
        constants: Constants = (),
        contracts: bool = True,
    ) -> Kernel:
        """The kernel that ``build(*options)`` makes, built once. The options decide ``output``."""
        key = backend, build, options, constants, contracts
        if (kernel := self._kernels.get(key)) is None:
            types = {"ValueBuffer": self.value_type, "OutputBuffer": output}
            is_eager = self.is_eager or bool(constants)
            kernel = Kernel(build(*options), types, backend, is_eager, constants, contracts)
            self._kernels[key] = kernel
        return kernel


class Operations:
    """An algebra's operations as kernels call them: on values, or lane by lane on packs."""

    def __init__(self, algebra: Algebra, is_reversed: bool) -> None:
        def orient(times: BinaryOperation) -> BinaryOperation:
            oriented = (lambda a, b: times(b, a)) if is_reversed else times
            operation: BinaryOperation = self.define(oriented, "vv", "v")
            return operation

        self.algebra = algebra
        zero, one, unit, plus = algebra.zero, algebra.one, algebra.unit, algebra.plus
        self.get_zero = self.define(lambda: zero, "", "v")
        self.get_one = self.define(lambda: one, "", "v")
        self.get_unit_if = self.define(lambda mask: unit if mask else zero, "b", "v")
        self.plus, self.times = self.define(plus, "vv", "v"), orient(algebra.times)
        self.times_unnormalized = orient(algebra.times_unnormalized or algebra.times)
        self.normalize = self.define(algebra.normalize, "v", "v")
        self.rescale = self.define(algebra.rescale or _unchanged, "vf", "v")
        self.select = self.define(lambda mask, a, b: a if mask else b, "bvv", "v")
        self.is_equal = self.define(values_equal, "vv", "b")
        self.is_zero = self.define(lambda value: values_equal(value, zero), "v", "b")
        self.is_better = self.define(lambda a, b: not values_equal(plus(b, a), b), "vv", "b")

    def define(self, function: Callable[..., Value], arguments: str, result: str) -> Any:
        """An operation, with a letter for each type: value, result value, float or bool."""
        algebra = self.algebra
        types = {"v": algebra.value_type, "r": algebra.result_type, "f": FLOAT, "b": BOOL}
        # A traceback recomputes products, so in a selective semiring they must not be fused.
        contracts = not algebra.selective
        return make_operation(function, [types[a] for a in arguments], types[result], contracts)


def define_float_operation(function: Callable[..., Value], arguments: str, result: str) -> Any:
    types = {"f": FLOAT, "b": BOOL}
    return make_operation(function, [types[letter] for letter in arguments], types[result])


add = define_float_operation(lambda a, b: a + b, "ff", "f")
subtract = define_float_operation(lambda a, b: a - b, "ff", "f")
multiply = define_float_operation(lambda a, b: a * b, "ff", "f")
maximum = define_float_operation(max, "ff", "f")
minimum = define_float_operation(min, "ff", "f")
select = define_float_operation(lambda mask, a, b: a if mask else b, "bff", "f")
is_equal = define_float_operation(lambda a, b: a == b, "ff", "b")
is_less = define_float_operation(lambda a, b: a < b, "ff", "b")
is_between = define_float_operation(lambda low, x, high: (low <= x) & (x <= high), "fff", "b")
both = define_float_operation(lambda a, b: (a != 0) & (b != 0), "ff", "b")
