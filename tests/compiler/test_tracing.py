"""Generated functions give the same results in Python, as traced programs and as machine code."""

import math
import operator
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import testing
from semiring_hmm.compiler.symbols import TraceError
from semiring_hmm.compiler.tracing import trace
from semiring_hmm.compiler.values import FLOAT, INT

INTEGER_FORMS = [
    *(f"({{i}} {op} {{i}})" for op in ["+", "-", "*", "//", "%", "&", "|", "^"]),
    *("({i} << {i} % 70)", "({i} >> {i} % 70)", "({i} ** ({i} % 30))", "(-{i})", "(~int({i}))"),
    *("abs({i})", "min({i}, {i})", "int({f})", "round({f})", "math.floor({f})", "math.ceil({f})"),
    *("({b} + {b})", "({i} if {b} else {i})", "({i} or {i})", "({i} and {i})", "INTEGERS[{i} % 4]"),
    *("divmod({i}, {i})[1]", "sum(k * {i} for k in range(3))", "KEYED.get({i}, 7)"),
    *("int(BYTES[{i} % 3])", "({i}, {i}, 5)[{i} % 3]", "count_down({i} % 4, {i})"),
]
FLOAT_FORMS = [
    *(f"({{f}} {op} {{{kind}}})" for op in ["+", "-", "*", "/", "//", "%"] for kind in "fi"),
    *(f"math.{name}({{f}})" for name in ["exp", "log", "log1p", "sqrt", "tanh", "expm1", "fabs"]),
    *("({i} / {i})", "float({i})", "({f} ** 2)", "(abs({f}) ** {f})", "(-{f})", "max({f}, {f})"),
    *("({f} if {b} else {f})", "({f} or {f})", "math.copysign({f}, {f})", "sorted([{f}, {f}])[0]"),
    *("FLOATS[{i} % 12]", "float(TABLE[{i} % 2, {i} % 3])", "float(np.maximum({f}, {f}))"),
    *("SCALE({f})", "SHIFT.apply({f})", "abs(complex({f}, {f}))", "clip({f}, high={f})"),
    *("float((TABLE[1] * {f}).max())", "({b} * {f})", "accumulate({f}, {f})"),
]
BOOL_FORMS = [
    *(f"({{{a}}} {op} {{{b}}})" for op in ["<", "<=", "==", "!="] for a, b in ["ff", "ii", "if"]),
    *("({b} and {b})", "({b} or {b})", "(not {i})", "({b} ^ {b})", "({i} in (0, 2, 3))"),
    *("({f} < {f} <= {f})", "(({i}, {f}) < ({i}, {f}))", "any([{b}, {b}])", "math.isfinite({f})"),
]
FORMS = {"i": INTEGER_FORMS, "f": FLOAT_FORMS, "b": BOOL_FORMS}
CONSTANTS = {
    "i": ["0", "1", "2", "3", "(-5)", "1009", "(2**40 + 15)", "2**53", "CAPTURED"],
    "f": ["0.0", "0.5", "(-1.25)", "3.0", "1e20", "1e-200", "math.inf"],
    "b": ["True", "False"],
}


class Shift:
    offset = 0.25

    def apply(self, x):
        return x + self.offset


def clip(x, *, low=-2.0, high):
    if x < low:
        return low
    if x > high:
        x = high
    return x


def count_down(count, total):
    for step in range(4):
        if step == count:
            break
        if step == 1:
            continue
        total += step + 1
    else:
        total = -total
    return total


def accumulate(x, y):
    items = [x, 1.0]
    alias = items
    if y > x:
        alias[0] += y
    return items[0] - items[1]


def read_item(index, factor):
    return factor[index]


NAMESPACE = {
    "math": math, "np": np, "clip": clip, "count_down": count_down, "accumulate": accumulate,
    "INTEGERS": [3, -1, 0, 2**45], "FLOATS": [k / 7 for k in range(12)], "KEYED": {0: 4, 2: -3},
    "BYTES": np.array([200, 100, 0], np.uint8), "TABLE": np.arange(6.0).reshape(2, 3) - 2,
    "SCALE": partial(operator.mul, 1.5), "SHIFT": Shift(), "CAPTURED": 6,
    "READERS": {"state": [operator.attrgetter("state_index")], "arc": partial(read_item, 4)},
}  # fmt: skip


def generate_expression(rng, kind, depth, variables):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(variables[kind] if rng.random() < 0.7 else CONSTANTS[kind])
    first, *parts = rng.choice(FORMS[kind]).split("{")
    operands = (generate_expression(rng, part[0], depth - 1, variables) for part in parts)
    return first + "".join(f"{x}{part[2:]}" for x, part in zip(operands, parts, strict=True))


def call_or_none(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except ArithmeticError, ValueError, LookupError:
        return None


@pytest.mark.parametrize("kind", FORMS)
def test_program_equals_python_or_reports_a_fault(kind, seeds=range(150)):
    variables = {"i": ["m", "n"], "f": ["x", "y"], "b": ["(m > 1)", "(x < y)"]}
    integers, floats = [0, 1, 2, 5, -3, 69, 2**31, -(2**52)], [0.0, 0.3, -2.5, 7.0, 1e18, -math.inf]
    compared_count = 0
    for seed in seeds:
        rng = Random(seed)
        source = generate_expression(rng, kind, rng.randint(1, 3), variables)
        function = eval(f"lambda m, n, x, y: {source}", NAMESPACE)
        try:
            program = trace(function, [INT, INT, FLOAT, FLOAT]).program
        except TraceError:
            continue
        for _ in range(8):
            arguments = [*rng.choices(integers, k=2), *rng.choices(floats, k=2)]
            actual, has_fault, _ = program.evaluate(list(map(float, arguments)))
            if not has_fault:
                expected = call_or_none(lambda *xs, f=function: float(f(*xs)), *arguments)
                tolerance = 1e-13 * (kind == "f")
                assert actual == pytest.approx(expected, tolerance, 0, True), (source, arguments)
                compared_count += 1
    assert compared_count > 4 * len(seeds)


def generate_semiring(seed):
    """Max-plus on pairs, whose second item is a generated function of the factor."""
    variables = {
        "i": ["f.position", "f[8]", "READERS['state'][0](f)", "READERS['arc'](f)"],
        "f": ["f.prob", "getattr(f, 'log_prob')"],
        "b": ["f.is_emission"],
    }
    rng = Random(seed)
    terms = " + ".join(f"math.atan({generate_expression(rng, k, 2, variables)})" for k in "if")
    plus = rng.choice(
        ["max(a, b)", "a if a >= b else b", "sorted((a, b))[1]", "np.logaddexp(a, b)"]
    )
    times = rng.choice(["a + b", "sum((a, b))", "a - -b", "SCALE.func(1, a) + b"])
    functions = eval(f"lambda a, b: {plus}, lambda a, b: {times}, lambda f: {terms}", NAMESPACE)
    return sh.Semiring(-math.inf, 0.0, *functions, name=terms)


@pytest.mark.parametrize(
    ("route", "seeds"), [("auto", range(60)), ("uncompiled", range(20)), ("compiled", [3, 5])]
)
def test_generated_semiring_equals_enumeration(route, seeds):
    model = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
    trellis, compared_count = model.trellis([0, 1, 1]), 0
    for seed in seeds:
        semiring = replace(generate_semiring(seed), route=route)
        expected = call_or_none(testing.brute_force, trellis, semiring)
        if expected is None or math.isfinite(expected):
            assert call_or_none(trellis.total, semiring) == pytest.approx(expected), semiring
            compared_count += expected is not None
    assert compared_count > len(seeds) / 2


def read_generator_late(x):
    for term in (x + k for k in range(3)):
        x += term
    return x


def mutate_after_map(x):
    items = [x, 2.0]
    doubled = map(lambda item: 2 * item, items)  # noqa: C417
    items[1] = 5.0
    return sum(doubled)


def mutate_during_map(x):
    state = [x]
    for term in map(lambda k: state[0] + k, (1.0, 2.0)):  # noqa: C417
        state[0] = term
    return state[0]


def mutate_vector_during_generator(x):
    vector = np.zeros(2)
    for index, term in enumerate(vector.sum() + x for _ in range(2)):
        vector[index] = term
    return vector[1]


def mutate_through_view(x):
    vector = np.zeros(3)
    view = vector[1:]
    view += x
    return vector[2]


def mutate_on_one_branch(x):
    first, second = [1.0], [2.0]
    (first if x > 0 else second)[0] = 7.0
    return first[0] + 10 * second[0]


def stop_generator_early(x):
    calls = []
    any(calls.append(k) or x > 0 for k in range(3))
    return float(len(calls))


def mix_integer_and_float(x):
    return float((2**52 + 1 if x > 0 else 0.5) * 3 % 2)


@pytest.mark.parametrize(
    "function",
    [
        read_generator_late, mutate_after_map, mutate_during_map, mutate_through_view,
        mutate_vector_during_generator,
        mutate_on_one_branch, stop_generator_early, mix_integer_and_float,
    ],
)  # fmt: skip
def test_evaluation_order_and_aliasing_follow_python(function):
    try:
        program = trace(function, [FLOAT]).program
    except TraceError as error:
        assert "a mutation of" in str(error)
        return
    for x in (1.5, -2.0):
        actual, has_fault, _ = program.evaluate([x])
        assert has_fault or actual == function(x)
