"""Structured transitions, beside a NumPy loop and the dense matrix.

Run it with `python -m benchmarks.structures`.
"""

import argparse
import timeit
import tracemalloc
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import semiring_hmm as sh
from semiring_hmm.backends.pool import release_idle_buffers

type Calls = Mapping[str, Callable[[], float]]
"""Ways to compute one number. The first is the baseline."""

MUTATION_RATE = 0.01


def run_numpy_forward(emissions: NDArray[np.float64], rates: NDArray[np.float64]) -> float:
    """Return the Li-Stephens log-likelihood, given emission probabilities (sites, haplotypes)."""
    column, log_likelihood = 0.0 * emissions[0], 0.0
    for row, rate in zip(emissions, [1.0, *rates.tolist()], strict=True):
        column = row * ((1 - rate) * column + rate / len(row))
        log_likelihood += np.log(total := column.sum())
        column /= total
    return log_likelihood


def make_li_stephens_calls(
    rng: np.random.Generator, haplotype_count: int, site_count: int
) -> Calls:
    """Each call of the library starts from the scores and the rates."""
    is_match = rng.random((site_count, haplotype_count)) < 0.7
    emissions = np.where(is_match, 1 - MUTATION_RATE, MUTATION_RATE)
    scores, rates = np.log(emissions), rng.uniform(0.001, 0.05, site_count - 1)
    start = np.full(haplotype_count, 1 / haplotype_count)
    graph = sh.Graph.from_arrays(start, sh.LowRank(0.99, 0.01, 1 / haplotype_count))

    def run_low_rank() -> float:
        structure = sh.LowRank(1 - rates, rates, 1 / haplotype_count)
        return sh.log_likelihood(sh.Trellis(graph, scores, copy=False).with_transitions(structure))

    return {"NumPy loop": lambda: run_numpy_forward(emissions, rates), "LowRank": run_low_rank}


def make_kronecker_calls(
    rng: np.random.Generator, sizes: list[int], sequence_count: int, length: int
) -> Calls:
    structure = sh.Kronecker([rng.dirichlet(np.ones(size), size) for size in sizes])
    count = int(np.prod(sizes))
    model = sh.HMM.from_arrays(np.full(count, 1 / count), structure, rng.dirichlet([1] * 8, count))
    dense, sequences = model.to_dense(), list(rng.integers(8, size=(sequence_count, length)))
    return {
        "dense matrix": lambda: float(sh.log_likelihood(dense.batch(sequences)).sum()),
        "Kronecker": lambda: float(sh.log_likelihood(model.batch(sequences)).sum()),
    }


def measure_calls(case: str, calls: Calls) -> list[list[object]]:
    """Return a row for each call: its best time, its peak allocation, and its speed-up."""
    rows: list[list[object]] = []
    results, times = [], []
    for name, call in calls.items():
        results.append(call())  # compiles the kernels
        times.append(min(timeit.repeat(call, number=1, repeat=5)))
        release_idle_buffers()  # so that the buffers of earlier calls count too
        tracemalloc.start()
        call()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([case, name, 1e3 * times[-1], peak_bytes / 1e6, times[0] / times[-1]])
    np.testing.assert_allclose(results, results[0], rtol=1e-10)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    cases = {
        "Li-Stephens, 1,000 haplotypes x 2,000 sites": make_li_stephens_calls(rng, 1000, 2000),
        "3 chains of 10 states, 1 x 1,000 symbols": make_kronecker_calls(rng, [10] * 3, 1, 1000),
        "3 chains of 10 states, 32 x 50 symbols": make_kronecker_calls(rng, [10] * 3, 32, 50),
    }
    rows = [row for case, calls in cases.items() for row in measure_calls(case, calls)]
    headers = "Likelihood of", "By", "ms", "Peak MB", "Speed-up"
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
