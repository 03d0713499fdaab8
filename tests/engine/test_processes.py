"""Threads, forks, Ctrl-C and the disk cache."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from engine_oracle import dense_model

import semiring_hmm as sh
from semiring_hmm.engine.schedules import bidirectional

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")
PRELUDE = """
import os, sys
import numpy as np
import semiring_hmm as sh
model = sh.HMM.from_arrays([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]])
large = model.trellis(np.arange(1_000_000) % 3 % 2)
"""


def command(script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]


def python(script, directory=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        command(script), env=environment, cwd=directory, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def answers(trellis):
    """Bytes, so that a comparison is bit for bit."""
    paths, posteriors = sh.viterbi(trellis), sh.posteriors(trellis)
    if isinstance(trellis, sh.Trellis):
        paths, posteriors = [paths], [posteriors]
    counts = sh.expected_counts(trellis)
    arrays = [sh.log_likelihood(trellis), counts.arcs, counts.statistics, *posteriors]
    return [np.asarray(array).tobytes() for array in [*arrays, *(path.indices for path in paths)]]


def large_inputs():
    rng = np.random.default_rng(0)
    model = dense_model(rng, 8)
    ragged = [rng.integers(4, size=length) for length in [*rng.integers(200, size=600), 50_000]]
    return [model.trellis(rng.integers(4, size=100_000)), model.batch(ragged)]


@pytest.fixture
def threads():
    yield sh.set_threads
    sh.set_threads(None)


def test_results_do_not_depend_on_the_number_of_threads(threads, compiled):
    for trellis in large_inputs():
        results = []
        for count in (1, 2, 7):
            threads(count)
            results.append(answers(trellis))
        assert results[0] == results[1] == results[2]


def test_results_do_not_depend_on_checkpoints(monkeypatch, compiled):
    trellis = large_inputs()[0]
    expected = answers(trellis)
    monkeypatch.setattr(bidirectional, "MAX_HELD_BYTES", 0)
    assert answers(trellis) == expected


def test_python_threads_can_share_a_fresh_model(compiled):
    expected = [answers(trellis) for trellis in large_inputs()]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answers, large_inputs() * 4)) == expected * 4


def test_the_environment_limits_threads(monkeypatch):
    monkeypatch.setenv("SEMIRING_HMM_THREADS", "3")
    assert sh.get_threads() == 3
    monkeypatch.setenv("SEMIRING_HMM_THREADS", "many")
    with pytest.raises(ValueError, match="SEMIRING_HMM_THREADS"):
        sh.get_threads()


def test_a_used_trellis_can_be_pickled(compiled):
    trellis = large_inputs()[0]
    expected = answers(trellis)
    assert answers(pickle.loads(pickle.dumps(trellis))) == expected


@pytest.mark.parametrize("algorithm", [sh.log_likelihood, sh.expected_counts, sh.viterbi])
def test_memory_does_not_grow_with_length(algorithm, monkeypatch, compiled, threads):
    monkeypatch.setattr(bidirectional, "MAX_HELD_BYTES", 1 << 20)
    threads(2)
    rng = np.random.default_rng(0)
    trellis = dense_model(rng, 8).trellis(rng.integers(4, size=4_000_000, dtype=np.uint8))
    algorithm(trellis)
    tracemalloc.start()
    try:
        algorithm(trellis)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 8 * len(trellis) / 4  # a quarter of one chart


@POSIX
def test_a_child_forked_while_threads_work_gets_the_same_answer():
    output = python(
        """
        import signal, threading
        expected, finished = sh.log_likelihood(large), threading.Event()
        def keep_busy():
            while not finished.is_set():
                sh.log_likelihood(large)
        threading.Thread(target=keep_busy).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(120)
                os._exit(int(sh.log_likelihood(large) != expected))
            print(os.waitpid(child, 0)[1], flush=True)
        finished.set()
        """,
        SEMIRING_HMM_THREADS=2,
    )
    assert output == ["0"] * 5


@POSIX
def test_sigint_interrupts_a_long_job_and_later_calls_work():
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        expected, n = sh.log_likelihood(large), 1024
        wide = sh.HMM.from_arrays(np.ones(n) / n, np.ones((n, n)) / n, np.ones((n, 1)))
        sh.log_likelihood(wide.trellis([0] * 20))
        endless = wide.trellis(np.zeros(100_000_000, np.uint8))
        try:
            threading.Timer(0.5, print, ["working"], {"flush": True}).start()
            sh.log_likelihood(endless)
        except KeyboardInterrupt:
            print(sh.log_likelihood(large) == expected)
    """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "working\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "True\n"
        finally:
            child.kill()


def test_small_job_imports_no_large_dependency():
    script = """
        sh.viterbi(model.trellis([0, 1, 1]))
        print(*{"numba", "llvmlite", "scipy", "sklearn", "torch", "matplotlib"} & set(sys.modules))
    """
    assert python(script) == []


@pytest.mark.slow
def test_disk_cache_avoids_compilation_and_recovers_from_corruption(tmp_path):
    script = "print(sh.log_likelihood(large), 'numba' in sys.modules)"
    value, compiled = python(script, SEMIRING_HMM_CACHE=tmp_path)
    assert compiled == "True"
    assert python(script, SEMIRING_HMM_CACHE=tmp_path) == [value, "False"]
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-100])
    assert python(script, SEMIRING_HMM_CACHE=tmp_path) == [value, "True"]


@pytest.mark.slow
def test_edited_helper_invalidates_the_disk_cache(tmp_path):
    script = """
        import helper
        operations = helper.plus, lambda a, b: a * b, lambda f: 1.0
        counting = sh.Semiring(0.0, 1.0, *operations, route="compiled")
        print(model.trellis([0, 1, 0]).total(counting))
    """
    for body, expected in [("a + b", "8.0"), ("max(a, b)", "1.0")]:
        source = f"def inner(a, b):\n    return {body}\ndef plus(a, b):\n    return inner(a, b)\n"
        (tmp_path / "helper.py").write_text(source)
        assert python(script, tmp_path, PYTHONDONTWRITEBYTECODE=1) == [expected]


@POSIX
@pytest.mark.slow
def test_read_only_install_without_a_cache_directory(tmp_path):
    install = tmp_path / "semiring_hmm"
    shutil.copytree(Path(sh.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "file").touch()  # not even root can make a directory inside a file
    contents = sorted(tmp_path.rglob("*"))
    for path in contents:
        path.chmod(0o555)
    try:
        location, likelihood = python(
            "print(sh.__file__, sh.log_likelihood(large))",
            tmp_path,
            SEMIRING_HMM_CACHE=tmp_path / "file" / "cache",
            PYTHONDONTWRITEBYTECODE=1,
        )
    finally:
        for path in contents:
            path.chmod(0o755)
    assert Path(location).resolve().parent == install.resolve()
    assert [likelihood] == python("print(sh.log_likelihood(large))")
    assert sorted(tmp_path.rglob("*")) == contents


def test_unaligned_input_is_read_like_any_other():
    values = np.array([0.5, -1.0, 2.0])
    unaligned = np.frombuffer(b"\0" + values.tobytes(), offset=1)
    model = sh.HMM.from_arrays([1], [[1]], sh.Gaussian([0], [1]))
    assert sh.log_likelihood(model.trellis(unaligned)) == sh.log_likelihood(model.trellis(values))


@POSIX
def test_fork_waits_for_a_compiler_that_logs():
    output = python(
        """
        import logging, signal, threading, time
        from semiring_hmm._util.threads import COMPILE_LOCK
        signal.alarm(20)
        is_compiling = threading.Event()
        def compile_kernel():
            with COMPILE_LOCK:
                is_compiling.set()
                time.sleep(0.3)
                logging.getLogger("compiler")
        threading.Thread(target=compile_kernel).start()
        is_compiling.wait()
        if (child := os.fork()) == 0:
            os._exit(0)
        print(os.waitpid(child, 0)[1])
        """
    )
    assert output == ["0"]
