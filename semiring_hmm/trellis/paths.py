"""Paths out of a trellis: the best, the ranked, the sampled, and those that are named."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import EMPTY_INT32, Int32Array, Int64Array, IntArray, to_int_array, to_offsets
from .._util.memory import require_memory
from .._util.validation import Seed, make_rng, validate_float, validate_int
from ..engine import Beam, PackedPaths, Plan, Problem, SparseScores
from ..errors import NoPathError
from ..semiring import Label, Semiring
from ..semirings import MAX_PLUS, PROBABILITY
from .devices import DeviceList
from .options import TrellisOptions
from .path import Path, PathSet, UnroutedPathSet, get_emitting_indices
from .scoring import center_scores, score_paths

Paths = TypeVar("Paths", Path, list[Path])
"""What a decoder gives: a path for a trellis, and a list of them for a batch."""
type States = Path | Iterable[Label]

_MAX_UNCOUNTED_K = 100_000


class TrellisPaths[Paths: (Path, list[Path])](TrellisOptions):
    """The methods of a trellis or batch that return paths."""

    def best_path(self, semiring: Semiring[Any] = MAX_PLUS, beam: Beam | None = None) -> Paths:
        """Return a path whose value is the total.

        Args:
            semiring: A selective semiring.
            beam: Prunes the search, which may then miss the best path.

        Returns:
            The path. Its `value` is in `semiring`.

        Raises:
            NoPathError: There is no path, or none survives the beam.
            ValueError: `semiring` is not selective.
        """

        def work(plan: Plan[Any]) -> list[Path]:
            return self._unpack(require_selective(plan).find_best_paths(beam), plan)

        return cast(Paths, self.each(self.run(semiring, work, "states")))

    def ranked_paths(
        self,
        k: int,
        semiring: Semiring[Any] = MAX_PLUS,
        margin: float | None = None,
        fails_above_k: bool = False,
    ) -> list[list[Path]]:
        """Return up to `k` paths of each sequence, best first. See `sh.k_best`.

        Args:
            k: The most paths for one sequence.
            semiring: A selective semiring.
            margin: Return only the paths less than this many nats below the best.
            fails_above_k: Raise if more than `k` paths are within `margin`.

        Returns:
            A list for each sequence, also for a trellis.

        Raises:
            NoPathError: A sequence has no path.
            TooLargeError: The paths cannot fit in memory, or `fails_above_k` applies.
        """
        if (k := validate_int("k", k, 1)) > _MAX_UNCOUNTED_K and margin is None:
            k = min(k, self._count_paths())

        def work(plan: Plan[Any]) -> list[list[Path]]:
            result: PackedPaths[Any] = require_selective(plan).find_ranked_paths(
                k, margin, fails_above_k
            )
            paths, counts = self._unpack(result, plan), cast(Int64Array, result.counts)
            offsets: list[int] = to_offsets(counts).tolist()
            return [paths[start:stop] for start, stop in pairwise(offsets)]

        return self.run(semiring, work, "ranking")

    def _count_paths(self) -> int:
        """Return an upper bound on any sequence's paths, so that a huge k needs no more memory."""
        if self.problem.topology.has_cycles:
            return 2**62
        cell_count = int(self.lengths.max(initial=0)) * self.problem.topology.emitting_count
        require_memory(16 * cell_count, "the chart")  # the search needs it, so fail before a sweep
        counted = self.with_scores(
            lambda rows: np.where(self.scores_at(rows) > -np.inf, 0.0, -np.inf), "support"
        )
        logs = Plan(counted.problem, PROBABILITY).compute_totals().get_logs()
        return int(1.001 * np.exp(min(logs.max(initial=0), 42))) + 1

    @overload
    def sampled_paths(
        self: TrellisPaths[Path], n: int, seed: Seed = None, temperature: float = 1.0
    ) -> list[Path]: ...
    @overload
    def sampled_paths(
        self: TrellisPaths[list[Path]], n: int, seed: Seed = None, temperature: float = 1.0
    ) -> list[list[Path]]: ...
    def sampled_paths(self, n: int, seed: Seed = None, temperature: float = 1.0) -> object:
        """Draw paths from the posterior.

        Args:
            n: The number of paths for each sequence.
            seed: Makes the draw repeatable.
            temperature: Probabilities are raised to the power `1 / temperature`.

        Returns:
            A list of paths, or for a batch a list of those.

        Raises:
            NoPathError: A sequence has no path.
            TooLargeError: The expected paths cannot fit in memory.
        """
        n = validate_int("n", n)
        power = 1 / validate_float("temperature", temperature, positive=True)
        source, rng = self, make_rng(seed)
        if power != 1:
            source = self.with_scores(
                lambda rows: power * center_scores(self.scores_at(rows)), power
            )
        count = self.problem.sequence_count

        def work(plan: Plan[float]) -> PackedPaths[None]:
            if self.problem.topology.has_cycles:
                visits = n * float(plan.compute_counts(summarize=lambda *_: 0).arcs.sum())
                require_memory(16 * visits, f"paths with {visits:.3g} expected visits to states")
            return plan.sample_paths(n, rng)

        paths = self._unpack(source.run(PROBABILITY, work))
        return self.each([paths[index::count] for index in range(count)])

    def path(self, states: States | Iterable[States]) -> Paths:
        """Return the path through some emitting states, by its best silent route.

        Args:
            states: A state for each position, or a `Path`. A batch takes a list of them.

        Returns:
            The path. If it is impossible, its `log_prob` is minus infinity.

        Raises:
            ValueError: A state does not emit, or the length differs from the sequence's.
        """
        return self.path_from_indices(self.indices_of(states))

    def indices_of(self, states: States | Iterable[States]) -> Int32Array:
        """Return what `path` takes as one array of indices into `emitting_states`."""
        rows = list(cast(Iterable[States], states)) if self.is_batch else [states]
        indices, lengths = get_emitting_indices(self.graph, rows)
        if self.is_batch and not np.array_equal(lengths, self.lengths):
            self._require_lengths(lengths, "states")
        return indices

    def path_from_indices(self, indices: ArrayLike | Sequence[ArrayLike]) -> Paths:
        """Return the path through some emitting states, as `path` does.

        Args:
            indices: Shape (positions,), into `emitting_states`. A batch's are stacked, or a list.

        Returns:
            A path, or for a batch a list of them.

        Raises:
            ValueError: An index is out of range, or the length differs from the sequence's.
        """
        problem, count = self.problem, len(self.graph.emitting_states)
        if self.is_batch and isinstance(indices, list | tuple):
            rows: list[IntArray] = [to_int_array(row, "indices") for row in indices]
            self._require_lengths(list(map(len, rows)), "indices")
            indices = np.concatenate([EMPTY_INT32, *rows])
        array = to_int_array(indices, "indices")
        if len(array) != len(problem.scores):
            raise ValueError(
                f"the path has length {len(array)}; expected {len(problem.scores)}, the number of "
                "symbols"
            )
        if len(array) and not 0 <= array.min() <= array.max() < count:
            position = int(np.argmax((array < 0) | (array >= count)))
            state = dict(enumerate(self.graph.names)).get(int(array[position]), array[position])
            raise ValueError(f"{state!r}, at position {position}, is not an emitting state")
        copied = array.astype(np.int32)
        has_routes = self.graph.silent_states and self.graph.factorization is None
        if not has_routes and problem.topology.base_state_indices is None:
            paths = self._unpack(PackedPaths(copied, self.lengths))
        else:
            find_routes = partial(self._find_routes, copied)
            paths = UnroutedPathSet(
                self.graph, copied, self.lengths, find_routes, problem
            ).list_paths()
        return cast(Paths, self.each(paths))

    def _find_routes(self, indices: Int32Array) -> list[Path]:
        """Return each sequence's best path through these emitting states."""
        problem, count = self.problem.to_host(), len(self.graph.emitting_states)
        only = SparseScores(
            np.arange(len(indices) + 1), indices, problem.scores.get_along(indices, count)
        )
        pinned = replace(problem, scores=only.bind_labels(np.arange(count, dtype=np.int32), count))
        try:
            result = self._copy_as(type(self), pinned).best_path()
        except NoPathError:
            if not self.is_batch:
                return PathSet(
                    self.graph, indices, self.lengths, lambda: np.array([-np.inf])
                ).list_paths()
            pairs = zip(self.sequences, self.split(indices), strict=True)
            return [sequence.path_from_indices(row) for sequence, row in pairs]
        return [result] if isinstance(result, Path) else result

    def _unpack(self, packed: PackedPaths[Any], plan: Plan[Any] | None = None) -> list[Path]:
        if self.problem.backend.is_device and self.is_batch:
            bases = self.problem.topology.base_state_indices
            from_host = self.problem.backend.from_host
            stacked = (
                from_host(packed.states)
                if bases is None
                else from_host(bases)[from_host(packed.states)]
            )
            get_paths = cache(partial(self._make_path_set, packed, plan))
            return DeviceList(stacked, len(packed.lengths), lambda index: Path(get_paths(), index))  # type: ignore[return-value]
        return self._make_path_set(packed, plan).list_paths()

    def _make_path_set(self, packed: PackedPaths[Any], plan: Plan[Any] | None) -> PathSet:
        problem: Problem = self.problem
        states, values = problem.backend.to_host(packed.states), packed.values
        bases = problem.topology.base_state_indices
        states = states if bases is None else bases[states]
        if plan is not None and values is not None and plan.adds_log_probs:
            get_log_probs = lambda: values.get_buffer()[0]  # noqa: E731
        else:
            get_log_probs = partial(
                score_paths, self.graph, problem, states, packed.lengths, packed.counts
            )
        return PathSet(self.graph, states, packed.lengths, get_log_probs, problem, packed)


def require_selective[V](plan: Plan[V]) -> Plan[V]:
    """Return `plan`, or raise `ValueError` if its semiring is not selective."""
    if not plan.is_selective:
        raise ValueError(
            f"a traceback needs selective=True, which {plan.semiring!r} does not declare"
        )
    return plan
