"""A user's semirings beside the built-in ones, the catalogue, and entropy and k-best beside peers.

python -m benchmarks.semirings
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import semiring_hmm as sh
from semiring_hmm import semirings as sr

from .inference import build_model, make_benchmark
from .runner import Benchmark
from .worker import Call
from .workloads import make_case


def log_add(a, b):
    return max(a, b) + math.log1p(math.exp(0.0 if a == b else -abs(a - b)))


def log_add_with_branch(a, b):
    if a == -math.inf:
        return b
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


def count_state_0(factor):
    return float(factor.state_index == 0)


USER_MAX_PLUS = sh.Semiring(-math.inf, 0.0, max, lambda a, b: a + b, lambda f: f.log_prob)
USER_PAIR = sh.Semiring(
    (-math.inf, 0.0), (0.0, 0.0), max, add_pairs, lambda f: (f.log_prob, count_state_0(f))
)
COPIES = {
    "MAX_PLUS": sr.MAX_PLUS,
    "user's max-plus": USER_MAX_PLUS,
    "LOG": sr.LOG,
    "user's log": replace(USER_MAX_PLUS, plus=log_add),
    "user's log, early return": replace(USER_MAX_PLUS, plus=log_add_with_branch),
}
COPY_REFERENCES = {
    "user's max-plus": ["MAX_PLUS"],
    "user's log": ["LOG"],
    "user's log, early return": ["LOG"],
}
ROUTES = {"compiled": USER_PAIR, "uncompiled": replace(USER_PAIR, route="uncompiled")}
ROUTE_REFERENCES = {"uncompiled": ["compiled"]}
CATALOGUE = {
    **{
        name: getattr(sr, name)
        for name in ("PROBABILITY", "MAX_PLUS", "BOTTLENECK", "BOOLEAN", "BEST_WITH_TIES")
    },
    **{name: getattr(sr, name) for name in ("LOG", "SIGNED_LOG", "ENTROPY")},
    "tempered(2)": sr.tempered(2),
    "expectation_over(PROBABILITY)": sr.expectation_over(sr.PROBABILITY, count_state_0),
    "expectation": sr.expectation(count_state_0),
    "second_order": sr.second_order(count_state_0),
    "k_best_over(MAX_PLUS, 4)": sr.k_best_over(sr.MAX_PLUS, 4),
    "polynomial(PROBABILITY, 3)": sr.polynomial(sr.PROBABILITY, count_state_0, 3),
}


@dataclass(frozen=True)
class Pair:
    score: float
    count: float


PAIR_VALUES = {
    "tuple": USER_PAIR,
    "dataclass": sh.Semiring(
        Pair(-math.inf, 0.0),
        Pair(0.0, 0.0),
        lambda a, b: b if (b.score, b.count) > (a.score, a.count) else a,
        lambda a, b: Pair(a.score + b.score, a.count + b.count),
        lambda f: Pair(f.log_prob, count_state_0(f)),
    ),
}
COST_REFERENCES = {
    **{name: ["likelihood"] for name in ("LOG", "tempered", "ENTROPY", "forward(LOG)")},
    "VITERBI": ["viterbi"],
    "k_best(4)": ["sh.k_best"],
    "counts": ["sh.expected_counts"],
    "LOG gradient": ["LOG"],
    "tempered gradient": ["tempered"],
    "ENTROPY gradient": ["ENTROPY"],
    "dataclass": ["tuple"],
}


def make_cost_calls(case):
    """The tests compare these results, which have many types."""
    model, tempered = build_model(case), sr.tempered(2)
    trellis = model.trellis(case.data)
    semirings = {"LOG": sr.LOG, "tempered": tempered, "ENTROPY": sr.ENTROPY, **PAIR_VALUES}
    semirings |= {"VITERBI": sr.VITERBI, "k_best(4)": sr.k_best(4)}
    semirings["counts"] = sr.expected_counts(model)
    differentiate = partial(sh.gradients, trellis)
    calls = {
        "likelihood": partial(sh.log_likelihood, trellis),
        "viterbi": partial(sh.viterbi, trellis),
        "sh.k_best": partial(sh.k_best, trellis, 4),
        "sh.expected_counts": partial(sh.expected_counts, trellis),
        **{name: partial(trellis.total, semiring) for name, semiring in semirings.items()},
        "forward(LOG)": partial(trellis.forward, sr.LOG),
        "LOG gradient": differentiate,
        "tempered gradient": partial(differentiate, semiring=tempered),
        "ENTROPY gradient": partial(differentiate, semiring=sr.ENTROPY, objective=lambda v: v[1]),
    }
    return {name: Call(call, read=lambda _: 0) for name, call in calls.items()}


def make_equal_total_calls(semirings, references, case):
    """Return a call for each semiring, after checking that its total equals its reference's."""
    trellis = build_model(case).trellis(case.data)
    for name, (reference,) in references.items():
        totals = [trellis.total(semirings[key]) for key in (name, reference)]
        np.testing.assert_allclose(*totals, rtol=1e-12, err_msg=f"{name} differs from {reference}")
    return {name: Call(partial(trellis.total, semiring)) for name, semiring in semirings.items()}


def make_copy_calls(case):
    return make_equal_total_calls(COPIES, COPY_REFERENCES, case)


def make_route_calls(case):
    return make_equal_total_calls(ROUTES, ROUTE_REFERENCES, case)


def make_catalogue_calls(name, case):
    trellis, semiring = build_model(case).trellis(case.data), CATALOGUE[name]
    total = trellis.scaled_total if semiring.scaling else trellis.total
    # Values have many types, and a scaled one has many forms, so the tests compare them instead.
    return {"total": Call(partial(total, semiring), read=lambda _: 0)}


def generate_benchmarks(workload, options):
    rng = np.random.default_rng(options.seed)
    for state_count, length in [(2, 500_000), (16, 50_000), (64, 10_000)]:
        case = make_case(rng, "long", state_count, [round(length * options.scale)])
        title = "A user's copy of a semiring, over the built-in time"
        yield Benchmark(title, case.name, case, make_copy_calls, references=COPY_REFERENCES)

    for state_count, length in [(4, 100_000), (16, 50_000)]:
        case = make_case(rng, "long", state_count, [round(length * options.scale)])
        title = "Semirings and gradients, over the time of the plain call"
        yield Benchmark(title, case.name, case, make_cost_calls, references=COST_REFERENCES)

    case = make_case(rng, "long", 64, [round(300 * options.scale)])
    title = "A user's pair semiring on each route"
    yield Benchmark(title, case.name, case, make_route_calls, references=ROUTE_REFERENCES)

    case = make_case(rng, "Entropy and k-best", 16, [50] * round(200 * options.scale))
    yield make_benchmark(case, ["entropy", "10-best", "1000-best"], ["torch-struct", "pynini"])

    case = make_case(rng, "long", 16, [round(20_000 * options.scale)])
    for name in CATALOGUE:
        yield Benchmark(
            f"Semirings on {case.name}", name, case, partial(make_catalogue_calls, name)
        )


if __name__ == "__main__":
    from .cli import main

    sys.exit(main(["--workload", "semirings", *sys.argv[1:]]))
