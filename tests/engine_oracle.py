"""Textbook answers in log space, sharing no code with the engine, and random inputs for them."""

import copy
import dataclasses
import math
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm.engine import Strategy


class Oracle:
    """Forward-backward and Viterbi on full matrices. Silent cycles must converge."""

    def __init__(self, trellis):
        self.graph, self.scores = trellis.graph, trellis.scores
        graph, self.count = self.graph, len(trellis.graph.emitting_states)
        self.arcs = np.full((len(graph.names),) * 2, -np.inf)
        self.arcs[graph.sources, graph.targets] = np.log(graph.weights)
        if not graph.has_end:
            self.arcs[[*range(self.count), graph.start_index], graph.end_index] = 0
        self.forward = self._forward(np.logaddexp)
        self.log_likelihood = self.forward[-1, graph.end_index]

    def _silent_routes(self, plus):
        """From each state to each, entering only states that do not emit."""
        routes = self.arcs.copy()
        routes[:, : self.count] = -np.inf
        for via in range(self.count, self.graph.start_index):
            laps = -np.log(-np.expm1(routes[via, via])) if plus is np.logaddexp else 0
            routes = plus(routes, routes[:, [via]] + laps + routes[[via]])
        return plus(routes, np.where(np.eye(len(routes)), 0, -np.inf))

    def _forward(self, plus):
        routes, count = self._silent_routes(plus), self.count
        columns = [routes[self.graph.start_index]]
        for scores in self.scores:
            entered = plus.reduce(columns[-1][:, None] + self.arcs[:, :count]) + scores
            columns.append(plus.reduce(entered[:, None] + routes[:count], initial=-np.inf))
        return np.array(columns)

    @cached_property
    def backward(self):
        routes, count, add = self._silent_routes(np.logaddexp), self.count, np.logaddexp
        columns = [routes[:, self.graph.end_index]]
        for scores in self.scores[::-1]:
            leaving = self.arcs[:, :count] + scores + columns[-1][:count]
            columns.append(add.reduce(routes + add.reduce(leaving, axis=1), axis=1))
        return np.array(columns[::-1])

    @cached_property
    def best(self):
        return self._forward(np.maximum)[-1, self.graph.end_index]

    @cached_property
    def posteriors(self):
        return np.exp((self.forward + self.backward)[1:, : self.count] - self.log_likelihood)

    @cached_property
    def arc_posteriors(self):
        sources, targets, count = self.graph.sources, self.graph.targets, self.count
        onward = self.backward.copy()
        onward[:, :count] = -np.inf
        onward[:-1, :count] = self.scores + self.backward[1:, :count]
        logs = self.forward[:, sources] + self.arcs[sources, targets] + onward[:, targets]
        return np.exp(logs - self.log_likelihood)

    @cached_property
    def entropy(self):
        arcs = self.arc_posteriors.sum(axis=0) @ np.log(self.graph.weights)
        scores = (self.posteriors * np.where(self.posteriors > 0, self.scores, 0)).sum()
        return self.log_likelihood - arcs - scores

    def rescore(self, path):
        graph = self.graph
        visits = [graph.start_index, *path.full_indices.tolist(), graph.end_index]
        arcs = math.fsum(self.arcs[source, target] for source, target in pairwise(visits))
        return arcs + self.scores[np.arange(len(self.scores)), path.indices].sum()


def close(value, tolerance=1e-9):
    return pytest.approx(value, rel=1e-11, abs=tolerance)


def check_against_oracle(trellis, tolerance=1e-9):
    """Likelihood, Viterbi, posteriors and counts of a trellis or batch. Says if it has paths."""
    oracles = [Oracle(sequence) for sequence in trellis.sequences]

    def listed(results):
        return results if isinstance(trellis, sh.Batch) else [results]

    expected = [oracle.log_likelihood for oracle in oracles]
    assert list(listed(sh.log_likelihood(trellis))) == close(expected, tolerance)
    if -np.inf in expected:
        for algorithm in (sh.viterbi, sh.posteriors, sh.expected_counts):
            with pytest.raises(sh.NoPathError):
                algorithm(trellis)
        return False
    results = listed(sh.viterbi(trellis)), listed(sh.posteriors(trellis))
    for oracle, path, posteriors in zip(oracles, *results, strict=True):
        assert path.log_prob == close(oracle.best, tolerance)
        assert oracle.rescore(path) == close(oracle.best, tolerance)
        assert_allclose(posteriors, oracle.posteriors, rtol=0, atol=tolerance)
    counts = sh.expected_counts(trellis)
    arcs = sum(oracle.arc_posteriors.sum(axis=0) for oracle in oracles)
    assert_allclose(counts.arcs, arcs, rtol=tolerance, atol=tolerance)
    assert counts.log_likelihood == close(sum(expected), tolerance)
    if trellis.model is not None:
        emitted = dict.fromkeys((*trellis.model.symbols, sh.MISSING), 0 * counts.statistics[:, 0])
        for sequence, oracle in zip(trellis.sequences, oracles, strict=True):
            for symbol, row in zip(sequence.symbols, oracle.posteriors, strict=True):
                emitted[symbol] = emitted[symbol] + row
        by_symbol = np.transpose(list(emitted.values())[:-1])
        assert_allclose(counts.statistics, by_symbol, rtol=tolerance, atol=tolerance)
    return True


def all_paths(trellis, floor=0):
    """``{full path: probability}`` for a model's trellis, leaving out those at or below a floor."""
    model, symbols, actual = trellis.model, list(trellis.symbols), {}

    def extend(state, full, position, probability):
        if probability <= floor:
            return
        may_stop = not model.graph.has_end and state not in model.silent_states
        if position == len(symbols) and (may_stop or state is sh.END):
            actual[full[:-1] if state is sh.END else full] = probability
        for target, weight in () if state is sh.END else model.transitions[state].items():
            if target not in model.emitting_states:
                extend(target, (*full, target), position, probability * weight)
            elif position < len(symbols):
                symbol = symbols[position]
                weight *= 1 if symbol is sh.MISSING else model.emissions[target][symbol]
                extend(target, (*full, target), position + 1, probability * weight)

    extend(sh.START, (), 0, Fraction(1))
    return actual


def with_layout(trellis, block):
    changed = copy.copy(trellis)
    changed.problem = dataclasses.replace(
        trellis.problem, strategy=Strategy(block.replace("none", "sparse"))
    )
    return changed


def random_model(rng, emitting, silent=0, *, cycles=True, end=True, density=0.6, exact=False):
    """Weights come from a tiny pool, so zeros and ties are common. Symbols are 0, 1 and 2."""
    count = emitting + silent

    def rows(shape):
        return rng.choice([1, 1, 2], shape) * (rng.random(shape) < density)

    arcs = rows((count + 1, count + 1))  # the last row is START's, the last column END's
    if not cycles:
        order = rng.permutation(silent)
        arcs[emitting:count, emitting:count] *= order[:, None] < order
    arcs[:, -1] *= end
    # Every state can reach an emitting one, so that no silent cycle holds all of its weight.
    arcs[np.arange(count + 1), rng.integers(emitting, size=count + 1)] += 1
    emissions = rows((emitting, 3))
    emissions[np.arange(emitting), rng.integers(3, size=emitting)] += 1
    arcs, emissions = (
        (table * Fraction(1) if exact else table) / table.sum(axis=1, keepdims=True)
        for table in (arcs, emissions)
    )
    names = [f"e{i}" for i in range(emitting)] + [f"s{i}" for i in range(silent)]
    transitions = {
        source: dict(zip([*names, sh.END], row.tolist(), strict=True))
        for source, row in zip([*names, sh.START], arcs, strict=True)
    }
    return sh.HMM(
        transitions, {names[i]: dict(enumerate(row.tolist())) for i, row in enumerate(emissions)}
    )


def random_symbols(rng, length):
    return [
        sh.MISSING if code == 3 else code for code in (rng.integers(10, size=length) // 3).tolist()
    ]


def small_trellis(seed, cycles=True, exact=False, longest=4):
    """Up to three emitting and three silent states, with or without END, perhaps on no input."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4), rng.integers(4)
    model = random_model(rng, *sizes, cycles=cycles, end=rng.random() < 0.6, exact=exact)
    return model.trellis(random_symbols(rng, rng.integers(longest + 1)))


def dense_model(rng, states, symbols=4):
    def rows(*shape):
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    return sh.HMM.from_arrays(rows(states), rows(states, states), rows(states, symbols))


def left_to_right_model(rng, states):
    transitions = 0.9 * np.eye(states) + 0.1 * np.eye(states, k=1)
    transitions[-1, -1] = 1
    emissions = rng.dirichlet(np.full(4, 0.3), states) * 0.999 + 0.00025
    return sh.HMM.from_arrays(np.eye(states)[0], transitions, emissions)


def extreme_trellis(seed):
    """Weights and scores anywhere in float range and beyond, on a graph with no silent cycle."""
    rng = np.random.default_rng(seed)
    emitting, silent = rng.choice([2, 3, 9]), rng.choice([0, 0, 3])
    graph = random_model(rng, emitting, silent, cycles=False, end=seed % 2, density=0.4).graph
    powers = rng.choice([0, -5, -29, -60, -140, -160, -300, -320, 5, 150, 300], 3)
    graph = graph.with_weights(graph.weights * 10.0 ** rng.choice([0, *powers], graph.n_arcs))
    shape = (rng.choice([1, 3, 12, 40]), emitting)
    levels = rng.choice([0, -20, -70, -300, -340, -700, -745, -1e4, 30, 720, -np.inf], 2)
    return sh.Trellis(graph, rng.normal(size=shape) + rng.choice([0, *levels], shape))
