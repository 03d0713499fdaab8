"""The smoothed transition model, and the graph that carries it.

P(label | history) = P(its tag | history) * P(label | its tag, previous label). Each factor is
interpolated with ever shorter histories by Witten and Bell's rule. The sentence boundary is the
last tag and the last label, so the start and end of a sentence are scored like any other step.

There is one state for each label and, in a trigram model, one for each common (previous tag,
label). Every state has one arc for each label, so paths and taggings correspond one to one.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

import semiring_hmm as sh

from .._util.arrays import IntArray
from .corpus import FloatArray, find_top_indices
from .labels import KIND_CAPITALIZED, KIND_FIRST_WORD, Labels

TAG_BACKOFF = 6.0
LABEL_BACKOFF = 8.0
"""The counts given to the shorter history, for each different outcome seen after the longer."""

MIN_CONTEXT_COUNT = 5
MAX_CONTEXT_ARCS = 1_500_000
"""Contexts get a state, most frequent first, until their arcs fill this budget."""


class TagState(NamedTuple):
    """A state of a tagger's graph.

    Attributes:
        tag: The tag that the state assigns.
        word: The word in lower case in a lexicalised state, and otherwise None.
        capitalized: Whether the state is for capitalised words that have no state of their own.
        previous: The previous tag or `START` in a trigram state, and None in a bigram state.
    """

    tag: str
    word: str | None
    capitalized: bool
    previous: Hashable


@dataclass(frozen=True)
class Transitions:
    """Histories are indexed in the order: labels, contexts, the start of a sentence."""

    tags: tuple[str, ...]
    labels: Labels
    context_tags: IntArray
    context_labels: IntArray
    tag_probabilities: FloatArray
    """P(next tag | history), of shape (histories, tags + 1)."""
    label_probabilities: FloatArray
    """P(next label | its tag, label), of shape (labels + 1, labels)."""

    @cached_property
    def state_labels(self) -> IntArray:
        return np.concatenate([np.arange(len(self.labels)), self.context_labels])

    @cached_property
    def _successors(self) -> IntArray:
        """The state that a (previous tag, label) leads to."""
        label_count = len(self.labels)
        successors = np.tile(np.arange(label_count, dtype=np.int32), (len(self.tags) + 1, 1))
        contexts = np.arange(label_count, len(self.state_labels))
        successors[self.context_tags, self.context_labels] = contexts
        return successors

    def find_reachable_states(self, offsets: IntArray, labels: IntArray) -> IntArray:
        """Return the states on any path through a sentence with these candidate labels."""
        is_reached = np.zeros(len(self.state_labels), bool)
        previous_tags: IntArray = np.array([len(self.tags)])
        for start, stop in pairwise(offsets.tolist()):
            is_reached[self._successors[previous_tags[:, None], labels[start:stop]]] = True
            previous_tags = self.labels.tags[labels[start:stop]]
        return np.flatnonzero(is_reached)

    def build_graph(self, states: IntArray | None = None) -> sh.Graph:
        """Return the whole graph, or the subgraph on `states`."""
        if states is None:
            states = np.arange(len(self.state_labels))
        label_tags, state_labels = self.labels.tags, self.state_labels[states]
        next_labels = np.unique(state_labels)
        new_indices = np.full(len(self.state_labels), -1, np.int32)
        new_indices[states] = np.arange(len(states))
        successors = new_indices[self._successors[:, next_labels]]

        sources = np.arange(len(states), dtype=np.int32).repeat(len(next_labels))
        targets = successors[label_tags[state_labels]].ravel()
        weights = self.tag_probabilities[states].take(label_tags[next_labels], axis=1).ravel()
        weights *= self.label_probabilities.take(next_labels, axis=1)[state_labels].ravel()
        if not (is_kept := targets >= 0).all():
            sources, targets, weights = sources[is_kept], targets[is_kept], weights[is_kept]

        initial = self.tag_probabilities[-1, label_tags] * self.label_probabilities[-1]
        start = np.zeros(len(self.state_labels))
        start[self._successors[-1]] = initial / initial.sum()  # No sentence is empty.
        return sh.Graph.from_arcs(
            sources,
            targets,
            weights,
            start=start[states],
            end=self.tag_probabilities[states, -1],
            states=[self._state_names[state] for state in states.tolist()],
            labels=state_labels,
        )

    @cached_property
    def _state_names(self) -> list[TagState]:
        tags, labels = self.tags, self.labels
        names = [
            TagState(
                tags[tag],
                labels.words[kind - KIND_FIRST_WORD] if kind >= KIND_FIRST_WORD else None,
                kind == KIND_CAPITALIZED,
                None,
            )
            for tag, kind in zip(labels.tags.tolist(), labels.kinds.tolist(), strict=True)
        ]
        previous = [*tags, sh.START]
        contexts = zip(self.context_tags.tolist(), self.context_labels.tolist(), strict=True)
        return names + [names[label]._replace(previous=previous[tag]) for tag, label in contexts]


def count_labels(sequence: IntArray) -> FloatArray:
    """Return how often each label and the boundary occur, plus 0.5 for smoothing."""
    return np.bincount(sequence) + 0.5


def estimate_transitions(
    sequence: IntArray, tags: tuple[str, ...], labels: Labels, order: int
) -> Transitions:
    """Estimate from the corpus's labels, with `len(labels)` after every sentence."""
    label_tags = np.append(labels.tags, len(tags))
    label_count, tag_count = len(label_tags), len(tags) + 1  # Both include the boundary.
    previous = np.roll(sequence, 1)
    next_tags, previous_tags = label_tags[sequence], label_tags[previous]

    label_counts = count_labels(sequence)
    tag_counts = np.bincount(label_tags, label_counts)
    # A label backs off to the other labels of its tag, so that no observation counts twice.
    own_counts = _count_pairs(previous, next_tags, label_count, tag_count)
    tag_pair_counts = _count_pairs(previous_tags, next_tags, tag_count, tag_count)
    backoff = _interpolate(tag_pair_counts[label_tags] - own_counts, tag_counts / tag_counts.sum())
    after_label = _interpolate(own_counts, backoff)

    counts = _count_pairs(previous_tags, sequence, tag_count, label_count)
    backoff = _interpolate_within_tags(counts, label_counts / tag_counts[label_tags], label_tags)
    counts = _count_pairs(previous, sequence, label_count, label_count)
    label_probabilities = _interpolate_within_tags(counts, backoff[label_tags], label_tags)

    keys = np.roll(previous_tags, 1) * label_count + previous
    key_counts = np.bincount(keys[previous != len(labels)], minlength=tag_count * label_count)
    frequent = np.flatnonzero(key_counts >= MIN_CONTEXT_COUNT)
    max_contexts = MAX_CONTEXT_ARCS // len(labels) if order == 3 else 0
    contexts = frequent[find_top_indices(key_counts[frequent], max_contexts)]
    context_of_key = np.full(len(key_counts), len(contexts))
    context_of_key[contexts] = np.arange(len(contexts))
    context_tags, context_labels = np.divmod(contexts, label_count)
    counts = _count_pairs(context_of_key[keys], next_tags, len(contexts) + 1, tag_count)[:-1]
    after_context = _interpolate(counts, after_label[context_labels])
    tag_probabilities = np.concatenate([after_label[:-1], after_context, after_label[-1:]])
    return Transitions(
        tags, labels, context_tags, context_labels, tag_probabilities, label_probabilities[:, :-1]
    )


def _count_pairs(rows: IntArray, columns: IntArray, row_count: int, column_count: int) -> IntArray:
    cells = rows.astype(np.intp) * column_count + columns
    return np.bincount(cells, minlength=row_count * column_count).reshape(row_count, column_count)


def _interpolate(counts: IntArray, backoff: FloatArray) -> FloatArray:
    """Return each row's distribution, interpolated with `backoff`. An empty row gets `backoff`."""
    weight = TAG_BACKOFF * np.maximum(np.count_nonzero(counts, axis=1, keepdims=True), 1)
    interpolated: FloatArray = (counts + weight * backoff) / (
        counts.sum(axis=1, keepdims=True) + weight
    )
    return interpolated


def _interpolate_within_tags(
    counts: IntArray, backoff: FloatArray, label_tags: IntArray
) -> FloatArray:
    """As `_interpolate`, with one distribution for each set of columns that share a tag."""
    by_tag = np.argsort(label_tags)
    grouped = counts.take(by_tag, axis=1)
    starts = np.unique(label_tags[by_tag], return_index=True)[1]
    outcome_counts = np.add.reduceat(grouped > 0, starts, axis=1, dtype=np.int32)
    weight = LABEL_BACKOFF * np.maximum(outcome_counts, 1)
    totals = np.add.reduceat(grouped, starts, axis=1) + weight
    interpolated: FloatArray = (counts + weight.take(label_tags, axis=1) * backoff) / totals.take(
        label_tags, axis=1
    )
    return interpolated
