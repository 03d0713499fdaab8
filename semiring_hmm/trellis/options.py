"""Changed copies of a trellis. Every algorithm and semiring inherits these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from .._util.arrays import softmax
from ..engine import ComputedScores, Plan
from ..graphs.automaton import Automaton
from ..graphs.labels import Labels
from ..graphs.structures import Structure
from ..semiring import Label
from ..semirings import PROBABILITY
from .base import LogScores, TrellisData, to_scores
from .expansion import raise_problem
from .masks import MaskReader
from .reweighting import ArcPower, VaryingWeights, find_possible_emissions
from .varying_structures import replace_transitions

if TYPE_CHECKING:
    from .trellis import Many, One

type PartialLabels = Mapping[int, Label] | Iterable[Label] | ArrayLike


class TrellisOptions(TrellisData):
    """The methods of a trellis or batch that return a changed copy."""

    automaton: Automaton | None = None
    """The automaton of the last call to `constrain`."""

    def allow(self, states: PartialLabels, labels: Labels = None) -> Self:
        """Keep only the paths that emit from `states`: partial labels.

        Args:
            states: `{position: entry}`, or an entry for each position, where an entry is a state,
                a collection of states, or None for any. Or a bool mask of shape (positions,
                emitting states). A batch takes a list of these, with None for no constraint.
            labels: A label for each emitting state. Entries then name labels.

        Returns:
            A changed copy.

        Raises:
            ValueError: A position or a state is unknown, or `states` is ambiguous.
        """
        return self._apply_mask(MaskReader(self.graph, labels, forbids=False), states)

    def forbid(self, states: PartialLabels, labels: Labels = None) -> Self:
        """Keep only the paths that emit from none of `states`.

        Args:
            states: As for `allow`. An entry of None forbids nothing.
            labels: As for `allow`.

        Returns:
            A changed copy.

        Raises:
            ValueError: A position or a state is unknown, or `states` is ambiguous.
        """
        return self._apply_mask(MaskReader(self.graph, labels, forbids=True), states)

    def _apply_mask(self, reader: MaskReader, states: PartialLabels) -> Self:
        allowed = reader.read(states, self.lengths.tolist(), self.is_batch)
        if self.problem.allowed is not None:
            allowed &= self.problem.allowed
        return self._copy_as(type(self), replace(self.problem, allowed=allowed))

    def constrain(self, automaton: Automaton) -> Self:
        """Keep only the paths that `automaton` accepts.

        Args:
            automaton: It reads the label of each emitting state in turn.

        Returns:
            A changed copy, whose charts name states as (state, automaton state).

        Raises:
            ValueError: The automaton names an unknown label, or has too many states.
        """
        if not isinstance(automaton, Automaton):
            raise ValueError(f"automaton is a {type(automaton).__name__}; expected an Automaton")
        changed = self._copy_as(type(self), automaton.applied_to(self.graph, self.problem))
        changed.automaton = automaton
        return changed

    @property
    def origins(self) -> tuple[Label, ...]:
        """The graph's state for each column of a chart: without the automaton's state."""
        bases, names = self.problem.topology.base_state_indices, self.graph.names
        return names if bases is None else (*self.graph.named(bases), *names[-2:])

    @overload
    def memory_posteriors(self: One) -> dict[Label, float]: ...  # type: ignore[misc]
    @overload
    def memory_posteriors(self: Many) -> list[dict[Label, float]]: ...  # type: ignore[misc]
    def memory_posteriors(self) -> object:
        """Return the probability that the automaton of `constrain` ends in each of its states.

        Returns:
            `{automaton state: probability}`, or for a batch a list of those.

        Raises:
            NoPathError: A sequence has no path.
            ValueError: The trellis has no automaton.
        """
        if self.automaton is None or self.problem.product_names is None:
            raise ValueError("memory_posteriors needs a trellis made by constrain(automaton)")
        pairs: Sequence[Label] = self.problem.product_names
        states = [*(state for _, state in pairs), self.automaton.first_memory]
        results = []
        for index, sequence in enumerate(self.sequences):
            plan = Plan(sequence.problem, PROBABILITY)
            logs = plan.advance_stream(plan.open_stream())[0].get_ending_logs()
            if logs.max() == -np.inf:
                raise self.make_no_path_error(index, PROBABILITY)
            posteriors: dict[Label, float] = {}
            for state, log, probability in zip(states, logs, softmax(logs).tolist(), strict=True):
                if log > -np.inf:
                    posteriors[state] = posteriors.get(state, 0.0) + probability
            results.append(posteriors)
        return self.each(results)

    def with_transitions(
        self,
        weights: VaryingWeights | Structure | Sequence[VaryingWeights | Structure],
        log: bool = False,
    ) -> Self:
        """Make arc weights vary with the position: the number of symbols before the arc.

        Args:
            weights: `{position: {source: {target: weight}}}`, which replaces those rows; shape
                (positions - 1, states, states), a matrix between each two symbols; or shape
                (positions + 1, arcs); or a `LowRank` or a `Kronecker`, whose parts may vary. A
                batch takes a list of these, with None for no change; or shape (sequences, arcs),
                for weights that differ between sequences alone.
            log: The weights are natural logarithms.

        Returns:
            A changed copy.

        Raises:
            ValueError: A shape, position or weight is invalid, or the graph lacks an arc.
        """
        changed = replace_transitions(self.graph, self.problem, weights, log, self.is_batch)
        return self._copy_over(*changed)

    def with_scores(
        self,
        scores: LogScores | Callable[[slice], ArrayLike],
        arcs: ArcPower = "weights",
        keep_zeros: bool = False,
        *,
        keep_observations: bool = True,
    ) -> Self:
        """Replace the log scores. Constraints, the model and the observations are kept.

        Args:
            scores: Shape (positions, emitting states); for a batch, stacked or as a list. Or a
                function from a slice to those rows, so that the matrix is never stored.
            arcs: `"support"` gives every possible arc weight one, and a number raises the weights
                to that power.
            keep_zeros: An emission that was impossible stays so.
            keep_observations: If false, the result has no model, and `symbol_index` is the row.

        Returns:
            A changed copy.

        Raises:
            ValueError: `scores` has another shape or holds NaN, or `arcs` is invalid.
        """
        graph, problem = raise_problem(self.graph, self.problem, arcs)
        count = problem.weights.emitting_count
        if callable(scores):
            compute_rows = scores
            scores = ComputedScores(
                lambda rows: compute_rows(slice(rows.start, rows.stop)),
                range(len(problem.scores)),
                count,
            )
        elif self.is_batch and isinstance(scores, list | tuple):
            self._require_lengths(list(map(len, scores)), "scores")
            scores = np.concatenate([np.empty((0, count)), *(part for part in scores if len(part))])
        scores = to_scores(self.graph, scores)
        if len(scores) != len(problem.scores):
            raise ValueError(f"scores has {len(scores)} rows; expected {len(problem.scores)}")
        allowed = find_possible_emissions(problem) if keep_zeros else problem.allowed
        source = problem.observed if keep_observations and self.model is not None else None
        scores = scores.to_backend(problem.backend)
        problem = replace(problem, scores=scores, allowed=allowed, source=source)
        changed = self._copy_over(graph, problem)
        changed.model = self.model if keep_observations else None
        return changed
