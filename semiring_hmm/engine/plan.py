"""``Plan``: a problem prepared for one semiring, and every result that the engine can compute."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._util.arrays import Float64Array, Int64Array
from ..compiler.symbols import TraceError
from ..compiler.values import FLOAT, OBJECT, ValueBuffer, ValueType, ValueTypeError
from ..errors import CompileError, DeviceError, SlowRouteWarning
from ..semiring import Semiring
from . import active_set, gradients, marginals, path_lists, paths
from .algebras.analysis import ValueAnalysis, get_analysis
from .algebras.derivatives import find_constant_slopes
from .algebras.factors import PROB, PositionRead
from .algebras.selection import choose_algebra
from .binding import Binding
from .gradients import ArcRows, Gradient, GradientCollector, Summarizer
from .lifting import sample_factors
from .paths import PackedPaths
from .problem import Problem, Weights
from .results import BatchTotals, ZeroTotalError
from .schedules import build_schedules, run_tasks
from .scores import Scores
from .streams import ChartPart, StreamState, compute_window_logs

SLOW_JOB_OPS = 3_000_000
"""Uncompiled operations (a second or so) that cause a warning."""
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1] / "_")[:-1]


class Capabilities(NamedTuple):
    """What a semiring declares, or tracing has proved, on one problem.

    Attributes:
        value_type: That of its results.
        reason, lift_reason: Why the recursion, or ``lift``, runs in Python; None if it compiles.
        is_rescalable: Its own values can be multiplied by a float.
    """

    value_type: ValueType
    reason: str | None
    lift_reason: str | None
    is_rescalable: bool


class Plan[V]:
    """Lifted tables, layouts and kernels, which are reused from one call to the next.

    A method raises ``ZeroTotalError`` if it needs a path and a sequence has none.
    """

    def __init__(self, problem: Problem, semiring: Semiring[V]) -> None:
        self.semiring, self._analysis = semiring, get_analysis(semiring)
        self._bind(problem, self._analyze_values(problem))

    @property
    def problem(self) -> Problem:
        return self._binding.problem

    def _analyze_values(self, problem: Problem) -> ValueAnalysis:
        analysis = self._analysis
        uses_fractions = (
            problem.is_exact and self.semiring.scaling is None and analysis.reads_field(PROB)
        )
        if analysis.lifts and not uses_fractions and not analysis.needs_samples:
            return analysis.traced_values
        factors = list(sample_factors(problem, problem.is_exact))
        values = (
            analysis.traced_values
            if analysis.lifts and not uses_fractions
            else analysis.sample_values(factors)
        )
        for factor in factors[:1] + factors[-1:]:
            analysis.check_scaling(values.value_type, factor)
        return values

    def _bind(self, problem: Problem, values: ValueAnalysis) -> None:
        self._values, choice = values, choose_algebra(self._analysis, values)
        self._binding = binding = Binding(problem, self._analysis, choice, choice.algebra)
        if choice.reason and (self.semiring.route == "compiled" or not problem.backend.interprets):
            raise CompileError(f"{self.semiring!r} cannot be compiled: {choice.reason}")
        if binding.lift_backend.compiles:
            return
        length, weights = len(problem.scores), problem.weights
        if choice.reason and length * len(problem.topology.sources) > SLOW_JOB_OPS:
            self._warn("recursion", choice.reason)
        elif (
            not choice.reason
            and not binding.lifts_by_symbol
            and 3 * length * (weights.emitting_count + binding.weights_vary * len(weights.sources))
            > SLOW_JOB_OPS
        ):
            self._warn("lift", self.capabilities.lift_reason)

    def _warn(self, part: str, reason: str | None) -> None:
        warned = self.semiring.__dict__.setdefault("_warned", set())
        if part not in warned and self.semiring.route != "uncompiled":
            warned.add(part)
            message = f"the {part} of {self.semiring!r} runs uncompiled on a large job: {reason}"
            warnings.warn(message, SlowRouteWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))

    def _run[T](self, work: Callable[[Binding], T]) -> T:
        """``work``, restarted if a ``lift`` that could not be traced reveals more about itself."""
        while True:
            try:
                with self.problem.backend.activate():
                    return work(self._binding)
            except TraceError as error:
                raise CompileError(f"{self.semiring!r} cannot run on a card: {error}") from None
            except PositionRead:
                self._analysis.is_positional = True, True
                self._bind(self.problem, self._values)
            except ValueTypeError as error:
                if self._values.value_type == OBJECT or self._binding.lift_backend.compiles:
                    raise
                self._bind(self.problem, ValueAnalysis(OBJECT, str(error)))

    @property
    def capabilities(self) -> Capabilities:
        binding, choice = self._binding, self._binding.choice
        lift_reason = (
            choice.reason
            or self._analysis.lift_reason
            or ("the factors are Fractions" if binding.uses_fractions else None)
        )
        return Capabilities(
            choice.algebra.result_type, choice.reason, lift_reason, choice.is_rescalable
        )

    @property
    def is_selective(self) -> bool:
        return self._binding.algebra.selective

    @property
    def adds_log_probs(self) -> bool:
        """Whether the semiring is max-plus on log-probabilities."""
        return self._binding.choice.adds_log_probs

    @property
    def sums_probabilities(self) -> bool:
        """Whether the logarithm of a value's magnitude is that of a sum of probabilities."""
        choice, analysis = self._binding.choice, self._analysis
        is_plain = analysis.lifts_prob if choice.is_rescalable else analysis.lifts_log_prob
        return is_plain and choice.temperature == 1

    @property
    def is_traced(self) -> bool:
        """Whether every function that the problem needs is known as a program."""
        choice = self._binding.choice
        return choice.is_cacheable and (
            choice.closes_purely or not self.problem.topology.has_cycles
        )

    def get_captured(self, value: object) -> object:
        """The item of ``Gradient.data`` that stands for a float or array in the semiring."""
        return self._analysis.guards.snapshot(value) if isinstance(value, np.ndarray) else value

    def get_float_type(self) -> ValueType:
        """The type of the semiring's values. Raises ``ValueError`` unless they hold floats."""
        if "float" not in (own_type := self._binding.choice.own_type).leaf_kinds:
            reason = self._values.reason or "its values hold no float"
            raise ValueError(f"{self.semiring!r} has no gradient: {reason}")
        return own_type

    def get_planes(self, totals: BatchTotals[V]) -> Float64Array:
        """The numbers of some totals, as (planes, sequences)."""
        buffer = totals.get_buffer()
        return (
            buffer if totals.value_type.is_numeric else self.get_float_type().pack(list(buffer[0]))
        )

    def get_log_scores(self, totals: BatchTotals[V]) -> Float64Array:
        """Each total as one float on a logarithmic scale, which training increases."""
        choice = self._binding.choice
        if choice.is_rescalable:
            return totals.get_logs()
        index = choice.own_type.leaf_kinds.index("float")
        zero, one = (
            choice.own_type.flatten(x)[index] for x in (self.semiring.zero, self.semiring.one)
        )
        if (zero, one) == (0, 1) and totals.value_type.is_numeric:
            return totals.get_plane_logs(index)
        scores: Float64Array = self.get_planes(totals)[index]
        return -scores if zero == np.inf else scores

    def prepare_search(self, beam: active_set.Beam | None) -> None:
        """Build the tables of a search over sparse scores, and compile it if the graph is large."""
        with contextlib.suppress(ZeroTotalError):
            active_set.get_search(self._binding, beam).prepare()

    def update(
        self,
        *,
        weights: Weights | None = None,
        scores: Scores | None = None,
        offsets: Int64Array | None = None,
        first_position: int = 0,
    ) -> None:
        """Replace the weights, or the sequences. The topology and the semiring stay."""
        old, problem = self.problem, object.__new__(Problem)  # dataclasses.replace is much slower
        vars(problem).update(
            vars(old), weights=weights or old.weights, first_position=first_position
        )
        if scores is not None:
            problem.scores, problem.source = scores.to_backend(old.backend), None
        if offsets is not None:
            problem.offsets, problem.schedules = offsets, {}
        self._binding.set_problem(problem)

    def compute_totals(self) -> BatchTotals[V]:
        def work(binding: Binding) -> BatchTotals[V]:
            parts = run_tasks(
                binding,
                build_schedules(binding, False),
                lambda schedule, suitable: schedule.compute_totals(suitable),
            )
            return BatchTotals(
                list(parts), binding.problem.sequence_count, binding.algebra.result_type
            )

        return self._run(work)

    def compute_chart(self, is_backward: bool, conversion: str = "restore") -> ValueBuffer:
        """Shape (planes, boundaries, states), for one sequence: values, or their ``"log"``."""
        return self._run(lambda binding: marginals.compute_chart(binding, is_backward, conversion))

    def compute_marginals(self, *, of_arcs: bool = False) -> ValueBuffer:
        """Shape (planes, positions, emitting states), or (planes, boundaries, arcs)."""
        return self._run(lambda binding: marginals.compute_marginals(binding, of_arcs))

    def compute_posteriors(self, *, of_arcs: bool = False) -> Float64Array:
        """The marginals over the total; or for a semiring without magnitudes, its counts."""
        choice = self._binding.choice
        if choice.algebra.ratios and (choice.own_type == FLOAT or not of_arcs):
            return self._run(lambda binding: marginals.compute_posteriors(binding, of_arcs))
        counts = self.compute_counts(arc_rows="boundary" if of_arcs else "sum")
        return counts.arcs if of_arcs else counts.scores

    def find_best_paths(self, beam: active_set.Beam | None = None) -> PackedPaths[V]:
        def work(binding: Binding) -> PackedPaths[V]:
            is_dense = (
                binding.problem.topology.has_cycles
                or binding.backend.is_device
                or not active_set.reads_sparse_scores(binding)
            )
            if beam is None and is_dense:
                return paths.find_best_paths(binding)
            self._require_host("a beam search")
            return active_set.find_surviving_paths(binding, beam)

        return self._run(work)

    def find_ranked_paths(
        self, k: int, margin: float | None = None, fails_above_k: bool = False
    ) -> PackedPaths[V]:
        self._require_host("k-best")
        return self._run(
            lambda binding: path_lists.find_ranked_paths(binding, k, margin, fails_above_k)
        )

    def sample_paths(self, count: int, rng: np.random.Generator) -> PackedPaths[None]:
        self._require_host("sampling")
        return self._run(lambda binding: path_lists.sample_paths(binding, count, rng))

    def _require_host(self, algorithm: str) -> None:
        if self.problem.backend.is_device:
            raise DeviceError(f'{algorithm} does not run on a card; call trellis.to("cpu") first')

    def _get_slopes(self) -> tuple[float, float] | None:
        """If the gradient is posteriors or a path: its constant factors for arcs and emissions."""
        choice, cache = self._binding.choice, self._analysis.__dict__
        if choice.own_type != FLOAT or choice.temperature is None:
            return None
        if "slopes" not in cache:
            cache["slopes"] = find_constant_slopes(self._analysis, choice.is_rescalable)
        return cache["slopes"]  # type: ignore[no-any-return]

    def _count(
        self, collector: GradientCollector, weights: Float64Array | None, arc_factor: float
    ) -> Gradient[V]:
        method = (
            gradients.count_paths
            if collector.binding.algebra.selective
            else gradients.sum_posteriors
        )
        result: Gradient[V] = method(collector, weights)
        return result if arc_factor == 1 else result._replace(arcs=result.arcs * arc_factor)

    def compute_vjp(
        self,
        cotangents: Float64Array,
        *,
        arc_rows: ArcRows = "sum",
        has_data: bool = False,
        has_arcs: bool = True,
    ) -> Gradient[V]:
        """The gradient of the sum of ``cotangents`` (planes, sequences) times the totals.

        With ``has_data``, also by each float and array that the semiring's functions capture.
        Without ``has_arcs``, the gradient by weights is undefined.
        """
        self.get_float_type()

        def work(binding: Binding) -> Gradient[V]:
            collector = GradientCollector(binding, arc_rows, None, has_arcs)
            if has_data or not (slopes := self._get_slopes()) or not slopes[1]:
                return gradients.run_reverse_pass(collector, cotangents, False, has_data)
            weights = cotangents[0] * (
                self.compute_totals().get_buffer()[0] if binding.choice.is_rescalable else slopes[1]
            )
            return self._count(collector, weights, slopes[0] / slopes[1])

        return self._run(work)

    def compute_counts(
        self,
        weights: Float64Array | None = None,
        summarize: Summarizer | None = None,
        *,
        arc_rows: ArcRows = "sum",
        has_arcs: bool = True,
    ) -> Gradient[V]:
        """The gradient, scaled so that each position's counts sum to its sequence's weight.

        For a value of several floats, it is that of the magnitude, or else of the first float.
        """

        def work(binding: Binding) -> Gradient[V]:
            collector = GradientCollector(binding, arc_rows, summarize, has_arcs)
            slopes = self._get_slopes()
            if binding.algebra.selective or (slopes and slopes[1]):
                return self._count(
                    collector,
                    weights,
                    1 if binding.algebra.selective or not slopes else slopes[0] / slopes[1],
                )
            self.get_float_type()
            return gradients.normalize_gradient(collector, weights)

        return self._run(work)

    def open_stream(self) -> StreamState:
        if not self._analysis.lifts:  # closing lifts the arcs, which may reveal more
            self._run(lambda binding: StreamState(binding).close())
        return StreamState(self._binding)

    def advance_stream[T](
        self, state: StreamState, visit: Callable[[ChartPart], T] | None = None
    ) -> tuple[StreamState, list[T]]:
        """Sweep this problem's symbols after those of ``state``."""
        if state.position and state.binding.choice.own_type.kind == "object":
            self._bind(self.problem, ValueAnalysis(OBJECT, state.binding.choice.reason))
        self.update(first_position=state.position)
        return self._run(lambda binding: state.advance(binding, visit))

    def compute_window_logs(self, lag: int) -> Float64Array:
        return self._run(lambda binding: compute_window_logs(binding, lag))
