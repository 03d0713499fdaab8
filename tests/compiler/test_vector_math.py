"""Compiled exp, log and log1p agree with the C library's over all of float range."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from semiring_hmm._util.arrays import Float64Array
from semiring_hmm.backends import Kernel, KernelArgs


@dataclass
class Table(KernelArgs):
    count: int
    x: Float64Array
    exp: Float64Array
    log: Float64Array
    log1p: Float64Array


def tabulate(table):
    for i in range(table.count):
        table.exp[i] = math.exp(table.x[i])
        table.log[i] = math.log(table.x[i])
        table.log1p[i] = math.log1p(table.x[i])
    return 0


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_within_three_units_in_the_last_place(name):
    rng = np.random.default_rng(0)
    sizes = np.r_[2.0 ** rng.uniform(-1074, 1023, 20_000), 2.0 ** rng.uniform(-55, 1, 20_000)]
    edges = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, 1.7e308, 709.78, 709.79, -745.1, -746]
    x = np.r_[sizes, -sizes, 1 + sizes, 1 - sizes, rng.uniform(-750, 715, 20_000), edges]
    table = Table(len(x), x, *np.empty((3, len(x))))
    Kernel(tabulate, is_eager=True)(len(x), table)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    assert_allclose(getattr(table, name), expected, rtol=3 * 2.0**-52, atol=5e-324)
