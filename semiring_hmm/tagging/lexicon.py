"""Emission scores: each word's candidate labels, and log P(word | label) for each.

By Bayes' rule P(word | label) = P(tag | word) * count(word) / count(label). P(tag | word) mixes
the word's own counts with the unknown-word model's estimate from its spelling. An unknown word has
that estimate alone, and a count of one.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from .._util.arrays import EMPTY_INT64, Int64Array, IntArray
from ..backends import Kernel
from .candidates import STATUS_BUFFER_FULL, UNKNOWN, LexiconArgs, TextArgs, list_candidates
from .corpus import Corpus, FloatArray
from .labels import Labels
from .spelling import CHAIN_LENGTHS
from .unknown_words import UnknownWordModel, fit_unknown_word_model

PRIOR_COUNT = 0.3
"""The weight of the estimate from a known word's spelling, in observations of the word."""

MAX_CACHED_WORDS = 20_000
_MAX_CACHED_LENGTH = 100
"""Longer words are not cached, which bounds the memory."""
_BLOCK_CELLS = 32_768
"""Words are scored in blocks of about this many (word, tag) cells, which stay in the cache."""
_LIST_CANDIDATES = Kernel(list_candidates)
_OPS_PER_WORD = 300
_PACK_ROWS = struct.Struct(f"{len(CHAIN_LENGTHS) + 1}q").pack


@dataclass(frozen=True)
class Lexicon:
    labels: Labels
    label_counts: FloatArray
    unknown_words: UnknownWordModel
    candidate_floor: float
    words: dict[str, int]
    """The index of each training word. The arrays below concatenate their candidates."""
    candidate_counts: IntArray
    candidate_labels: IntArray
    candidate_scores: FloatArray
    _row_cache: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    """The rows of recent unknown words, since a text repeats its names and terms."""

    def prepare(self) -> None:
        """Set up ahead of the first sentence. For a large lexicon, that includes compiling."""
        op_count = self.unknown_words.weights.size + len(self.words)
        self._list_candidates(EMPTY_INT64, EMPTY_INT64, op_count)

    def compute_scores(self, words: Sequence[str]) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the offsets, labels and log scores of the words' `SparseScores`."""
        try:
            indices = np.fromiter(map(self.words.get, words, repeat(UNKNOWN)), np.int64, len(words))
            unknown = map(words.__getitem__, (indices == UNKNOWN).nonzero()[0].tolist())
            rows = np.frombuffer(b"".join(map(self._get_unknown_word_rows, unknown)), np.int64)
        except TypeError, AttributeError:
            word = next(word for word in words if not isinstance(word, str))
            raise TypeError(f"words holds {word!r}; expected a string") from None
        return self._list_candidates(indices, rows, len(words) * _OPS_PER_WORD)

    def _get_unknown_word_rows(self, word: str) -> bytes:
        """Return an unknown word's part of `TextArgs.rows`."""
        if (rows := self._row_cache.get(word)) is None:
            rows = _PACK_ROWS(*self.unknown_words.get_feature_rows(word), self.labels.get_row(word))
            if len(self._row_cache) >= MAX_CACHED_WORDS:
                self._row_cache.clear()
            if len(word) < _MAX_CACHED_LENGTH:
                self._row_cache[word] = rows
        return rows

    def _list_candidates(
        self, words: Int64Array, rows: Int64Array, op_count: int
    ) -> tuple[Int64Array, Int64Array, FloatArray]:
        length, args = len(words), self._kernel_args
        offsets, capacity = np.empty(length + 1, np.int64), 8 * (length + args.tag_count)
        while True:
            labels, log_scores = np.empty(capacity, np.int64), np.empty(capacity)
            text = TextArgs(words, length, rows, offsets, labels, log_scores, capacity)
            if (candidate_count := _LIST_CANDIDATES(op_count, args, text)) != STATUS_BUFFER_FULL:
                return offsets, labels[:candidate_count], log_scores[:candidate_count]
            capacity *= 3

    @cached_property
    def _kernel_args(self) -> LexiconArgs:
        return LexiconArgs(
            starts=np.append(0, self.candidate_counts.cumsum(dtype=np.int64)),
            labels=self.candidate_labels.astype(np.int64),
            log_scores=self.candidate_scores.astype(np.float64),
            tag_count=self.unknown_words.weights.shape[1],
            chain_count=len(CHAIN_LENGTHS),
            feature_weights=self.unknown_words.weights.astype(np.float64).ravel(),
            label_table=self.labels.table.astype(np.int32).ravel(),
            log_label_counts=np.log(self.label_counts, dtype=np.float64),
            log_floor=math.log(self.candidate_floor) if self.candidate_floor else -math.inf,
        )


def estimate_lexicon(
    corpus: Corpus, labels: Labels, label_counts: FloatArray, candidate_floor: float
) -> Lexicon:
    unknown_words, feature_rows = fit_unknown_word_model(corpus)
    tag_counts, label_rows = corpus.count_word_tags(), labels.get_rows(corpus.words)
    blocks, step = [], _BLOCK_CELLS // len(corpus.tags)
    for start in range(0, len(corpus.words), step):
        block = slice(start, start + step)
        counts = tag_counts[block].toarray()
        totals = counts.sum(axis=1, keepdims=True)
        priors = PRIOR_COUNT * unknown_words.compute_probabilities(feature_rows[block])
        smoothed = (counts + priors) * (totals / (totals + PRIOR_COUNT))
        floors = candidate_floor * smoothed.max(axis=1, keepdims=True)
        is_candidate = (smoothed > floors) | (counts > 0)
        candidates = labels.table[label_rows[block]][is_candidate]
        log_scores = np.log(smoothed[is_candidate] / label_counts[candidates])
        blocks.append((is_candidate.sum(axis=1), candidates, log_scores))
    words = {word: index for index, word in enumerate(corpus.words)}
    columns = map(np.concatenate, zip(*blocks, strict=True))
    return Lexicon(labels, label_counts, unknown_words, candidate_floor, words, *columns)
