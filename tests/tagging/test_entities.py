import random

import numpy as np
import pytest

from semiring_hmm.tagging import Tagger, read_tagged, score_entities
from semiring_hmm.tagging import tagger as tagger_module

GOLD = [["B-PER", "I-PER", "O", "B-LOC"], ["B-LOC", "B-LOC"], []]
PREDICTED = [["B-PER", "O", "O", "B-LOC"], ["I-LOC", "B-ORG"], []]


def assert_equals_seqeval(scores, gold, predicted):
    metrics = pytest.importorskip("seqeval.metrics")
    report = metrics.classification_report(gold, predicted, output_dict=True, zero_division=0)
    del report["macro avg"], report["weighted avg"]
    actual = {
        name: {
            "precision": part.precision,
            "recall": part.recall,
            "f1-score": part.f1,
            "support": part.gold_counts.total(),
        }
        for name, part in (scores.by_type | {"micro avg": scores}).items()
    }
    assert actual == {name: pytest.approx(row, rel=1e-12) for name, row in report.items()}


def test_entity_needs_its_type_and_both_boundaries():
    scores = score_entities(GOLD, PREDICTED)
    assert (scores.precision, scores.recall, scores.f1) == (0.5, 0.5, 0.5)
    assert {name: part.f1 for name, part in scores.by_type.items()} == {
        "LOC": 0.8,
        "ORG": 0,
        "PER": 0,
    }
    assert score_entities(iter(GOLD), map(np.array, PREDICTED)) == scores


def test_scores_are_zero_without_entities():
    scores = score_entities([["O"]], [["O"]])
    assert (scores.precision, scores.recall, scores.f1, scores.by_type) == (0, 0, 0, {})


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
@pytest.mark.parametrize("suffixes", [["-PER", "-creative-work"], ["", "-A"]])
def test_random_tags_score_as_in_seqeval(prefixes, suffixes):
    rng = random.Random(0)
    tags = ["O", *(prefix + suffix for prefix in prefixes for suffix in suffixes)]
    gold = [rng.choices(tags, k=rng.randrange(8)) for _ in range(300)]
    predicted = [[rng.choice([tag, tag, rng.choice(tags)]) for tag in row] for row in gold]
    assert_equals_seqeval(score_entities(gold, predicted), gold, predicted)


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (PREDICTED[:2], r"predicted\[2\] is missing"),
        ([*PREDICTED, []], r"gold\[3\] is missing"),
        ([["O"]], r"predicted\[0\] has length 1; expected 4"),
        (["O"], r"predicted\[0\] is the string 'O'"),
        ([["O", "NOUN"]], r"predicted\[0\]\[1\] is 'NOUN'"),
        ([[0]], r"predicted\[0\]\[0\] is 0"),
    ],
)
def test_invalid_tags_raise_value_error(predicted, message):
    with pytest.raises(ValueError, match=message):
        score_entities(GOLD, predicted)


def test_evaluation_has_entity_scores_only_for_bio_tags(tagger, corpus):
    assert tagger.evaluate(corpus).entities is None
    sentence = [("Ann", "B-PER"), ("ran", "O")]
    entity_tagger = Tagger.train([sentence])
    repeats = tagger_module.CHUNK_WORD_COUNT // 2 + 1  # two chunks
    assert entity_tagger.evaluate([sentence] * repeats).entities.correct_counts == {"PER": repeats}
    evaluation = entity_tagger.evaluate([sentence, [("Bo", "b-per")]])
    assert evaluation.entities is None
    assert "not BIO tags: 'b-per'" in evaluation.format_report()


def test_wnut_scores_equal_seqeval(shared_data):
    sentences = list(read_tagged(shared_data / "ner" / "wnut17-train.conll.gz"))
    tagger, held_out = Tagger.train(sentences[:3000]), sentences[3000:]
    tagged = tagger.tag_sents([word for word, _ in sentence] for sentence in held_out)
    gold, predicted = ([[tag for _, tag in row] for row in rows] for rows in (held_out, tagged))
    evaluation = tagger.evaluate(held_out)
    assert 0.1 < evaluation.entities.f1 < 0.9 < evaluation.accuracy
    assert_equals_seqeval(evaluation.entities, gold, predicted)
