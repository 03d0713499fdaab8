"""Accuracy overall and by known and unknown words, with the confusions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

lazy from tabulate import tabulate

from .entities import EntityScores, is_bio_tag


class Confusion(NamedTuple):
    """One kind of tagging error.

    Attributes:
        gold: The correct tag.
        predicted: The tag that the tagger gave.
        word_count: The number of words with this error.
    """

    gold: str
    predicted: str
    word_count: int


@dataclass(frozen=True)
class Evaluation:
    """The result of `Tagger.evaluate`. It prints as tables. Accuracies are fractions from 0 to 1.

    Attributes:
        sentence_count: The number of sentences that are not empty.
        outcomes: The number of words for each (gold tag, predicted tag, whether seen in training).
        entities: Entity precision, recall and F1, or None unless every tag is a BIO tag.
    """

    sentence_count: int
    outcomes: Counter[tuple[str, str, bool]] = field(repr=False)
    entities: EntityScores | None = None

    @property
    def word_count(self) -> int:
        """The number of words."""
        return self.outcomes.total()

    @property
    def known_word_count(self) -> int:
        """The number of words that occurred in training."""
        return sum(count for (_, _, is_known), count in self.outcomes.items() if is_known)

    @property
    def unknown_word_count(self) -> int:
        """The number of words that did not occur in training."""
        return self.word_count - self.known_word_count

    @property
    def accuracy(self) -> float:
        """The accuracy on all words."""
        return (self._count_correct(True) + self._count_correct(False)) / self.word_count

    @property
    def known_accuracy(self) -> float | None:
        """The accuracy on known words, or None if there is none."""
        return self._count_correct(True) / count if (count := self.known_word_count) else None

    @property
    def unknown_accuracy(self) -> float | None:
        """The accuracy on unknown words, or None if there is none."""
        return self._count_correct(False) / count if (count := self.unknown_word_count) else None

    def _count_correct(self, is_known: bool) -> int:
        return sum(self.outcomes[tag, tag, is_known] for tag in {key[0] for key in self.outcomes})

    def confusions(self, limit: int | None = None) -> list[Confusion]:
        """List the errors.

        Args:
            limit: The maximum number to list, or None for all.

        Returns:
            The confusions, most frequent first.
        """
        errors: Counter[tuple[str, str]] = Counter()
        for (gold, predicted, _), count in sorted(self.outcomes.items()):
            if gold != predicted:
                errors[gold, predicted] += count
        return [Confusion(*tags, count) for tags, count in errors.most_common(limit)]

    def as_dict(self, confusions: int | None = 10) -> dict[str, object]:
        """Convert the figures for `json.dumps`.

        Args:
            confusions: The maximum number of confusions, or None for all.

        Returns:
            The keys `sentences`, `words`, `accuracy`, `known_words`, `known_accuracy`,
            `unknown_words`, `unknown_accuracy`, `confusions` and, for BIO tags, `entities`.
        """
        return {
            "sentences": self.sentence_count,
            "words": self.word_count,
            "accuracy": self.accuracy,
            "known_words": self.known_word_count,
            "known_accuracy": self.known_accuracy,
            "unknown_words": self.unknown_word_count,
            "unknown_accuracy": self.unknown_accuracy,
            "confusions": [
                {"gold": gold, "predicted": predicted, "count": count}
                for gold, predicted, count in self.confusions(confusions)
            ],
            **({"entities": self.entities.as_dict()} if self.entities else {}),
        }

    def format_report(self, confusions: int | None = 10) -> str:
        """Format the figures for a terminal.

        Args:
            confusions: The maximum number of confusions, or None for all.

        Returns:
            Tables of accuracies, entity scores and confusions.
        """
        accuracies = [
            ("overall", self.word_count, self.accuracy),
            ("known", self.known_word_count, self.known_accuracy),
            ("unknown", self.unknown_word_count, self.unknown_accuracy),
        ]
        headers = ("", "words", "accuracy")
        tables = [tabulate(accuracies, headers, floatfmt=".2%", intfmt=",", missingval="-")]
        tags = sorted({tag for gold, predicted, _ in self.outcomes for tag in (gold, predicted)})
        if self.entities:
            tables.append(str(self.entities))
        elif any(tag.startswith("B-") for tag in tags):
            other_tags = ", ".join(repr(tag) for tag in tags if not is_bio_tag(tag))
            tables.append(f"No entity scores, as these are not BIO tags: {other_tags}")
        if errors := self.confusions(confusions):
            headers = ("gold", "predicted", "count")
            tables.append(tabulate(errors, headers, intfmt=",", disable_numparse=[0, 1]))
        return "\n\n".join(tables)

    def __str__(self) -> str:
        return self.format_report()
