"""Measurements with no peer. Each function in `TABLES` yields the rows of one table."""

import compileall
import multiprocessing
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import semiring_hmm as sh

from .inference import build_model
from .worker import Call
from .workloads import LONG_LENGTHS, SYMBOL_COUNT, make_case

TUTORIAL = """
import semiring_hmm as sh
model = sh.HMM(
    {sh.START: {1: 1}, 1: {1: 1/8, 2: 3/4, sh.END: 1/8}, 2: {1: 1/2, 2: 1/4, sh.END: 1/4}},
    {1: {"X": 7/8, "Y": 1/8}, 2: {"X": 1/16, "Y": 15/16}},
)
"""


def time_best(call, trial_count=3):
    return min(timeit.repeat(call, "gc.enable()", repeat=trial_count, number=1))


def time_in_turns(*calls, round_count=20):
    """Return each call's best time. They take turns, so that other load favours none."""
    return np.min([[time_best(call, 1) for call in calls] for _ in range(round_count)], axis=0)


def measure_building(rng, scale):
    """Time from arrays to a model, and on to its first answer, which lays out the arcs."""
    case, state_count = make_case(rng, "long", 1000, [20]), 100_000
    jumps = np.cumsum(rng.integers(1, 1000, (state_count, 5)), axis=1)
    targets = (np.arange(state_count)[:, None] + jumps) % state_count
    arcs = np.full(targets.size, 0.2), targets.ravel(), np.arange(0, targets.size + 1, 5)
    sparse = scipy.sparse.csr_array(arcs, (state_count, state_count))
    emissions = rng.dirichlet(np.ones(SYMBOL_COUNT), state_count)
    for name, arrays in [
        ("1,000 states, dense", (case.start, case.transitions, case.emissions)),
        ("100,000 states, 5 arcs each", (np.full(state_count, 1 / state_count), sparse, emissions)),
    ]:
        build = partial(sh.HMM.from_arrays, *arrays)
        seconds = time_best(lambda build=build: sh.log_likelihood(build().trellis(case.data)))
        yield {"Model": name, "Build (s)": time_best(build), "With a first likelihood (s)": seconds}


def measure_cold_start(rng, scale):
    """Wall time of a new process, the interpreter's own start included."""
    package_directory = Path(sh.__file__).parent
    compileall.compile_dir(package_directory, quiet=1)  # as pip does
    programs = {"Import, and Viterbi on 4 symbols": 'sh.viterbi(model.trellis("XXXX"))'} | {
        f"Import, and {name} on 900,000 symbols": f'sh.{name}(model.trellis("XXY" * 300_000))'
        for name in ("log_likelihood", "viterbi", "expected_counts")
    }
    for name, program in programs.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            run = partial(
                subprocess.run,
                [sys.executable, "-c", TUTORIAL + program],
                cwd=package_directory.parent,
                env=os.environ | {"SEMIRING_HMM_CACHE": cache_directory},
                check=True,
            )
            times = {"Empty cache (s)": time_best(run, 1), "Filled cache (s)": time_best(run, 2)}
        yield {"New process": name, **times}


def measure_scaling(rng, scale):
    """Time, and peak memory beyond the input and the result, as one size grows tenfold."""
    names = ["log_likelihood", "viterbi", "expected_counts"]
    series = [
        *(("length", name, [(8, 1, n) for n in (10**6, 10**7, 10**8)]) for name in names),
        ("length", "posteriors", [(8, 1, n) for n in (10**5, 10**6)]),
        *(("states", name, [(n, 1, 5000) for n in (50, 500)]) for name in names),
        *(("batch", name, [(16, n, 50) for n in (2000, 20_000)]) for name in names),
        ("k", "k_best", [(16, 1, 2000, k) for k in (100, 1000)]),
    ]
    for axis, name, shapes in series:
        first_seconds = None
        for state_count, sequence_count, length, *k in shapes:
            shape = sequence_count, max(int(length * scale), 10)
            # In a new process, no buffer that an earlier call allocated is there to be reused.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                future = executor.submit(_measure_call, rng, name, state_count, shape, k)
                seconds, extra_bytes = future.result()
            first_seconds = first_seconds or seconds
            size = f"{state_count} states, {shape[0]:,} x {shape[1]:,}"
            yield {
                "Grows": axis,
                "Call": name,
                "Size": f"{size}, k = {k[0]}" if k else size,
                "Time (s)": seconds,
                "Times the smallest": seconds / first_seconds,
                "Extra memory (MB)": extra_bytes / 1e6,
            }


def _measure_call(rng, name, state_count, shape, arguments):
    model = build_model(make_case(rng, "long", state_count, [1]))
    data = rng.integers(SYMBOL_COUNT, size=shape, dtype=np.uint8)
    unroll = partial(model.trellis, data[0]) if len(data) == 1 else partial(model.batch, data)

    def run():
        return getattr(sh, name)(unroll(), *arguments)

    tracemalloc.start()  # it sees NumPy's buffers, and kernels allocate nothing themselves
    run()  # imports and compiles
    tracemalloc.reset_peak()
    result = run()
    bytes_with_result, peak_bytes = tracemalloc.get_traced_memory()
    del result
    # Buffers that the library retains for its next call count as extra memory.
    traces = tracemalloc.take_snapshot().traces
    retained_bytes = sum(t.size for t in traces if t.domain == np.lib.tracemalloc_domain)
    tracemalloc.stop()
    seconds = time_best(run, 1)
    # A small job is compiled only after many calls.
    seconds = min(seconds, time_best(run, int(np.clip(1 / seconds, 1, 200))))
    return seconds, peak_bytes - bytes_with_result + retained_bytes


def measure_limits(rng, scale):
    """Arcs a nanosecond on one core, beside what BLAS gets from that core.

    An arc is one multiply-add and one weight read, so Forward can pass neither the rate of a large
    matrix product nor, reading each weight once a symbol, that of a dot product over as many bytes.
    """
    matrix, thread_count = rng.random((1000, 1000)), sh.get_threads()
    for state_count in (16, 64, 256, 1000):
        length = max(int(3 * LONG_LENGTHS[state_count] * scale), 20)
        case = make_case(rng, "long", state_count, [length])
        trellis, giga_arcs = build_model(case).trellis(case.data), length * state_count**2 / 1e9
        vector_size = max(state_count, 256) ** 2 // 2
        vectors = rng.random((2, 1, vector_size))
        vectors = np.broadcast_to(vectors, (2, 10**8 // vector_size, vector_size))
        calls = [partial(function, trellis) for function in (sh.log_likelihood, sh.viterbi)]
        parallel_rate = giga_arcs / time_best(calls[0], 20)
        sh.set_threads(1)
        with threadpool_limits(1):
            calls += partial(np.matmul, matrix, matrix), partial(np.vecdot, *vectors)
            rates = np.array([giga_arcs, giga_arcs, 1, vectors.size / 1e9]) / time_in_turns(*calls)
        sh.set_threads(None)
        forward_rate, viterbi_rate, arithmetic_rate, read_rate = rates
        # Weights that fit the first-level cache are read faster than BLAS can be called.
        read_rate = read_rate if state_count >= 256 else None
        yield {
            "States": state_count,
            "Forward": forward_rate,
            "Viterbi": viterbi_rate,
            "Multiply-add limit": arithmetic_rate,
            "Read limit": read_rate,
            "Forward / lower limit": forward_rate / min(arithmetic_rate, read_rate or np.inf),
            f"Forward, {thread_count} threads": parallel_rate,
        }


TABLES = {
    "build": measure_building,
    "cold-start": measure_cold_start,
    "scaling": measure_scaling,
    "limits": measure_limits,
}


def make_row_call(case):
    name, seed, scale = case
    return {"row": Call(partial(next, TABLES[name](np.random.default_rng(seed), scale), None))}


def generate_rows(name, options, environments):
    """Yield the rows of table `name`. This checkout and the baseline measure each one in turn."""
    workers = environments.checkouts
    for worker in workers.values():
        worker.request("load", name, make_row_call, (name, options.seed, options.scale))
    while True:
        for checkout, worker in workers.items():
            worker.request("time_call", name, "row")
            if (row := worker.request("read_result").item()) is None:
                return
            yield {"Checkout": checkout, **row} if len(workers) > 1 else row
