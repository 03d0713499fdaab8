"""The unknown-word model: a log-linear P(tag | spelling), fitted to the rare training words."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, count, cycle, pairwise

import numpy as np
lazy from scipy.sparse import csr_array

from .._util.arrays import IntArray
from .corpus import Corpus, FloatArray, find_top_indices
from .spelling import BIAS, CHAIN_LENGTHS, find_features

RARE_WORD_COUNT = 20
MIN_FEATURE_COUNT = 2
MAX_WEIGHTS = 2_000_000
"""With a large tag set, only the most frequent features get weights."""

EPOCHS = 8
MIN_BATCHES = 4
MAX_BATCH_WORDS = 5000
LEARNING_RATE = 0.25
ADAGRAD_START = 0.1
L2_PENALTY = 0.5
VARIANT_PRIOR = 4.0
"""The prior mean of the weight for keeping the tag that a word has in another case."""


@dataclass(frozen=True)
class UnknownWordModel:
    frequent_tags: dict[str, str]
    """For each training word in lower case, the tag of its most frequent (spelling, tag)."""
    feature_rows: dict[str, dict[str, int]]
    """For each chain, the row of `weights` that belongs to each feature."""
    weights: FloatArray
    """Shape (features + 1, tags); row 0 is zeros. A feature's row includes the weights of the
    features that it implies, so a word needs only one row from each chain."""

    def get_feature_rows(self, unknown_word: str) -> tuple[int, ...]:
        """Return the word's row of `weights` from each chain."""
        return find_features(unknown_word, None, self.frequent_tags, self._lookups)

    def compute_probabilities(self, rows: IntArray) -> FloatArray:
        """Return P(tag | spelling) for words with these rows, of shape (words, tags)."""
        return _softmax(self.weights.take(rows.T, axis=0).sum(axis=0, dtype=np.float64))

    @cached_property
    def _lookups(self) -> list[Callable[[str], int | None]]:
        return [self.feature_rows[name].get for name in CHAIN_LENGTHS]


def fit_unknown_word_model(corpus: Corpus) -> tuple[UnknownWordModel, IntArray]:
    """Return the model, and each training word's row from each chain."""
    frequent_tags, variant_tags = _find_frequent_tags(corpus)
    next_index = count().__next__
    indices: dict[str, dict[str, int]] = {name: defaultdict(next_index) for name in CHAIN_LENGTHS}
    word_features = _index_features(corpus.words, variant_tags, frequent_tags, indices)
    priors = [indices["shape"][BIAS], *(indices["variant"][tag] for tag in corpus.tags)]

    word_counts = corpus.word_counts
    rare_words = np.flatnonzero(word_counts <= max(RARE_WORD_COUNT, int(np.median(word_counts))))
    feature_counts = np.bincount(word_features[rare_words].ravel(), minlength=next_index())
    selected = find_top_indices(feature_counts, MAX_WEIGHTS // len(corpus.tags))
    selected = selected[feature_counts[selected] >= MIN_FEATURE_COUNT]
    selected = np.concatenate([priors, selected[~np.isin(selected, priors)]])
    feature_to_row = np.zeros(len(feature_counts), np.int32)
    feature_to_row[selected] = np.arange(1, len(selected) + 1)
    rows, row_list = feature_to_row[word_features], feature_to_row.tolist()
    feature_rows = {
        name: {feature: row_list[index] for feature, index in table.items() if row_list[index]}
        for name, table in indices.items()
    }
    weights = _fit_weights(corpus, rare_words, rows, len(selected) + 1, feature_to_row[priors])
    weights, first_rows = _sum_chains(weights, rows)
    return UnknownWordModel(frequent_tags, feature_rows, weights), first_rows


def _index_features(
    words: list[str],
    variant_tags: list[str],
    frequent_tags: dict[str, str],
    indices: dict[str, dict[str, int]],
) -> IntArray:
    """Return the index of every feature of every word, of shape (words, features of a word)."""
    tables = [indices[name] for name, length in CHAIN_LENGTHS.items() for _ in range(length)]

    def list_features(word: str, variant_tag: str) -> list[str]:
        queried: list[str] = []
        # A lookup that finds nothing is called with every feature of its chain.
        find_features(word, variant_tag, frequent_tags, [queried.append] * len(CHAIN_LENGTHS))
        return queried

    all_features = chain.from_iterable(map(list_features, words, variant_tags))
    flat = np.fromiter(map(dict.__getitem__, cycle(tables), all_features), np.intp)
    return flat.reshape(len(words), len(tables))


def _sum_chains(weights: FloatArray, rows: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the weights summed along each chain, and the words' first rows in each chain."""
    summed_weights, first_rows = weights.copy(), np.zeros((len(rows), len(CHAIN_LENGTHS)), np.intp)
    spans = pairwise(accumulate(CHAIN_LENGTHS.values(), initial=0))
    for first, (start, stop) in zip(first_rows.T, spans, strict=True):
        for column in rows.T[start:stop][::-1]:
            features, words = np.unique(column, return_index=True)
            summed_weights[features] = weights[features] + summed_weights[first[words]]
            summed_weights[0] = 0
            np.copyto(first, column, where=column > 0)
    return summed_weights, first_rows


def _find_frequent_tags(corpus: Corpus) -> tuple[dict[str, str], list[str]]:
    """Return `frequent_tags`, and for each word the most frequent tag of its other cases."""
    order = find_top_indices(corpus.pair_counts, len(corpus.pair_counts))
    frequent_tags: dict[str, str] = {}
    frequent_spellings: dict[str, int] = {}
    variant_tags = [""] * len(corpus.words)
    pairs = zip(corpus.pair_words[order].tolist(), corpus.pair_tags[order].tolist(), strict=True)
    for word, tag in pairs:
        lower = corpus.words[word].lower()
        frequent_spelling = frequent_spellings.setdefault(lower, word)
        frequent_tag = frequent_tags.setdefault(lower, corpus.tags[tag])
        if word != frequent_spelling:
            variant_tags[word] = frequent_tag
            variant_tags[frequent_spelling] = variant_tags[frequent_spelling] or corpus.tags[tag]
    return frequent_tags, variant_tags


def _fit_weights(
    corpus: Corpus, words: IntArray, rows: IntArray, row_count: int, prior_rows: IntArray
) -> FloatArray:
    """Run `EPOCHS` passes of AdaGrad, in which each distinct word counts once.

    `prior_rows` are those of the bias, and of having each tag in another case.
    """
    batch_count = max(MIN_BATCHES, -(-len(words) // MAX_BATCH_WORDS))
    tag_counts = corpus.count_word_tags()
    batches = []
    for first in range(min(batch_count, len(words))):
        batch = words[first::batch_count]
        columns = rows[batch].ravel()
        starts = np.arange(0, len(columns) + 1, rows.shape[1], dtype=np.int32)
        design = csr_array(
            ((columns > 0).astype(np.float32), columns, starts), shape=(len(batch), row_count)
        )
        observed = tag_counts[batch].tocoo()
        observed.data /= observed.sum(axis=1)[observed.row]
        batches.append((design, observed))

    weights = np.zeros((row_count, len(corpus.tags)), np.float32)
    # Start from the tag frequencies, which a few small steps could not reach.
    weights[prior_rows[0]] = np.log(sum(observed.sum(axis=0) for _, observed in batches) + 0.1)
    variant_cells = prior_rows[1:], np.arange(len(corpus.tags))
    weights[variant_cells] = VARIANT_PRIOR
    penalty = L2_PENALTY / batch_count
    squared_gradients = np.full_like(weights, ADAGRAD_START)
    scratch = np.empty_like(weights)
    for design, observed in batches * EPOCHS:
        errors = _softmax(design @ weights)
        errors[observed.row, observed.col] -= observed.data
        gradient = design.T @ errors
        gradient += np.multiply(weights, penalty, out=scratch)
        gradient[variant_cells] -= penalty * VARIANT_PRIOR
        squared_gradients += np.square(gradient, out=scratch)
        gradient /= np.sqrt(squared_gradients, out=scratch)
        gradient *= LEARNING_RATE
        weights -= gradient
    return weights


def _softmax(scores: FloatArray) -> FloatArray:
    """Apply the softmax to each row, in place."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores
