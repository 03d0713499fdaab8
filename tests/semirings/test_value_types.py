"""Values as people write them: complex numbers, dataclasses, named tuples and vectors."""

import cmath
import copy
import operator
import pickle
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest
from fixtures import COINS
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm import testing

TRELLIS = COINS.trellis("HTH")


@dataclass(frozen=True)
class Dual:
    value: float
    slope: float = 0.0

    def __add__(self, other):
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    def star(self):
        total = 1 / (1 - self.value)
        return Dual(total, total * total * self.slope)

    @classmethod
    def zero(cls):
        return cls(0.0)

    @staticmethod
    def one():
        return Dual(1.0)


class Pair(NamedTuple):
    probability: float
    squared: float

    def __add__(self, other):
        return Pair(*(x + y for x, y in zip(self, other, strict=True)))

    def __mul__(self, other):
        return Pair(*map(operator.mul, self, other))

    def star(self):
        return Pair(*(1 / (1 - x) for x in self))


Pair.zero, Pair.one = Pair(0.0, 0.0), Pair(1.0, 1.0)


def build_ring(one, lift):
    return sh.Semiring(0 * one, one, operator.add, operator.mul, lift, lambda a: 1 / (1 - a))


SEMIRINGS = {
    "dataclass": sh.Semiring.from_class(Dual, lambda f: Dual(f.prob, f.prob * f.is_emission)),
    "named tuple": sh.Semiring.from_class(Pair, lambda f: Pair(f.prob, f.prob**2)),
    "complex": build_ring(1 + 0j, lambda f: f.prob * cmath.exp(0.5j * (f.state_index == 0))),
    "vector": build_ring(np.ones(2), lambda f: f.prob ** np.array([1.0, 2.0])),
}


@pytest.mark.parametrize("name", SEMIRINGS)
def test_value_compiles_and_agrees_with_enumeration(name):
    semiring = replace(SEMIRINGS[name], commutative=True)
    route = sh.route(semiring)
    assert route.compiled and route.lift_compiled
    testing.check_against_enumeration(semiring, st.just(TRELLIS), compiled=False, examples=1)
    assert type(TRELLIS.total(semiring)) is type(semiring.one)


def test_dataclass_runs_as_machine_code():
    total = TRELLIS.total(replace(SEMIRINGS["dataclass"], route="compiled"))
    assert (total.value, total.slope / 3) == pytest.approx([TRELLIS.total(sr.PROBABILITY)] * 2)


@pytest.mark.parametrize(
    ("name", "field"), [("dataclass", "value"), ("named tuple", "probability")]
)
def test_marginals_are_a_structured_array(name, field):
    marginals, cls = TRELLIS.marginals(SEMIRINGS[name]), type(SEMIRINGS[name].one)
    assert marginals.shape == (3, 2) and not marginals.dtype.hasobject
    assert_allclose(marginals[field], TRELLIS.marginals(sr.PROBABILITY))
    assert type(marginals[field]) is np.ndarray
    assert type(marginals[1, 0]) is type(marginals[1:][0][0]) is type(next(marginals.flat)) is cls
    assert marginals.tolist()[1][0] == marginals.item(1, 0) == marginals[1, 0] == marginals.T[0, 1]
    assert type(marginals[[field]]) is np.ndarray
    for duplicate in (pickle.loads(pickle.dumps(marginals)), copy.deepcopy(marginals)):
        assert duplicate[2, 1] == marginals[2, 1]
    assert np.concatenate([marginals, marginals])[3, 0] == marginals[0, 0]
    total = getattr(marginals.sum(axis=1)[0], field)
    assert total == pytest.approx(TRELLIS.total(sr.PROBABILITY))
    assert (marginals == marginals).all()


def test_marginals_of_complex_numbers_and_vectors_are_numeric():
    assert TRELLIS.marginals(SEMIRINGS["complex"]).dtype == np.complex128
    rows = COINS.batch(["HTH", "T"]).marginals(SEMIRINGS["vector"])[0]
    assert_allclose(rows["vector"][..., 0], TRELLIS.marginals(sr.PROBABILITY))
    assert rows[0, 0].shape == (2,)


@pytest.mark.parametrize(("cls", "member"), [(float, "zero"), (sr.Entropy, "zero")])
def test_class_without_a_member_raises_value_error(cls, member):
    with pytest.raises(ValueError, match=member):
        sh.Semiring.from_class(cls, lambda f: f.prob)
    with pytest.raises(ValueError, match="__add__"):
        sh.Semiring.from_class(sr.Entropy, lambda f: f.prob, zero=0.0, one=1.0)
