"""A process that runs and times one library's calls, in that library's own environment.

Requests and replies are pickles on the process's standard input and output. This module, and those
that hold peers' calls, must run on Python 3.10 with NumPy and the peer alone.
"""

import os
import pickle
import platform
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
BLAS_OVERRIDES = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
"""These would slow the peers' BLAS."""
TURN_SECONDS = 0.1
WARM_UP_SECONDS, MAX_WARM_UP_CALLS = 0.2, 200


class Call(NamedTuple):
    run: Callable
    read: Callable = np.asarray
    """Converts the result of `run` to the form that all libraries share. It is not timed."""


class WorkerError(Exception):
    """A request raised an exception. The message is its traceback."""


class Worker:
    """A proxy for a `Server` in a new process, which imports `semiring_hmm` from `checkout`."""

    def __init__(self, interpreter=sys.executable, checkout=ROOT):
        self._process = subprocess.Popen(
            [interpreter, "-c", f"from {__name__} import serve; serve()", checkout],
            cwd=ROOT,
            env={name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def request(self, method, *arguments):
        """Call `method` of the `Server`, and return its result."""
        try:
            # Pickled twice, so that a failed import in the worker leaves the stream intact.
            pickle.dump(pickle.dumps((method, arguments), 5), self._process.stdin, 5)
            self._process.stdin.flush()
            error, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"{self._process.args[0]} exited with status {self._process.wait()}")
        if error:
            raise WorkerError(error)
        return result

    def close(self):
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=10)  # the end of its input stops it
        self._process.kill()


class Server:
    """The methods that a `Worker` can request. A key names the calls for one input."""

    def __init__(self):
        self._calls, self._last_call, self._last_result = {}, None, None

    def get_versions(self, distributions):
        versions = {"Python": platform.python_version()}
        for name in distributions:
            with suppress(PackageNotFoundError):
                versions[name] = version(name)
        return versions

    def load(self, key, make_calls, case):
        """Store `make_calls(case)`, a dict from operation to `Call`, and return the operations."""
        self._calls[key] = make_calls(case)
        return list(self._calls[key])

    def clear(self):
        self.__init__()

    def time_call(self, key, operation, repeat_count=1):
        """Return the mean seconds of `repeat_count` calls."""
        self._last_call, self._last_result = self._calls[key][operation], None
        run, start = self._last_call.run, time.perf_counter()
        for _ in range(repeat_count):
            result = run()
        seconds = time.perf_counter() - start
        self._last_result = result
        return seconds / repeat_count

    def read_result(self):
        return np.asarray(self._last_call.read(self._last_result))

    def warm_up(self, *call):
        """Repeat a call, since this library compiles a small job only after many calls."""
        times = [self.time_call(*call), self.time_call(*call)]
        while (
            len(times) < MAX_WARM_UP_CALLS and len(times) * min(times) * call[-1] < WARM_UP_SECONDS
        ):
            times.append(self.time_call(*call))

    def time_turn(self, *call):
        """Return the best time in a turn. The previous library's idle threads spin at its start."""
        deadline, best = time.perf_counter() + TURN_SECONDS, self.time_call(*call)
        while time.perf_counter() < deadline:
            best = min(best, self.time_call(*call))
        return best


def serve():
    sys.path.insert(0, sys.argv[1])
    warnings.simplefilter("ignore")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's own output must not reach the reply stream
    server = Server()
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                method, arguments = pickle.loads(request)
                reply = None, getattr(server, method)(*arguments)
            except Exception:
                reply = traceback.format_exc(), None
            pickle.dump(reply, replies, 5)
            replies.flush()
