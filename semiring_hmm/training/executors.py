"""Tasks on a `concurrent.futures` executor or a dask client."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Protocol, cast

from .data import Dataset

_PART_COUNT = 16
"""Fixed, so that the order of the sums does not depend on the number of workers."""


class DaskClient(Protocol):
    """The part of `distributed.Client` that training uses."""

    def get_executor(self, *, pure: bool) -> Executor: ...


def resolve_executor(executor: Executor | DaskClient | None) -> Executor | None:
    """Return `executor` with the interface of `concurrent.futures`, or raise `ValueError`."""
    if executor is None or isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        # Pure tasks with equal arguments share one future, which cancelling either would cancel.
        return executor.get_executor(pure=False)
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ValueError(
            f"executor is {executor!r}; expected a concurrent.futures.Executor or a dask Client"
        )
    return cast(Executor, executor)


def split_for_executor(shards: Sequence[object]) -> Sequence[object]:
    """Return `shards`, split into parts if it is a single `Dataset`."""
    first = shards[0]
    return first.split(_PART_COUNT) if len(shards) == 1 and isinstance(first, Dataset) else shards


def map_tasks[*Arguments, Result](
    function: Callable[[*Arguments], Result],
    tasks: Iterable[tuple[*Arguments]],
    executor: Executor | None,
) -> Iterator[Result]:
    """Yield `function(*task)` for each task, in order. An exception cancels the pending tasks."""
    if executor is None:
        yield from (function(*task) for task in tasks)
        return
    futures = [executor.submit(function, *task) for task in tasks]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()
