"""Models and data as plain arrays, with sizes drawn from a seed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

SYMBOL_COUNT, FEATURE_COUNT = 8, 2
LONG_LENGTHS = {2: 600_000, 4: 300_000, 16: 60_000, 64: 12_000, 256: 2_000, 1000: 250}
"""The length of one sequence, by the number of states."""
BATCH_SHAPES = [(16, 5000, 20, False), (64, 500, 100, False), (16, 1000, 60, True)]
"""States, sequences, their mean length, and whether lengths differ."""


@dataclass
class Case:
    workload: str
    start: np.ndarray
    transitions: np.ndarray
    emissions: np.ndarray
    """Probabilities (states, symbols), or Gaussian means (states, features)."""
    variances: np.ndarray | None
    data: np.ndarray
    """The sequences, end to end."""
    lengths: np.ndarray

    @property
    def state_count(self):
        return len(self.start)

    @property
    def is_gaussian(self):
        return self.variances is not None

    @property
    def is_ragged(self):
        return self.lengths.min() != self.lengths.max()

    @cached_property
    def sequences(self):
        return np.split(self.data, np.cumsum(self.lengths)[:-1])

    @cached_property
    def blocks(self):
        """Arrays (sequences, length, ...), for libraries that batch only equal lengths."""
        if self.is_ragged:
            return [sequence[None] for sequence in self.sequences]
        return [self.data.reshape(len(self.lengths), -1, *self.data.shape[1:])]

    @property
    def name(self):
        sequence_count, length = len(self.lengths), round(self.lengths.mean())
        size = (
            f"{length:,}"
            if sequence_count == 1
            else f"{sequence_count:,} x {'~' * int(self.is_ragged)}{length}"
        )
        family = "Gaussian" if self.is_gaussian else "categorical"
        return f"{self.state_count:,} states, {size}, {family}"

    def take_fraction(self, fraction):
        """The first sequences, or the beginning of the only one."""
        if len(self.lengths) > 1:
            lengths = self.lengths[: max(round(fraction * len(self.lengths)), 1)]
        else:
            lengths = np.maximum((fraction * self.lengths).astype(int), 3)
        return replace(self, data=self.data[: lengths.sum()], lengths=lengths)

    def compute_log_scores(self, data, xp=np):
        """The log density of each observation in each state, in numpy or a library like it."""
        if not self.is_gaussian:
            return xp.asarray(np.log(self.emissions.T))[data]
        precisions, means = 1 / self.variances, self.emissions
        constant = (means**2 * precisions + np.log(2 * np.pi * self.variances)).sum(axis=1)
        linear, square = xp.asarray(means * precisions), xp.asarray(precisions)
        return data @ linear.T - 0.5 * (data**2 @ square.T + xp.asarray(constant))

    def score_path(self, path):
        """The joint log-probability, so that tied paths compare equal."""
        path, start_offsets = np.asarray(path, int), np.cumsum(self.lengths) - self.lengths
        arcs = self.transitions[np.roll(path, 1), path]
        arcs[start_offsets] = self.start[path[start_offsets]]
        with np.errstate(divide="ignore"):
            if not self.is_gaussian:
                return np.log(arcs).sum() + np.log(self.emissions[path, self.data]).sum()
            squares = (self.data - self.emissions[path]) ** 2 / self.variances[path]
            densities = -0.5 * (squares + np.log(2 * np.pi * self.variances[path]))
            return np.log(arcs).sum() + densities.sum()


def _normalize_rows(table):
    return table / table.sum(axis=-1, keepdims=True)


def _make_dense(rng, state_count, lengths):
    transitions = 0.5 * np.eye(state_count) + 0.5 * _normalize_rows(
        rng.exponential(size=(state_count, state_count))
    )
    hidden_states = rng.integers(state_count, size=lengths.sum()).repeat(3)[: lengths.sum()]
    return _normalize_rows(1 + rng.random(state_count)), transitions, hidden_states


def _make_left_to_right(rng, state_count, lengths):
    advance = min(state_count / lengths.mean(), 0.9)
    transitions = _normalize_rows(
        (1 - advance) * np.eye(state_count) + advance * np.eye(state_count, k=1)
    )
    hidden_states = np.concatenate([np.arange(n) * min(state_count, n) // n for n in lengths])
    return np.eye(state_count)[0], transitions, hidden_states


def _make_near_deterministic(rng, state_count, lengths):
    """A ring, with other arcs between 1e-200 and 1e-6. The data jumps once in 1,000 symbols."""
    off_ring_weights = 10 ** rng.uniform(-200, -6, (state_count, state_count))
    transitions = _normalize_rows(np.roll(np.eye(state_count), 1, axis=1) + off_ring_weights)
    steps = np.where(
        rng.random(lengths.sum()) < 1e-3, rng.integers(state_count, size=lengths.sum()), 1
    )
    return np.full(state_count, 1 / state_count), transitions, np.cumsum(steps) % state_count


_STRUCTURES = {"left-to-right": _make_left_to_right, "near-deterministic": _make_near_deterministic}


def make_case(rng, workload, state_count, lengths, is_gaussian=False):
    lengths, is_peaked = np.asarray(lengths), workload == "near-deterministic"
    start, transitions, hidden_states = _STRUCTURES.get(workload, _make_dense)(
        rng, state_count, lengths
    )
    if is_gaussian:
        means = 2 * rng.normal(size=(state_count, FEATURE_COUNT))
        variances = rng.uniform(0.5, 1.5, means.shape) * (0.01 if is_peaked else 1)
        noise = rng.normal(size=(len(hidden_states), FEATURE_COUNT))
        data = means[hidden_states] + noise * np.sqrt(variances[hidden_states])
        return Case(workload, start, transitions, means, variances, data, lengths)
    emissions = rng.exponential(size=(state_count, SYMBOL_COUNT))
    if is_peaked:
        emissions = (
            1e-9 * emissions + np.eye(SYMBOL_COUNT)[rng.integers(SYMBOL_COUNT, size=state_count)]
        )
    emissions = _normalize_rows(emissions)
    data = (emissions.cumsum(axis=1)[hidden_states, :-1] < rng.random((len(hidden_states), 1))).sum(
        axis=1
    )
    return Case(workload, start, transitions, emissions, None, data, lengths)


def _list_shapes(workload, is_exhaustive):
    """Each case's states, sequences, length, raggedness, and whether it is Gaussian."""
    long = {
        state_count: (state_count, 1, length, False) for state_count, length in LONG_LENGTHS.items()
    }
    if workload == "hmmlearn":
        return [(*long[state_count], False) for state_count in (2, 16, 64, 256)]
    shapes = {"long": [*long.values()], "batch": BATCH_SHAPES}.get(workload)
    if shapes is None and not is_exhaustive:
        shapes = [long[4], long[16], long[64], long[256], (16, 500, 100, False)]
        first = list(_STRUCTURES).index(workload)
        return [(*shape, bool(index % 2)) for index, shape in enumerate(shapes, first)]
    shapes = shapes or [*list(long.values())[:-1], *BATCH_SHAPES]
    return [(*shape, is_gaussian) for shape in shapes for is_gaussian in (False, True)]


def generate_cases(workload, seed, scale, is_exhaustive):
    """States vary by 15% with the seed, and sizes by 20%. `hmmlearn` keeps its state counts."""
    rng = np.random.default_rng([seed, *workload.encode()])
    if workload == "tiny":
        yield make_case(rng, workload, 4, [20])
        return
    for state_count, sequence_count, length, is_ragged, is_gaussian in _list_shapes(
        workload, is_exhaustive
    ):
        if workload != "hmmlearn":
            state_count = round(state_count * rng.uniform(0.85, 1.15))
        size = scale * rng.uniform(0.8, 1.2)
        if sequence_count == 1:
            lengths = [max(round(length * size), 2 * state_count * (workload in _STRUCTURES), 20)]
        elif is_ragged:
            lengths = 2 + rng.geometric(1 / length, round(sequence_count * size))
        else:
            lengths = [round(length * rng.uniform(0.8, 1.2))] * round(sequence_count * size)
        yield make_case(rng, workload, state_count, lengths, is_gaussian)
