"""The tagger: it builds a graph and scores, and leaves all decoding to the engine."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

import semiring_hmm as sh

from .._util.arrays import Float64Array
from .._util.files import FileName
from .._util.gc import pause_collector
from . import storage
from .corpus import TaggedSentence, check_pair, encode_corpus
from .entities import EntityScores, is_bio_tag, score_entities
from .evaluation import Evaluation
from .labels import select_labels
from .layout import DEFAULT_COLUMN, Column
from .lexicon import Lexicon, estimate_lexicon
from .transitions import Transitions, count_labels, estimate_transitions

LEXICALIZED_WORD_COUNT = 500
CANDIDATE_FLOOR = 0.0005
BEAM_THRESHOLD = 6.0
CHUNK_WORD_COUNT = 30_000
"""Sentences go to the engine in chunks of about this many words, which bounds the memory."""


class Tagging(NamedTuple):
    """One tagging of a sentence, from `Tagger.k_best`.

    Attributes:
        tagged: The `(word, tag)` pairs.
        log_prob: The natural log of the joint score of the words and tags.
        probability: The probability of these tags, given the words.
    """

    tagged: TaggedSentence
    log_prob: float
    probability: float


class Tagger:
    """A hidden Markov part-of-speech tagger. Make one with `train` or `load`.

    Attributes:
        tags: The tag set, sorted.
        graph: The transitions. Its states are `TagState`s.
        column: The name or index of the tag column that the command line reads and writes.
        word_column: That of the word column, or None for each file's default.
    """

    def __init__(
        self,
        transitions: Transitions,
        lexicon: Lexicon,
        column: Column = DEFAULT_COLUMN,
        word_column: Column | None = None,
    ) -> None:
        self.tags = transitions.tags
        self.graph = transitions.build_graph()
        self.column = column
        self.word_column = word_column
        self._transitions = transitions
        self._lexicon = lexicon
        self._label_tags = transitions.labels.tags
        self._state_tags = np.array(self.tags, object)[self._label_tags[self.graph.labels]]
        self.beam = sh.Beam(threshold=BEAM_THRESHOLD)
        lexicon.prepare()

    @property
    def beam(self) -> sh.Beam | None:
        """The pruning of `tag`, `tag_sents` and `evaluate`. Set it to None for exact search."""
        return self._decode.beam

    @beam.setter
    def beam(self, beam: sh.Beam | None) -> None:
        self._decode = sh.PreparedViterbi(self.graph, beam)

    @classmethod
    def train(
        cls,
        sentences: Iterable[Iterable[Sequence[str]]],
        *,
        order: int = 3,
        lexicalized: bool | int = True,
        candidate_floor: float = CANDIDATE_FLOOR,
    ) -> Self:
        """Estimate a tagger from tagged sentences.

        Args:
            sentences: Sentences of `(word, tag)` pairs, which are read once.
            order: 2 for a bigram model, 3 for a trigram model.
            lexicalized: Whether the most frequent words, and capitalised words, get states of
                their own. An integer sets the number of words, which is otherwise 500.
            candidate_floor: A word may take the tags it had in training, and any other that is
                more than this fraction as likely as its likeliest. With 0 it may take any tag.

        Returns:
            The tagger.

        Raises:
            ValueError: An option is out of range, or `sentences` has no word, has over 2,000
                distinct tags, or holds something other than a pair of strings.
        """
        if order not in (2, 3):
            raise ValueError(f"order is {order!r}; expected 2 or 3")
        if not isinstance(lexicalized, Integral | np.bool) or lexicalized < 0:
            raise ValueError(f"lexicalized is {lexicalized!r}; expected a bool or an integer >= 0")
        if not 0 <= candidate_floor <= 0.5:
            raise ValueError(f"candidate_floor is {candidate_floor!r}; expected 0 to 0.5")
        if isinstance(lexicalized, bool | np.bool):
            lexicalized = LEXICALIZED_WORD_COUNT if lexicalized else 0
        corpus = encode_corpus(sentences)
        labels = select_labels(corpus, lexicalized)
        pair_labels = labels.table[
            labels.get_rows(corpus.words)[corpus.pair_words], corpus.pair_tags
        ]
        sequence = np.append(pair_labels, len(labels))[corpus.tokens]
        label_counts = count_labels(sequence)[:-1]
        return cls(
            estimate_transitions(sequence, corpus.tags, labels, order),
            estimate_lexicon(corpus, labels, label_counts, float(candidate_floor)),
        )

    def save(self, path: FileName) -> None:
        """Write the tagger to a file. After any failure, an existing file is unchanged.

        Args:
            path: The output file.

        Raises:
            ValueError: `column` or `word_column` is neither a name nor an index.
            OSError: The file cannot be written.
        """
        storage.write_tagger(path, self._transitions, self._lexicon, self.column, self.word_column)

    @classmethod
    def load(cls, path: FileName) -> Self:
        """Read a file that `save` wrote. No code from the file is executed.

        Args:
            path: The input file.

        Returns:
            The tagger, with the default `beam`.

        Raises:
            ValueError: The file is not a saved tagger, is corrupt, or has a newer format version.
            TooLargeError: Its content does not fit in the available memory.
            OSError: The file cannot be opened.
        """
        return cls(*storage.read_tagger(path))

    def knows(self, word: str) -> bool:
        """Test whether a word is in the vocabulary.

        Args:
            word: The word. Case matters.

        Returns:
            Whether it occurred in training.
        """
        return word in self._lexicon.words

    def tag(self, words: Iterable[str]) -> TaggedSentence:
        """Find the best tagging of one sentence, pruned by `beam`.

        Args:
            words: The words of one sentence.

        Returns:
            A `(word, tag)` pair for each word.

        Raises:
            TypeError: `words` is a string, or holds something other than strings.
        """
        words = _to_word_list(words)
        return list(zip(words, self._decode_tags(words), strict=True))

    def tag_sents(self, sentences: Iterable[Iterable[str]]) -> list[TaggedSentence]:
        """Tag many sentences, several times faster than `tag` does.

        Args:
            sentences: The words of each sentence.

        Returns:
            For each sentence, the result of `tag`.

        Raises:
            TypeError: A sentence is a string, or holds something other than strings.
        """
        chunks = split_into_chunks(map(_to_word_list, sentences), len)
        return list(chain.from_iterable(map(self._tag_chunk, chunks)))

    @pause_collector()
    def _tag_chunk(self, sentences: list[list[str]]) -> list[TaggedSentence]:
        lengths, words = list(map(len, sentences)), list(chain.from_iterable(sentences))
        return _split(list(zip(words, self._decode_tags(words, lengths), strict=True)), lengths)

    def _decode_tags(self, words: list[str], lengths: list[int] | None = None) -> list[str]:
        if not words:
            return []
        lengths = lengths and list(filter(None, lengths))
        states = self._decode(*self._lexicon.compute_scores(words), lengths)
        tags: list[str] = self._state_tags.take(states).tolist()
        return tags

    def trellis(self, words: Iterable[str]) -> sh.Trellis:
        """Build a sentence's trellis, for any algorithm or semiring.

        Args:
            words: The words of one sentence.

        Returns:
            A trellis on the part of `graph` that the sentence can reach. Each path is one tagging.

        Raises:
            TypeError: `words` is a string, or holds something other than strings.
            ValueError: `words` is empty.
        """
        words = _to_word_list(words)
        if not words:
            raise ValueError("words is empty; expected at least one word")
        offsets, labels, log_scores = self._lexicon.compute_scores(words)
        graph = self._transitions.build_graph(
            self._transitions.find_reachable_states(offsets, labels)
        )
        return sh.Trellis(graph, sh.SparseScores(offsets, labels, log_scores))

    def tags_of(self, path: sh.Path) -> list[str]:
        """Read the tags of a path.

        Args:
            path: A path through a result of `trellis`.

        Returns:
            A tag for each word.
        """
        return [state.tag for state in path.states]

    def k_best(self, words: Iterable[str], k: int) -> list[Tagging]:
        """Find the best taggings of one sentence, without pruning.

        Args:
            words: The words of one sentence.
            k: The maximum number of taggings.

        Returns:
            Up to `k` distinct taggings, best first.

        Raises:
            TypeError: `words` is a string, or holds something other than strings.
            ValueError: `k` is less than 1.
        """
        words = _to_word_list(words)
        if not words:
            return [Tagging([], 0.0, 1.0)]
        trellis = self.trellis(words)
        total = sh.log_likelihood(trellis)
        return [
            Tagging(
                list(zip(words, self.tags_of(path), strict=True)),
                path.log_prob,
                min(1.0, float(np.exp(path.log_prob - total))),
            )
            for path in sh.k_best(trellis, k)
        ]

    def tag_probabilities(self, words: Iterable[str]) -> Float64Array:
        """Compute the posterior of each tag at each word, without pruning.

        Args:
            words: The words of one sentence.

        Returns:
            An array of shape `(len(words), len(tags))`, whose rows sum to one.

        Raises:
            TypeError: `words` is a string, or holds something other than strings.
        """
        words = _to_word_list(words)
        probabilities = np.zeros((len(words), len(self.tags)))
        if words:
            trellis = self.trellis(words)
            posteriors, state_tags = sh.posteriors(trellis), self._label_tags[trellis.graph.labels]
            positions, states = posteriors.nonzero()
            np.add.at(probabilities, (positions, state_tags[states]), posteriors[positions, states])
        return probabilities

    def tag_with_confidence(self, words: Iterable[str]) -> list[tuple[str, str, float]]:
        """Tag one sentence as `tag` does, and add the posterior of each tag.

        Args:
            words: The words of one sentence.

        Returns:
            A `(word, tag, probability)` tuple for each word.

        Raises:
            TypeError: `words` is a string, or holds something other than strings.
        """
        words = _to_word_list(words)
        return [
            (word, tag, min(1.0, float(probabilities[self.tags.index(tag)])))
            for (word, tag), probabilities in zip(
                self.tag(words), self.tag_probabilities(words), strict=True
            )
        ]

    def evaluate(self, gold: Iterable[Iterable[Sequence[str]]]) -> Evaluation:
        """Tag the words of tagged sentences and compare the tags, in constant memory.

        Args:
            gold: Sentences of `(word, tag)` pairs, which are read once.

        Returns:
            The accuracies, the confusions and, for BIO tags, the entity scores.

        Raises:
            ValueError: `gold` has no word, or holds something other than a pair of strings.
        """
        outcomes: Counter[tuple[str, str, bool]] = Counter()
        entities: EntityScores | None = EntityScores()
        sentence_count = 0
        for chunk in split_into_chunks(filter(None, map(list, gold)), len):
            pairs = list(chain.from_iterable(chunk))
            for pair in pairs:
                check_pair(pair)
            words = [word for word, _ in pairs]
            lengths = list(map(len, chunk))
            predicted = self._decode_tags(words, lengths)
            gold_tags = [tag for _, tag in pairs]
            outcomes.update(zip(gold_tags, predicted, map(self.knows, words), strict=True))
            if entities and all(map(is_bio_tag, {*gold_tags, *predicted})):
                entities += score_entities(_split(gold_tags, lengths), _split(predicted, lengths))
            else:
                entities = None
            sentence_count += len(chunk)
        if not outcomes:
            raise ValueError("gold has no tagged word; expected at least one")
        return Evaluation(sentence_count, outcomes, entities)

    def accuracy(self, gold: Iterable[Iterable[Sequence[str]]]) -> float:
        """Compute `evaluate(gold).accuracy`.

        Args:
            gold: Sentences of `(word, tag)` pairs, which are read once.

        Returns:
            The fraction of words tagged as in `gold`.

        Raises:
            ValueError: `gold` has no word, or holds something other than a pair of strings.
        """
        return self.evaluate(gold).accuracy

    def __repr__(self) -> str:
        return (
            f"<Tagger: {len(self.tags):,} tags, {len(self._lexicon.words):,} words, "
            f"{len(self._state_tags):,} states>"
        )


def split_into_chunks[Item](
    sentences: Iterable[Item], get_length: Callable[[Item], int], limit: int = CHUNK_WORD_COUNT
) -> Iterator[list[Item]]:
    """Yield lists of consecutive sentences, each ending once it has `limit` words."""
    chunk: list[Item] = []
    word_count = 0
    for sentence in sentences:
        chunk.append(sentence)
        word_count += get_length(sentence) or 1
        if word_count >= limit:
            yield chunk
            chunk, word_count = [], 0
    if chunk:
        yield chunk


def _split[Item](items: list[Item], lengths: Iterable[int]) -> list[list[Item]]:
    return [items[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def _to_word_list(words: Iterable[str]) -> list[str]:
    if type(words) is list:
        return words
    if isinstance(words, str | bytes):
        raise TypeError(f"words is the string {words[:40]!r}; expected a list of words")
    return list(words)
