"""Tagged sentences, validated and encoded as integer arrays for estimation."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from .._util.arrays import IntArray

type FloatArray = NDArray[np.floating]
type TaggedSentence = list[tuple[str, str]]

MAX_TAGS = 2000
"""Arcs grow with the square of the tag set, and a set this large is usually the wrong column."""

_EXPECTED_SENTENCE = "expected a list of (word, tag) pairs of strings"


@dataclass(frozen=True)
class Corpus:
    """A training corpus. A *pair* is one distinct (word, tag)."""

    words: list[str]
    tags: tuple[str, ...]
    pair_words: IntArray
    pair_tags: IntArray
    pair_counts: IntArray
    tokens: IntArray
    """The pair index of each token. The pair count marks the end of a sentence."""

    @property
    def word_counts(self) -> IntArray:
        return np.bincount(self.pair_words, self.pair_counts).astype(np.int64)

    def count_word_tags(self) -> csr_array:
        """Return how often each word had each tag, as a sparse array of shape (words, tags)."""
        return csr_array((self.pair_counts.astype(np.float32), (self.pair_words, self.pair_tags)))


def encode_corpus(sentences: Iterable[Iterable[Sequence[str]]]) -> Corpus:
    """Read the sentences once, keeping four bytes a word. Empty sentences are skipped."""
    pair_indices: defaultdict[Sequence[str], int] = defaultdict(count().__next__)
    tokens = array("i")
    for index, sentence in enumerate(sentences):
        length_before = len(tokens)
        try:
            tokens.extend([pair_indices[tuple(p) if type(p) is list else p] for p in sentence])
        except TypeError as error:
            raise ValueError(f"sentences[{index}]: {_EXPECTED_SENTENCE} ({error})") from error
        if len(tokens) > length_before:
            tokens.append(-1)
    if not tokens:
        raise ValueError("sentences has no tagged word; expected at least one")
    pairs = list(pair_indices)
    for pair in pairs:
        check_pair(pair)

    tags = tuple(sorted({tag for _, tag in pairs}))
    if len(tags) > MAX_TAGS:
        raise ValueError(f"sentences has {len(tags)} distinct tags; expected at most {MAX_TAGS}")
    tag_indices = {tag: index for index, tag in enumerate(tags)}
    word_indices: defaultdict[str, int] = defaultdict(count().__next__)
    pair_words = np.array([word_indices[word] for word, _ in pairs])
    token_pairs = np.frombuffer(tokens, np.intc) % (len(pairs) + 1)
    pair_tags = np.array([tag_indices[tag] for _, tag in pairs])
    pair_counts = np.bincount(token_pairs)[:-1]
    return Corpus(list(word_indices), tags, pair_words, pair_tags, pair_counts, token_pairs)


def check_pair(pair: object) -> None:
    """Raise `ValueError` unless `pair` is two strings."""
    match pair:
        case [str(), str()]:
            return
    raise ValueError(f"a tagged sentence holds {pair!r}; {_EXPECTED_SENTENCE}")


def find_top_indices(counts: FloatArray | IntArray, limit: int) -> IntArray:
    """Return the indices of the `limit` largest counts, largest first. Ties keep their order."""
    return np.argsort(-counts, kind="stable")[:limit]
