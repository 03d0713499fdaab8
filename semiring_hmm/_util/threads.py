"""A thread pool. Callers partition work by size alone, so no result depends on the thread count.

The workers are daemon threads. `concurrent.futures` rejects work once the main thread has
finished, which would break calls from a longer-lived thread or an `atexit` handler.
"""

import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from numbers import Integral
from queue import SimpleQueue
from typing import Any

from .cgroups import get_cpu_quota

COMPILE_LOCK = threading.RLock()
_MAX_WORKERS = 255
_thread_limit: int | None = None

type _Task = tuple[list[Callable[[], None]], threading.Lock, Context]
"""A list with the function to run (emptied to cancel), a lock held while it runs, its context."""

_tasks: SimpleQueue[_Task] = SimpleQueue()
_workers: list[threading.Thread] = []


class _ThreadState(threading.local):
    errors: list[BaseException] | None = None
    """The errors of the `parallel_map` call that this thread is working for. Any cancels it."""


_state = _ThreadState()


class _CancelledError(Exception):
    pass


def set_threads(count: int | None) -> None:
    """Limit the number of threads that one call uses.

    Args:
        count: A positive integer, or None to restore the default of `get_threads`.

    Raises:
        ValueError: `count` is not a positive integer or None.
    """
    global _thread_limit
    if count is not None and (
        isinstance(count, bool) or not isinstance(count, Integral) or count < 1
    ):
        raise ValueError(f"count must be a positive integer or None, not {count!r}")
    _thread_limit = None if count is None else int(count)


def get_threads() -> int:
    """Return the number of threads that one call may use.

    Returns:
        The value given to `set_threads`; else the environment variable `SEMIRING_HMM_THREADS`;
        else `os.process_cpu_count()`, capped by the cgroup's CPU quota rounded up.

    Raises:
        ValueError: `SEMIRING_HMM_THREADS` is not a positive integer.
    """
    if _thread_limit is not None:
        return _thread_limit
    setting = os.environ.get("SEMIRING_HMM_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"SEMIRING_HMM_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    return math.ceil(min(os.process_cpu_count() or 1, get_cpu_quota()))


def stop_if_abandoned() -> None:
    """Cancellation point: long loops call this, so that Ctrl-C or an error stops every thread."""
    if _state.errors:
        raise _CancelledError


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worthwhile: bool = True
) -> list[Result]:
    """Return `list(map(function, items))`, computed by this thread and any idle workers.

    The call is serial if `worthwhile` is false or if it is nested in another `parallel_map`.
    """
    item_count = len(items)
    is_serial = not worthwhile or item_count < 2 or _state.errors is not None
    if is_serial or (thread_count := min(get_threads(), item_count)) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * item_count
    errors: list[BaseException] = []
    indices = itertools.count()

    def process_items() -> None:
        try:
            _state.errors = errors
            while not errors and (index := next(indices)) < item_count:
                results[index] = function(items[index])
        except _CancelledError:
            pass
        except BaseException as error:
            errors.append(error)
        finally:
            _state.errors = None

    pending: list[Callable[[], None]] = [process_items]
    locks = [threading.Lock() for _ in range(_start_workers(thread_count - 1))]
    try:
        for lock in locks:
            _tasks.put((pending, lock, copy_context()))
        process_items()
        pending.clear()
        if not any(isinstance(error, KeyboardInterrupt) for error in errors):
            for lock in locks:
                # A worker that has not started holds no lock, so its wake-up is not waited for.
                with lock:
                    pass
    except BaseException as error:
        errors.append(error)
    if errors:
        try:
            raise next((e for e in errors if isinstance(e, KeyboardInterrupt)), errors[0])
        finally:
            # Each traceback refers to this list, and that cycle would keep the callers' buffers.
            errors[:] = [_CancelledError()]
    return results


def interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, run on another thread so that the main one can handle Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    if (thread := _start_thread(run)) is None:
        return function()
    thread.join()
    if errors:
        raise errors[0]
    return results[0]


def _start_workers(count: int) -> int:
    """Grow the pool to `count` workers if possible, and return how many of those exist."""
    while len(_workers) < min(count, _MAX_WORKERS) and (worker := _start_thread(_run_worker)):
        _workers.append(worker)
    return min(count, len(_workers))


def _start_thread(target: Callable[[], None]) -> threading.Thread | None:
    """Return the started thread, or None at interpreter shutdown or the process's thread limit."""
    thread = threading.Thread(
        target=target, name="semiring_hmm", daemon=True, context=copy_context()
    )
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def _run_worker() -> None:
    while True:
        _run_task(*_tasks.get())  # a separate frame, so that an idle worker retains no buffers


def _run_task(pending: list[Callable[[], None]], lock: threading.Lock, context: Context) -> None:
    with lock:
        for function in pending.copy():
            context.run(function)


def _reset_after_fork() -> None:
    global _tasks
    _tasks = SimpleQueue()
    _workers.clear()
    COMPILE_LOCK._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    # Later handlers run first. numba logs, so a fork must not hold logging's lock while it waits.
    import logging  # noqa: F401

    # A child must inherit neither dead workers nor a compiler that another thread was using.
    os.register_at_fork(
        before=COMPILE_LOCK.acquire,
        after_in_parent=COMPILE_LOCK.release,
        after_in_child=_reset_after_fork,
    )
