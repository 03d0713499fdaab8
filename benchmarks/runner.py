"""Times a benchmark's operations in this library and its peers, in turns, and compares answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .environments import BASELINE, OURS
from .worker import WorkerError

DROP_FACTOR = 3
"""A peer is dropped once a trial on part of the input shows it to be this many times the best."""
RETIME_FACTOR = 1.5
"""Peers within this factor of the best after one trial get the further rounds."""
REGRESSION_FACTOR, REGRESSION_ROUNDS = 1.1, 5
"""A cell this much slower than the baseline gets up to this many more rounds, in case of noise."""
FULL_INPUT = 1
"""A worker's calls are keyed by the fraction of the input that they read."""


def are_close(operation, actual, expected):
    if np.size(expected) == 1:
        return math.isclose(actual.item(), expected.item(), rel_tol=1e-9)
    return bool(np.abs(np.ravel(actual) - np.ravel(expected)).max() < 1e-5)


@dataclass
class Benchmark:
    """One input, and the libraries that run on it. Each operation gives a `Cell`."""

    workload: str
    name: str
    case: object
    make_calls: Callable
    """This library's calls: a module-level function from `case` to a dict of `Call`."""
    operations: Sequence[str] | None = None
    """By default, all that `make_calls` gives."""
    peers: dict = field(default_factory=dict)
    answers_agree: Callable = are_close
    references: dict = field(default_factory=dict)
    """For an operation, those whose total time the report divides its time by."""
    repeat_count: int = 1
    """The number of calls in one timing."""


@dataclass
class Cell:
    workload: str
    case: str
    operation: str
    seconds: float = math.inf
    baseline_seconds: float | None = None
    reference_ratio: float | None = None
    peer_seconds: dict = field(default_factory=dict)
    """The best time of each peer whose answer agrees."""
    estimated_seconds: dict = field(default_factory=dict)
    """The times of dropped peers, extrapolated from part of the input."""
    failures: dict = field(default_factory=dict)
    """How each other peer failed."""
    is_disputed: bool = False
    """Whether the baseline, or a peer that is a reference, failed or gave another answer."""

    @property
    def fastest_peer(self):
        return min(self.peer_seconds, key=self.peer_seconds.get, default=None)

    @property
    def best_peer_seconds(self):
        return min(self.peer_seconds.values(), default=math.inf)

    @property
    def speedup(self):
        return self.best_peer_seconds / self.seconds if self.peer_seconds else None

    @property
    def baseline_ratio(self):
        return self.baseline_seconds and self.seconds / self.baseline_seconds

    @property
    def is_regression(self):
        return (self.baseline_ratio or 0) > REGRESSION_FACTOR


class Runner:
    """Runs one `Benchmark`."""

    def __init__(self, benchmark, environments):
        self._benchmark, self._operations = benchmark, {}
        self._workers = dict(environments.checkouts)
        for name, peer in benchmark.peers.items():
            if worker := environments.get_worker(peer):
                self._workers[name] = worker

    def run(self, round_count, selected_operations=None):
        """Return a cell for each operation, or for each of `selected_operations`."""
        benchmark, offered = self._benchmark, self._load(OURS)
        cells = {
            operation: self._check_answers(Cell(benchmark.workload, benchmark.name, operation))
            for operation in benchmark.operations or offered
            if operation in (selected_operations or offered)
        }
        for round_index in range(round_count + REGRESSION_ROUNDS):
            for cell in cells.values():
                if round_index < round_count or cell.is_regression:
                    self._time_round(cell)
        for operation, references in benchmark.references.items():
            if cells.keys() >= {operation, *references}:
                reference_seconds = sum(cells[name].seconds for name in references)
                cells[operation].reference_ratio = cells[operation].seconds / reference_seconds
        for worker in self._workers.values():
            worker.request("clear")
        return list(cells.values())

    def _load(self, name, fraction=FULL_INPUT):
        """Have library `name` build its model, once, and return the operations that it offers."""
        if (key := (name, fraction)) not in self._operations:
            benchmark, case = self._benchmark, self._benchmark.case
            make_calls = benchmark.peers.get(name, benchmark).make_calls
            case = case if fraction == FULL_INPUT else case.take_fraction(fraction)
            self._operations[key] = self._workers[name].request("load", key, make_calls, case)
        return self._operations[key]

    def _request(self, method, name, cell, fraction=FULL_INPUT, repeat_count=None):
        self._load(name, fraction)
        repeat_count = repeat_count or self._benchmark.repeat_count
        return self._workers[name].request(method, (name, fraction), cell.operation, repeat_count)

    def _check_answers(self, cell):
        self._request("warm_up", OURS, cell)
        expected = self._workers[OURS].request("read_result")
        for name in list(self._workers)[1:]:
            try:
                self._check_answer(name, cell, expected)
            except WorkerError as error:
                cell.failures[name] = f"raises {str(error).splitlines()[-1][:100]}"
            if name in cell.failures:
                cell.is_disputed |= name == BASELINE or self._benchmark.peers[name].is_reference
        return cell

    def _check_answer(self, name, cell, expected):
        if cell.operation not in self._load(name):
            return
        if name == BASELINE or self._benchmark.peers[name].compiles_each_shape:
            self._request("warm_up", name, cell)
        elif (estimate := self._estimate_if_slow(name, cell)) is not None:
            cell.estimated_seconds[name] = estimate
            return
        seconds = self._request("time_call", name, cell)
        actual = self._workers[name].request("read_result")
        if not self._benchmark.answers_agree(cell.operation, actual, expected):
            cell.failures[name] = "differs"
        if name == BASELINE:
            cell.baseline_seconds = math.inf  # only turns count, as for this checkout
        elif name not in cell.failures:
            cell.peer_seconds[name] = seconds

    def _estimate_if_slow(self, name, cell):
        """Return the peer's time if trials on growing parts of the input exceed the limit."""
        limit = DROP_FACTOR * cell.best_peer_seconds
        if limit == math.inf or not hasattr(self._benchmark.case, "take_fraction"):
            return None
        if self._benchmark.repeat_count > 1:
            seconds = min(self._request("time_call", name, cell, repeat_count=1) for _ in range(2))
            return seconds if seconds > limit else None
        previous_seconds = math.inf
        for fraction in (1 / 512, 1 / 64, 1 / 8):
            seconds = self._request("time_call", name, cell, fraction)
            # The difference of two trials excludes fixed costs; a small one is only noise.
            growth, previous_seconds = seconds - previous_seconds, seconds
            if growth > 0.005 and (estimate := seconds + growth * (1 / fraction - 1)) > limit:
                return estimate
        return None

    def _time_round(self, cell):
        cell.seconds = min(cell.seconds, self._request("time_turn", OURS, cell))
        if cell.baseline_seconds:
            seconds = self._request("time_turn", BASELINE, cell)
            cell.baseline_seconds = min(cell.baseline_seconds, seconds)
        for name, seconds in cell.peer_seconds.items():
            if seconds <= RETIME_FACTOR * cell.best_peer_seconds:
                cell.peer_seconds[name] = min(seconds, self._request("time_turn", name, cell))
