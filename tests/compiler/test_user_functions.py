"""A user's function means what Python says, however it reads a field or captures a value."""

import functools
import math
import operator
import sys
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing

if TYPE_CHECKING:
    from semiring_hmm import Factor

MODEL = sh.HMM.from_arrays([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
TRELLIS = MODEL.trellis([0, 1])
BEST = math.log(0.1296)
ONE_STATE = sh.HMM.from_arrays([1.0], [[1.0]], [[1.0]])
FEATURES = [lambda f: f.position]
CACHED_IDENTITY = functools.cache(lambda position: position)
each_route = pytest.mark.parametrize("route", ["auto", "uncompiled"])


def max_plus(lift, **options):
    return sh.Semiring(-math.inf, 0.0, max, operator.add, lift, **options)


def sum_product(lift, **options):
    return sh.Semiring(0.0, 1.0, operator.add, operator.mul, lift, **options)


def read_with_default(f, *, read=operator.attrgetter("position")):
    return read(f)


def read_with_match(f):
    match f:
        case sh.Factor(position=0):
            return 0
    return 1


def read_with_try(f):
    try:
        return int(f.position)
    except BaseException:
        return 1


def read_with_import(f):
    from operator import attrgetter

    return attrgetter("position")(f)


class Reader:
    def read(self, f):
        return f.position


READERS = {
    "feature list": lambda f: FEATURES[0](f),
    "getattr": lambda f, name="posi" + "tion": getattr(f, name),
    "index": lambda f: f[3],
    "unpacking": lambda f: (lambda _, __, ___, position, *rest: position)(*f),
    "asdict": lambda f: f._asdict()["position"],
    "format": lambda f: int(f"{f.position}"),
    "partial": partial(lambda name, f: getattr(f, name), "position"),
    "keyword default": read_with_default,
    "match": read_with_match,
    "try": read_with_try,
    "import": read_with_import,
    "method": Reader().read,
    "lru_cache": lambda f: CACHED_IDENTITY(f.position),
}


@each_route
@pytest.mark.parametrize("name", READERS)
def test_position_is_read_indirectly(name, route):
    read = READERS[name]
    semiring = max_plus(lambda f: f.log_prob + 100 * (f.is_emission and read(f) == 0), route=route)
    assert TRELLIS.total(semiring) == pytest.approx(97.956698)


def test_position_is_read_through_params():
    def lift(f, read):
        return f.log_prob + 100 * (f.is_emission and read(f) == 0)

    assert TRELLIS.total(max_plus(lift, params=FEATURES[0])) == pytest.approx(97.956698)


def test_method_and_partial_receive_params():
    class Lifter:
        def lift(self, f, scale):
            return scale * f.log_prob

    for lift in (Lifter().lift, partial(Lifter.lift, None)):
        assert TRELLIS.total(max_plus(lift, params=2.0)) == pytest.approx(2 * BEST)


def test_position_is_read_through_lazy_import(monkeypatch):
    module = ModuleType("user_features")
    module.read = FEATURES[0]
    monkeypatch.setitem(sys.modules, module.__name__, module)
    source = "lazy from user_features import read\n"
    source += "def lift(f): return f.log_prob + 100 * (f.is_emission and read(f) == 0)"
    exec(source, namespace := {"__name__": "notebook"})
    assert TRELLIS.total(max_plus(namespace["lift"])) == pytest.approx(97.956698)


@pytest.mark.parametrize("read", [lambda f: f.state_index, lambda f: f._asdict()["state_index"]])
def test_state_index_is_read_indirectly_on_sparse_scores(read):
    features = [lambda f: 2.0 * (read(f) == 1)]
    semiring = max_plus(lambda f: f.log_prob + features[0](f), selective=True)
    scores = sh.SparseScores([0, 2, 4], [0, 1, 0, 1], [0, -1, 0, -1])
    trellis = sh.Trellis(sh.Graph.from_arrays([1, 1], np.ones((2, 2))), scores)
    assert trellis.best_path(semiring).states == (1, 1)
    assert trellis.best_path(semiring, sh.Beam(width=2)).states == (1, 1)


FLAGS, BYTES = np.array([True, True]), np.array([200, 100], np.uint8)
INTEGER_EXPRESSIONS = {
    "shift": lambda n: 1 << n % 70,
    "floor": lambda n: math.floor((n + 0.5) * 1e20) % 1009,
    "power": lambda n: 3**n % 1009,
    "bool items": lambda n: FLAGS[n % 2] + FLAGS[0],
    "uint8 items": lambda n: int(BYTES[n % 2]) + int(BYTES[0]),
}


@pytest.mark.parametrize("name", INTEGER_EXPRESSIONS)
def test_integers_do_not_wrap(name, request):
    if name == "shift":
        request.getfixturevalue("compiled")
    compute = INTEGER_EXPRESSIONS[name]
    semiring = max_plus(lambda f: float(compute(f.position)) if f.is_emission else 0.0)
    expected = sum(float(compute(n)) for n in range(70))
    assert ONE_STATE.trellis([0] * 70).total(semiring) == pytest.approx(expected, rel=1e-14)


def test_forced_compilation_keeps_modular_arithmetic_exact():
    modulus = 2**40 + 15
    semiring = sh.Semiring(
        0, 1, lambda a, b: (a + b) % modulus, lambda a, b: a * b % modulus,
        lambda f: 2**39 + f.state_index, route="compiled",
    )  # fmt: skip
    assert TRELLIS.total(semiring) == testing.brute_force(TRELLIS, semiring)


def test_forced_compilation_of_try_statement_raises_compile_error():
    def times(a, b):
        try:
            return a / (1 / b)
        except ZeroDivisionError:
            return 0.0

    semiring = replace(sum_product(lambda f: f.prob), times=times)
    assert TRELLIS.total(semiring) == pytest.approx(0.209)
    with pytest.raises(sh.CompileError, match="try"):
        TRELLIS.total(replace(semiring, route="compiled"))


@pytest.mark.parametrize("route", ["uncompiled", "compiled"])
def test_python_exception_is_raised_on_every_route(route):
    with pytest.raises(ValueError, match="expected a positive input"):
        TRELLIS.total(max_plus(lambda f: math.log(f.prob - f.prob), route=route))


EDITS = {
    "vectorize": ("scale = 1.0; get = np.vectorize(lambda x: x * scale)", "scale = 2.0"),
    "poly1d": ("get = np.poly1d([1.0, 0.0])", "get.coeffs[0] = 2.0"),
    "partial": ("get = partial(lambda x, s: x * s, s=1.0)", "get.keywords['s'] = 2.0"),
    "kwdefaults": ("def get(x, *, s=1.0): return x * s", "get.__kwdefaults__['s'] = 2.0"),
    "defaults": ("def get(x, s=1.0): return x * s", "get.__defaults__ = (2.0,)"),
    "code": ("get = lambda x: x", "get.__code__ = (lambda x: 2 * x).__code__"),
    "globals": ("scale = 1.0; get = lambda x: x * globals()['scale']", "scale = 2.0"),
    "named tuple method": (
        "scale = 1.0\nclass T(NamedTuple):\n a: float\n def get(self, x): return x * scale\n"
        "get = T(0.0).get",
        "scale = 2.0",
    ),
    "nested list": ("rows = [{'s': [1.0]}]; get = lambda x: x * rows[0]['s'][0]",
                    "rows[0]['s'][0] = 2.0"),
    "class attribute": ("class C: s = 1\nc = C(); get = lambda x: x * c.s", "C.s = 2"),
    "shadowing attribute": ("class C: s = 1\nc = C(); get = lambda x: x * c.s", "c.s = 2"),
    "class of instance": ("class C: s = 1\nclass D: s = 2\nc = C(); get = lambda x: x * c.s",
                          "c.__class__ = D"),
    "shadowed builtin": ("get = lambda x: float(x)", "float = lambda x: 2 * x"),
    "array view": ("a = np.ones(3); view = a[1:]; get = lambda x: x * view[0]", "a[1] = 2"),
}  # fmt: skip


@pytest.mark.parametrize("name", EDITS)
def test_edit_takes_effect_at_the_next_call(name):
    definition, edit = EDITS[name]
    namespace = {"np": np, "partial": partial, "NamedTuple": NamedTuple, "__name__": "notebook"}
    exec(definition, namespace)
    semiring = max_plus(eval("lambda f: 0.0 + get(f.log_prob)", namespace))
    assert TRELLIS.total(semiring) == pytest.approx(BEST)
    exec(edit, namespace)
    assert TRELLIS.total(semiring) == pytest.approx(2 * BEST)


def test_wrapped_helper_does_not_share_the_kernel_of_the_wrapped_function(compiled):
    @functools.wraps(math.tanh)
    def double(x):
        return 2 * x

    for helper in (math.tanh, double):
        semiring = max_plus(lambda f, helper=helper: helper(f.log_prob) + f.position)
        assert TRELLIS.total(semiring) == pytest.approx(testing.brute_force(TRELLIS, semiring))


def test_failure_to_compile_does_not_affect_a_lift_with_the_same_bytecode():
    def build(helper):
        return max_plus(lambda f: helper((f.log_prob,)))

    assert not sh.route(build(math.fsum)).lift_compiled
    assert sh.route(build(sum)).lift_compiled


def test_deferred_annotations_and_is_none_compile():
    def lift(f: Factor, weight=1.0):
        return weight * f.log_prob

    def plus(a, b, limit=None):
        return max(a, b) if limit is None else limit

    semiring = replace(max_plus(lift), plus=plus)
    assert sh.route(semiring).compiled and sh.route(semiring).lift_compiled
    assert TRELLIS.total(semiring) == pytest.approx(BEST)


PRODUCTS = {
    "float": sum_product(lambda f: f.prob),
    "untraceable": replace(sum_product(lambda f: f.prob), plus=lambda a, b: math.fsum([a, b])),
    "tuple": sh.Semiring(
        (0.0, 0.0), (1.0, 1.0), lambda a, b: (a[0] + b[0], a[1] + b[1]),
        lambda a, b: (a[0] * b[0], a[1] * b[1]), lambda f: (f.prob, 1.0),
    ),
}  # fmt: skip


@pytest.mark.parametrize("query", ["total", "forward", "marginals", "filter"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_underflow_raises_range_error(name, query):
    trellis = sh.Trellis(MODEL.graph, np.full((3, 2), -300.0))
    call = {
        "total": trellis.total,
        "forward": trellis.forward,
        "marginals": trellis.marginals,
        "filter": lambda s: sh.Filter(MODEL.graph, s).feed(trellis).total(),
    }[query]
    with pytest.raises(sh.RangeError):
        call(PRODUCTS[name])


@dataclass
class Scored:
    prob: float
    states: tuple


def build_elementwise(pack, unpack):
    operations = (
        lambda a, b, op=op: pack(op(unpack(a), unpack(b))) for op in (operator.add, operator.mul)
    )
    return sh.Semiring(pack(0.0), pack(1.0), *operations, lambda f: pack(f.prob))


OBJECT_PRODUCTS = {
    "list": build_elementwise(lambda x: [x], lambda a: a[0]),
    "dict": build_elementwise(lambda x: {"p": x}, lambda a: a["p"]),
    "tuple with names": build_elementwise(lambda x: (x, ("A",)), lambda a: a[0]),
    "record with names": build_elementwise(lambda x: Scored(x, ("A",)), lambda a: a.prob),
    "large vector": build_elementwise(lambda x: np.full(300, x), lambda a: a[0]),
    "float32": build_elementwise(lambda x: np.full(2, x, np.float32), lambda a: a[0]),
    "with integers": sr.lexicographic(sr.MAX_TIMES, sr.COUNT),
}


@pytest.mark.parametrize("name", OBJECT_PRODUCTS)
def test_underflow_inside_an_object_raises_range_error(name):
    scale = 30.0 if name == "float32" else 250.0
    sh.Trellis(MODEL.graph, np.full((2, 2), -scale)).total(OBJECT_PRODUCTS[name])
    with pytest.raises(sh.RangeError, match="underflow"):
        sh.Trellis(MODEL.graph, np.full((4, 2), -scale)).total(OBJECT_PRODUCTS[name])


def test_scaling_applies_to_a_vector_that_is_too_large_to_compile():
    semiring = sr.polynomial(sr.PROBABILITY, lambda f: f.is_emission, 300)
    value, log_scale = sh.Trellis(MODEL.graph, np.full((3, 2), -400.0)).scaled_total(semiring)
    assert (value[3], log_scale) == pytest.approx((1, -1200))


def test_underflow_on_a_long_sequence_raises_range_error():
    with pytest.raises(sh.RangeError):
        MODEL.trellis([0, 1] * 600).total(replace(PRODUCTS["float"], route="uncompiled"))


@pytest.mark.parametrize("name", PRODUCTS)
def test_intermediate_underflow_does_not_change_the_total(name):
    scores = [[-400, -300]] * 2 + [[400, 0]] * 2
    trellis = sh.Trellis(sh.Graph.from_arrays([1, 1], np.eye(2)), scores)
    if name == "untraceable":
        with pytest.raises(sh.RangeError):
            trellis.total(PRODUCTS[name])
    else:
        assert np.ravel(trellis.total(PRODUCTS[name]))[0] == pytest.approx(1)


def test_prob_beyond_float_range_is_not_read_as_zero():
    trellis = sh.Trellis(ONE_STATE.graph, [[-800.0]])
    assert trellis.total(max_plus(lambda f: math.log(f.prob))) == pytest.approx(-800)
    with pytest.raises(sh.RangeError, match=r"factor\.prob"):
        trellis.total(max_plus(lambda f: math.log(math.fsum([f.prob]))))
    for get_log_prob in (lambda f: f.log_prob, lambda f: math.fsum([f.log_prob])):
        assert trellis.total(max_plus(get_log_prob)) == -800
        with pytest.raises(sh.RangeError, match="underflow"):
            trellis.total(sum_product(lambda f, get=get_log_prob: math.exp(get(f))))


@each_route
def test_plus_that_mutates_its_operand(route):
    def plus(a, b):
        a += b
        return a

    semiring = sh.Semiring(
        np.zeros(2), np.ones(2), plus, np.multiply, lambda f: np.ones(2), route=route
    )
    trellis = MODEL.trellis([0] * 10)
    assert_allclose([trellis.total(semiring), trellis.total(semiring)], 1024)


def test_route_names_the_construct_that_does_not_compile():
    def plus(a, b):
        return tuple(math.fsum([x, y]) for x, y in zip(a, b, strict=True))

    assert "fsum" in sh.route(replace(PRODUCTS["tuple"], plus=plus)).reason
    assert sh.route(sr.product(sr.LOG, sr.MAX_PLUS)).compiled
