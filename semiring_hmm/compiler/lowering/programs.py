"""Emits a ``Program`` as an LLVM function on scalars or vectors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from ..program import Program
from ..symbols import FLOAT_RULES

type Register = Any

DOUBLE, INT64, INT32, BIT = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
POINTER = ir.IntType(8).as_pointer()
MAX_INLINED_INSTRUCTIONS = 400
_ROUNDER = 1.5 * 2**52
"""Adding this rounds a float to an integer, and leaves that in the low bits."""
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10


def widen(element: Any, width: int) -> Any:
    return element if width == 1 else ir.VectorType(element, width)


def get_width(register: Register) -> int:
    return register.type.count if isinstance(register.type, ir.VectorType) else 1


def splat(builder: Any, scalar: Register, width: int) -> Register:
    if width == 1:
        return scalar
    empty = widen(scalar.type, width)(ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, widen(INT32, width)(None))


def split_lanes(builder: Any, register: Register) -> list[Register]:
    if (width := get_width(register)) == 1:
        return [register]
    return [builder.extract_element(register, INT32(lane)) for lane in range(width)]


def join_lanes(builder: Any, lanes: Sequence[Register]) -> Register:
    vector = widen(lanes[0].type, len(lanes))(ir.Undefined) if len(lanes) > 1 else lanes[0]
    for index, lane in enumerate(lanes if len(lanes) > 1 else ()):
        vector = builder.insert_element(vector, lane, INT32(index))
    return vector


def call_function(builder: Any, name: str, result_type: Any, *arguments: Register) -> Register:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def get_word(builder: Any, base: Register, index: int, word_type: Any = INT64) -> Register:
    """The address of the 64-bit word at ``index``, for loading or storing a ``word_type``."""
    address = builder.gep(builder.bitcast(base, INT64.as_pointer()), [INT64(index)], inbounds=True)
    return builder.bitcast(address, word_type.as_pointer())


class Emitter:
    """The instructions of a program, in ``width`` lanes.

    ``exp``, ``log`` and ``log1p`` are expanded inline, to about one unit in the last place.
    """

    def __init__(self, builder: Any, width: int, contracts: bool) -> None:
        self.builder, self.width = builder, width
        self.float_type, self.int_type = widen(DOUBLE, width), widen(INT64, width)
        self._flags = ("contract",) * contracts

    def get_rules(self) -> dict[str, Callable[..., Register]]:
        builder, flags = self.builder, self._flags
        rules: dict[str, Any] = {op: partial(self.call_libm, op) for op in FLOAT_RULES}
        rules |= {op: getattr(self, op) for op in (*FLOAT_RULES, "literal") if hasattr(self, op)}
        for op in ("sqrt", "floor", "trunc", "rint", "copysign", "fma"):
            rules[op] = partial(self.call_intrinsic, op)
        for op in ("add", "sub", "mul"):
            rules[op] = partial(getattr(builder, f"f{op}"), flags=flags)
        for op, symbol in {"lt": "<", "le": "<=", "eq": "=="}.items():
            rules[op] = partial(builder.fcmp_ordered, symbol)
        for op in ("and_", "or_", "xor"):
            rules[op] = getattr(builder, op)
            rules[f"bit_{op.rstrip('_')}"] = partial(self._apply_to_integers, rules[op])
        return rules | {
            "ne": partial(builder.fcmp_unordered, "!="),
            "abs": partial(self.call_intrinsic, "fabs"),
            "divide": builder.fdiv,
            "neg": builder.fneg,
            "detach": lambda x: x,
            "not_": lambda mask: builder.xor(mask, self.literal(True)),
            "select": builder.select,
            "to_float": lambda mask: builder.select(mask, self.literal(1.0), self.literal(0.0)),
        }

    def literal(self, value: float) -> Register:
        scalar = (BIT if type(value) is bool else INT64 if type(value) is int else DOUBLE)(value)
        return scalar if self.width == 1 else widen(scalar.type, self.width)([scalar] * self.width)

    def call_intrinsic(self, name: str, *operands: Register) -> Register:
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        return call_function(self.builder, f"llvm.{name}.{suffix}", self.float_type, *operands)

    def call_libm(self, name: str, *operands: Register) -> Register:
        rows = zip(*(split_lanes(self.builder, operand) for operand in operands), strict=True)
        lanes = [call_function(self.builder, name, DOUBLE, *row) for row in rows]
        return join_lanes(self.builder, lanes)

    def _apply_to_integers(self, operation: Callable[..., Register], *floats: Register) -> Register:
        integers = (self.builder.fptosi(x, self.int_type) for x in floats)
        return self.builder.sitofp(operation(*integers), self.float_type)

    def lookup(self, table: tuple[Register, Register], index: Register) -> Register:
        """An index outside the table, which has been recorded as a fault, reads item 0."""
        builder, (address, size) = self.builder, table
        is_inside = builder.and_(
            self._compare(">=", index, 0.0),
            builder.fcmp_ordered("<", index, splat(builder, size, self.width)),
        )
        offsets = builder.fptosi(builder.select(is_inside, index, self.literal(0.0)), self.int_type)
        addresses = [builder.gep(address, [offset]) for offset in split_lanes(builder, offsets)]
        return join_lanes(builder, list(map(builder.load, addresses)))

    def _compare(self, symbol: str, x: Register, bound: float) -> Register:
        return self.builder.fcmp_ordered(symbol, x, self.literal(bound))

    def _bound(self, symbol: str, x: Register, bound: float) -> Register:
        """``x if x <symbol> bound else bound``, so that NaN becomes the bound."""
        return self.builder.select(self._compare(symbol, x, bound), x, self.literal(bound))

    def _replace_if(self, mask: Register, replacement: float, x: Register) -> Register:
        return self.builder.select(mask, self.literal(replacement), x)

    def _multiply_add(self, *operands: Register | float) -> Register:
        registers = (self.literal(x) if type(x) is float else x for x in operands)
        return self.call_intrinsic("fmuladd", *registers)

    def _evaluate_polynomial(self, x: Register, coefficients: list[Any]) -> Register:
        """Estrin's scheme, whose chains of dependence are short."""
        while len(coefficients) > 1:
            pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
            unpaired = coefficients[-1:] * (len(coefficients) % 2)
            coefficients = [self._multiply_add(high, x, low) for low, high in pairs] + unpaired
            x = self.builder.fmul(x, x)
        return coefficients[0]

    def _to_bits(self, x: Register) -> Register:
        return self.builder.bitcast(x, self.int_type)

    def _shift_into_exponent(self, biased: Register) -> Register:
        return self.builder.bitcast(self.builder.shl(biased, self.literal(52)), self.float_type)

    def power_of_two(self, exponent: Register) -> Register:
        exponent = self._bound("<", self._bound(">", exponent, -1023.0), 1024.0)
        biased = self.builder.fadd(exponent, self.literal(2.0**52 + 1023))
        return self._shift_into_exponent(self._to_bits(biased))

    def power_of_half(self, exponent: Register) -> Register:
        biased = self.builder.fsub(self.literal(2.0**52 + 1023), self._bound("<", exponent, 1023.0))
        return self._shift_into_exponent(self._to_bits(biased))

    def get_exponent(self, x: Register) -> Register:
        builder, literal = self.builder, self.literal
        biased = builder.and_(builder.lshr(self._to_bits(x), literal(52)), literal(2047))
        as_float = builder.bitcast(builder.or_(biased, literal(0x433 << 52)), self.float_type)
        return builder.fsub(as_float, literal(2.0**52 + 1023))

    def exp(self, x: Register) -> Register:
        builder, literal = self.builder, self.literal
        x = self._replace_if(self._compare(">", x, 710.0), 710.0, x)
        x = self._replace_if(self._compare("<", x, -746.0), -746.0, x)
        rounded = self._multiply_add(x, 1 / math.log(2), _ROUNDER)
        exponent = builder.fsub(rounded, literal(_ROUNDER))
        r = self._multiply_add(exponent, -_LOG_2_LOW, self._multiply_add(exponent, -_LOG_2_HIGH, x))
        tail = self._evaluate_polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])
        series = builder.fadd(literal(1.0), self._multiply_add(builder.fmul(r, r), tail, r))
        # The power of two comes in halves, so that subnormal and infinite results arise unaided.
        biases = builder.and_(builder.add(self._to_bits(rounded), literal(2046)), literal(4095))
        half = builder.lshr(biases, literal(1))
        series = builder.fmul(series, self._shift_into_exponent(half))
        return builder.fmul(series, self._shift_into_exponent(builder.sub(biases, half)))

    def log(self, x: Register) -> Register:
        builder, literal = self.builder, self.literal
        is_subnormal = self._compare("<", x, 2.0**-1022)
        normal = builder.select(is_subnormal, builder.fmul(x, literal(2.0**54)), x)
        # The offset carries into the exponent when the mantissa is above the square root of two.
        root_half = 0x3FE6A09E667F3BCD
        bits = builder.add(self._to_bits(normal), literal((0x3FF << 52) - root_half))
        exponent = self.get_exponent(builder.bitcast(bits, self.float_type))
        exponent = builder.fsub(exponent, self._replace_if(is_subnormal, 54.0, literal(0.0)))
        mantissa = builder.add(builder.and_(bits, literal(2**52 - 1)), literal(root_half))
        f = builder.fsub(builder.bitcast(mantissa, self.float_type), literal(1.0))
        s = builder.fdiv(f, builder.fadd(f, literal(2.0)))  # log(1 + f) = 2 atanh(s)
        z = builder.fmul(s, s)
        tail = builder.fmul(z, self._evaluate_polynomial(z, [2 / n for n in range(3, 23, 2)]))
        low = builder.fmul(exponent, literal(-_LOG_2_LOW))
        small = builder.fsub(f, self._multiply_add(s, builder.fsub(f, tail), low))
        result = self._multiply_add(exponent, _LOG_2_HIGH, small)
        special = self._replace_if(self._compare("<", x, 0.0), math.nan, x)
        special = self._replace_if(self._compare("==", x, 0.0), -math.inf, special)
        return builder.select(self._is_positive_and_finite(x), result, special)

    def _is_positive_and_finite(self, x: Register) -> Register:
        return self.builder.and_(self._compare(">", x, 0.0), self._compare("<", x, math.inf))

    def log1p(self, x: Register) -> Register:
        builder, one = self.builder, self.literal(1.0)
        rounded = builder.fadd(one, x)
        correction = builder.fdiv(builder.fsub(x, builder.fsub(rounded, one)), rounded)
        is_regular = self._is_positive_and_finite(rounded)
        return builder.fadd(
            self.log(rounded), builder.select(is_regular, correction, self.literal(0.0))
        )


def emit_program(
    module: Any,
    name: str,
    program: Program,
    input_count: int,
    data_offset: int,
    make_emitter: Callable[..., Emitter],
) -> None:
    """Define ``name(frame, *inputs)``, which returns the outputs in a structure.

    From word ``data_offset``, the frame has two words for each item of ``program.data``: a float,
    or an array's address and size.
    """
    float_type = make_emitter(None).float_type
    mask_type = widen(BIT, make_emitter(None).width)
    result_type = ir.LiteralStructType([float_type] * (len(program.outputs) - 2) + [mask_type] * 2)
    signature = ir.FunctionType(result_type, [POINTER] + [float_type] * input_count)
    function = ir.Function(module, signature, name)
    is_small = len(program.instructions) <= MAX_INLINED_INSTRUCTIONS
    function.attributes.add("alwaysinline" if is_small else "noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    emitter, (frame, *inputs) = make_emitter(builder), function.args

    def read(index: int, word_type: Any = DOUBLE) -> Register:
        return builder.load(get_word(builder, frame, data_offset + index, word_type))

    items = [
        (read(2 * index, DOUBLE.as_pointer()), read(2 * index + 1))
        if hasattr(item, "flat") and item.ndim
        else read(2 * index)
        for index, item in enumerate(program.data)
    ]
    rules = emitter.get_rules() | {"data": lambda scalar: splat(builder, scalar, emitter.width)}
    result = result_type(ir.Undefined)
    for index, output in enumerate(program.evaluate(inputs, rules, items)):
        result = builder.insert_value(result, output, index)
    builder.ret(result)
