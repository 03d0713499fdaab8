import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction as F

import cloudpickle
import pytest

import semiring_hmm as sh
from semiring_hmm import builders
from semiring_hmm import semirings as sr

COINS = {"a": {"x": F(3, 4), "y": F(1, 4)}, ("b", 2): {"x": F(1, 3), "y": F(2, 3)}}
MODEL = builders.raise_order(builders.left_to_right(COINS, F(1, 2)), 2)
BUILT_IN = {name: value for name, value in vars(sr).items() if isinstance(value, sh.Semiring)}
USER_DEFINED = {
    "lambdas": sh.Semiring(-math.inf, math.inf, max, min, lambda factor: factor.log_prob),
    "params": sh.Semiring(
        0.0, 1.0, lambda a, b: a + b, lambda a, b: a * b, lambda f, power: f.prob**power, params=2.0
    ),
    "k-best": sr.k_best(2),
    "expectation": sr.expectation(lambda factor: float(factor.is_emission)),
}


class Cloudpickled:
    """Pickles `value` with cloudpickle, and unpickles as `value`."""

    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        return pickle.loads, (cloudpickle.dumps(self.value),)


@pytest.mark.parametrize("name", BUILT_IN | USER_DEFINED)
def test_used_semiring_round_trips_through_cloudpickle(name):
    semiring = (BUILT_IN | USER_DEFINED)[name]
    expected = MODEL.trellis("xxy").total(semiring)
    model, copy = cloudpickle.loads(cloudpickle.dumps((MODEL, semiring)))
    assert repr(model.trellis("xxy").total(copy)) == repr(expected)


@pytest.mark.parametrize("name", ["PROBABILITY", "LOG", "EXACT", "MAX_PLUS", "VITERBI", "COUNT"])
def test_basic_semiring_round_trips_through_pickle(name):
    trellis = MODEL.trellis("xxy")
    expected = trellis.total(BUILT_IN[name])
    trellis, copy = pickle.loads(pickle.dumps((trellis, BUILT_IN[name])))
    assert repr(trellis.total(copy)) == repr(expected)


def test_spawned_process_returns_the_same_results():
    trellis = MODEL.trellis("xxy")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for semiring in USER_DEFINED.values():
            total = pool.submit(sh.Trellis.total, trellis, Cloudpickled(semiring)).result()
            assert repr(total) == repr(trellis.total(semiring))
        assert pool.submit(sh.viterbi, trellis).result() == sh.viterbi(trellis)
        fit = pool.submit(sh.baum_welch, MODEL, ["xxy"], 2).result()
    assert fit.model.emissions == sh.baum_welch(MODEL, ["xxy"], 2).model.emissions
