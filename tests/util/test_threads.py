import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm._util import threads
from semiring_hmm._util.threads import interruptibly, parallel_map, stop_if_abandoned

TIMEOUT = 60


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "_thread_limit", 2)


def test_results_are_in_order_and_nested_calls_work():
    results = parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(50))
    assert results == [sum(range(n)) for n in range(50)]


def test_workers_run_concurrently_in_the_callers_context():
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    with np.errstate(divide="raise"):
        results = parallel_map(lambda _: (barrier.wait(), np.geterr()["divide"]), range(2))
    assert sorted(results) == [(0, "raise"), (1, "raise")]


def test_error_cancels_the_other_threads():
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def fail_or_loop(_):
        if barrier.wait():
            raise KeyError("first")
        while True:
            stop_if_abandoned()

    with pytest.raises(KeyError, match="first"):
        parallel_map(fail_or_loop, range(2))
    assert parallel_map(abs, [-1, -2]) == [1, 2]


def test_interruptible_call_propagates_its_error():
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0)


def test_calls_are_serial_if_no_thread_can_start(monkeypatch):
    def fail(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_workers", [])
    monkeypatch.setattr(threading.Thread, "start", fail)
    assert interruptibly(lambda: parallel_map(abs, [-1, -2])) == [1, 2]


def test_calls_work_after_the_main_thread_has_finished():
    script = """
        import atexit, threading
        from semiring_hmm._util.threads import interruptibly, parallel_map, set_threads

        def report():
            barrier = threading.Barrier(2, timeout=30)
            print(sum(parallel_map(lambda _: barrier.wait(), range(2))), interruptibly(int))

        set_threads(2)
        atexit.register(report)
        threading.Thread(target=lambda: (threading.main_thread().join(), report())).start()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.stdout, result.stderr) == ("1 0\n1 0\n", "")


@pytest.mark.parametrize("count", [0, 1.5, True])
def test_invalid_thread_count_raises_value_error(count):
    with pytest.raises(ValueError, match="count must be"):
        sh.set_threads(count)
