"""Entity precision, recall and F1 for BIO tags, as the CoNLL shared tasks define them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

lazy from tabulate import tabulate

_BIO_TAG = re.compile(r"O|[BIES](-.*)?")


@dataclass(frozen=True)
class EntityScores:
    """Entity counts and their micro-averaged scores. A score with a zero denominator is 0.

    Attributes:
        gold_counts: The number of gold entities of each type.
        predicted_counts: The number of predicted entities of each type.
        correct_counts: The number of those whose type and both boundaries equal a gold entity's.
    """

    gold_counts: Counter[str] = field(default_factory=Counter)
    predicted_counts: Counter[str] = field(default_factory=Counter)
    correct_counts: Counter[str] = field(default_factory=Counter)

    @property
    def precision(self) -> float:
        """The fraction of predicted entities that are correct."""
        return self.correct_counts.total() / (self.predicted_counts.total() or 1)

    @property
    def recall(self) -> float:
        """The fraction of gold entities that were predicted."""
        return self.correct_counts.total() / (self.gold_counts.total() or 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)

    @property
    def by_type(self) -> dict[str, EntityScores]:
        """The scores of each entity type, sorted by type."""
        counters = self.gold_counts, self.predicted_counts, self.correct_counts
        return {
            name: EntityScores(*(Counter({name: counter[name]}) for counter in counters))
            for name in sorted(self.gold_counts | self.predicted_counts)
        }

    def as_dict(self) -> dict[str, object]:
        """Convert the scores for `json.dumps`.

        Returns:
            The keys `precision`, `recall`, `f1`, `gold`, `predicted` and `correct`, and `by_type`,
            which has the same six keys for each entity type.
        """
        by_type = {name: scores._get_figures() for name, scores in self.by_type.items()}
        return {**self._get_figures(), "by_type": by_type}

    def _get_figures(self) -> dict[str, float]:
        return {
            "gold": self.gold_counts.total(),
            "predicted": self.predicted_counts.total(),
            "correct": self.correct_counts.total(),
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
        }

    def __add__(self, other: EntityScores) -> EntityScores:
        return EntityScores(
            self.gold_counts + other.gold_counts,
            self.predicted_counts + other.predicted_counts,
            self.correct_counts + other.correct_counts,
        )

    def __str__(self) -> str:
        rows = [
            {"entities": name, **scores._get_figures()}
            for name, scores in [("overall", self), *self.by_type.items()]
        ]
        return str(tabulate(rows, "keys", floatfmt=".2%", intfmt=","))


def score_entities(
    gold: Iterable[Iterable[str]], predicted: Iterable[Iterable[str]]
) -> EntityScores:
    """Compare predicted entities with gold ones, as conlleval and seqeval's default mode do.

    Tags are `O`, or `B`, `I`, `E` or `S` with an optional type, as in `B-PER`. That covers IOB1,
    IOB2 and IOBES. An `I` or `E` tag that continues no entity of its type starts one.

    Args:
        gold: The correct tags, a list for each sentence.
        predicted: The predicted tags, with the same lengths as `gold`.

    Returns:
        The scores, overall and by entity type.

    Raises:
        ValueError: The lengths differ, a sentence is a string, or a tag is not a BIO tag.
    """
    scores = EntityScores()
    for index, (gold_tags, predicted_tags) in enumerate(zip_longest(gold, predicted)):
        gold_tags = _validate_tags(f"gold[{index}]", gold_tags)
        predicted_tags = _validate_tags(f"predicted[{index}]", predicted_tags)
        if len(predicted_tags) != len(gold_tags):
            raise ValueError(
                f"predicted[{index}] has length {len(predicted_tags)}; "
                f"expected {len(gold_tags)}, the length of gold[{index}]"
            )
        expected, actual = set(_find_entities(gold_tags)), set(_find_entities(predicted_tags))
        scores.gold_counts.update(name for name, _, _ in expected)
        scores.predicted_counts.update(name for name, _, _ in actual)
        scores.correct_counts.update(name for name, _, _ in expected & actual)
    return scores


def is_bio_tag(tag: object) -> bool:
    """Return whether `score_entities` accepts `tag`."""
    return isinstance(tag, str) and _BIO_TAG.fullmatch(tag) is not None


def _validate_tags(name: str, sentence: Iterable[str] | None) -> list[str]:
    if sentence is None:
        raise ValueError(f"{name} is missing; expected as many predicted sentences as gold ones")
    if isinstance(sentence, str):
        raise ValueError(f"{name} is the string {sentence!r}; expected a list of tags")
    tags = list(sentence)
    for position, tag in enumerate(tags):
        if not is_bio_tag(tag):
            raise ValueError(
                f"{name}[{position}] is {tag!r}; expected 'O' or a BIO tag such as 'B-PER'"
            )
    return tags


def _find_entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yield each entity's type, start and stop. Like seqeval, call a missing type `_`."""
    start, previous_prefix, previous_type = 0, "O", ""
    for position, tag in enumerate([*tags, "O"]):
        prefix, entity_type = tag[0], tag[2:] or "_"
        if not (previous_prefix in "BI" and prefix in "IE" and entity_type == previous_type):
            if previous_prefix != "O":
                yield previous_type, start, position
            start = position
        previous_prefix, previous_type = prefix, entity_type
