"""Operations that raise ``ScalingRangeError`` where an algebra's values may be inaccurate."""

import math

from ..._util.numerics import get_exponent, power_of_two
from ...compiler.context import raise_if
from ...compiler.symbols import ScalingRangeError
from ...compiler.values import Value
from ..algebras.algebra import Bounds, Operations

_UNBOUNDED = Bounds(lambda value, exempt: 1.0, lambda value: 1.0, 0.0, 0.0, math.inf, math.inf)


class RangeChecks:
    """``low`` and ``high`` are the smallest and largest sizes among some sums.

    ``exempt`` is 0 if a sum of zero is exact, and else -1, which is no size.
    """

    def __init__(self, operations: Operations) -> None:
        algebra, define = operations.algebra, operations.define
        get_smallest, get_largest, minimum, lowest, highest, maximum = algebra.bounds or _UNBOUNDED
        get_log, top_exponent = algebra.get_log_or_sign, -algebra.unit_exponent
        is_rescaled, has_limit = algebra.rescale is not None, algebra.max_log < math.inf

        def check_sums(low: float, high: float, is_checked: bool) -> bool:
            raise_if(is_checked & ((low < minimum) | (high > maximum)), ScalingRangeError)
            return True

        def choose_rescaling(low: float, high: float, is_checked: bool) -> float:
            is_scaled = is_checked and is_rescaled and high > 0
            bits = top_exponent - get_exponent(high) if is_scaled else 0.0
            check_sums(low * power_of_two(min(bits, 0.0)), high * power_of_two(bits), is_checked)
            raise_if(is_checked & (high == math.inf), ScalingRangeError)
            return bits

        def check_precision(value: Value, max_log: float) -> bool:
            if has_limit:
                raise_if(max_log < abs(get_log(value, 0.0)) < math.inf, ScalingRangeError)
            return True

        def check_total(
            total: Value, exponent: float, exempt: float, max_log: float, is_checked: bool
        ) -> float:
            """Returns its logarithm."""
            check_sums(get_smallest(total, exempt), get_largest(total), is_checked)
            check_precision(total, max_log if is_checked else math.inf)
            return get_log(total, exponent)

        self.update_low = define(
            lambda low, x, exempt: min(low, get_smallest(x, exempt)), "fvf", "f"
        )
        self.update_high = define(lambda high, x: max(high, get_largest(x)), "fv", "f")
        self.needs_rescaling = define(
            lambda low, high, is_checked: is_checked & ((low < lowest) | (high > highest)),
            "ffb",
            "b",
        )
        self.check_sums = define(check_sums, "ffb", "b")
        self.choose_rescaling = define(choose_rescaling, "ffb", "f")
        self.check_precision = define(check_precision, "vf", "b")
        self.check_total = define(check_total, "vfffb", "f")
