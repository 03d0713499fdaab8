"""Labels: tags, refined by their word. Transitions run between labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._util.arrays import IntArray
from .corpus import Corpus, find_top_indices

KIND_PLAIN, KIND_CAPITALIZED, KIND_FIRST_WORD = 0, 1, 2
"""Kinds of label. Kind `KIND_FIRST_WORD + n` belongs to the nth lexicalised word, in any case."""

MIN_LABEL_COUNT = 4
MAX_REFINED_LABELS = 1200
"""Arcs grow with the square of the labels, so only the most frequent refinements get one."""


@dataclass(frozen=True)
class Labels:
    """The labels of a model. Every tag has a plain one.

    They are in order of kind, so that the arcs for one word's candidates share cache lines.
    """

    words: list[str]
    """The lexicalised words, in lower case."""
    tags: IntArray
    kinds: IntArray

    def __len__(self) -> int:
        return len(self.tags)

    def get_row(self, word: str) -> int:
        """Return the word's row of `table`."""
        return self._word_rows.get(word.lower(), 0) + word[:1].isupper()

    def get_rows(self, words: Sequence[str]) -> IntArray:
        return np.fromiter(map(self.get_row, words), np.intp, len(words))

    @cached_property
    def _word_rows(self) -> dict[str, int]:
        return {word: 2 * index for index, word in enumerate(self.words, 1)}

    @cached_property
    def table(self) -> IntArray:
        """The most specific label for a (row, tag). Odd rows are for capitalised words."""
        indices = np.arange(len(self), dtype=np.int32)
        plain = indices[self.kinds == KIND_PLAIN]
        table = np.tile(plain, (len(self.words) + 1, 2, 1))
        capitalized = indices[self.kinds == KIND_CAPITALIZED]
        table[:, 1, self.tags[capitalized]] = capitalized
        lexical = indices[self.kinds >= KIND_FIRST_WORD]
        table[self.kinds[lexical] - KIND_FIRST_WORD + 1, :, self.tags[lexical]] = lexical[:, None]
        return table.reshape(-1, len(plain))


def select_labels(corpus: Corpus, word_limit: int) -> Labels:
    """Add labels for `word_limit` frequent words and, unless that is 0, for capitalised words."""
    tag_count = len(corpus.tags)
    keys = np.arange(tag_count)  # A label's key is kind * tag_count + tag.
    words: list[str] = []
    if word_limit:
        indices: dict[str, int] = {}
        lowered = np.array([indices.setdefault(w.lower(), len(indices)) for w in corpus.words])
        frequent_words = find_top_indices(
            np.bincount(lowered, corpus.word_counts), min(word_limit, MAX_REFINED_LABELS)
        )
        spellings = list(indices)
        words = [spellings[index] for index in frequent_words]
        word_kinds = np.full(len(spellings), KIND_PLAIN)
        word_kinds[frequent_words] = KIND_FIRST_WORD + np.arange(len(frequent_words))
        capitalized = np.array([word[:1].isupper() for word in corpus.words])
        kinds = np.maximum(word_kinds[lowered], capitalized * KIND_CAPITALIZED)
        counts = np.bincount(
            kinds[corpus.pair_words] * tag_count + corpus.pair_tags, corpus.pair_counts
        )
        counts[:tag_count] = 0
        refined = find_top_indices(counts, MAX_REFINED_LABELS)
        keys = np.concatenate([keys, refined[counts[refined] >= MIN_LABEL_COUNT]])
    kinds, tags = np.divmod(np.sort(keys), tag_count)
    return Labels(words, tags, kinds)
