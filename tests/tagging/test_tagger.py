import math
import random
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest

import semiring_hmm as sh
from semiring_hmm import semirings as sr
from semiring_hmm.tagging import Tagger, lexicon, read_tagged, transitions

VARIANTS = [
    {"order": order, "lexicalized": lexicalized} for order in (2, 3) for lexicalized in (False, 5)
]
SHORT_SENTENCES = [["bear"], ["The", "bank", "race"], ["Zoë", "glorious", "bear", "88"]]


def get_tags(tagged):
    return [tag for _, tag in tagged]


def enumerate_taggings(tagger, words):
    """Return the log score of every tagging, from following each through the whole graph."""
    graph, trellis = tagger.graph, tagger.trellis(words)
    by_label = np.full((len(words), graph.n_labels), -math.inf)
    by_label[:, trellis.graph.labels] = trellis.scores
    scores = by_label[:, graph.labels]
    arcs = {}
    for (source, target), weight in zip(graph.arcs, graph.weights, strict=True):
        arcs.setdefault(source, []).append((target, weight))
    log_scores = {}
    for tagging in product(tagger.tags, repeat=len(words)):
        state, score = sh.START, 0.0
        for row, tag in zip(scores, tagging, strict=True):
            steps = [
                (target, math.log(weight) + row[graph.index(target)])
                for target, weight in arcs[state]
                if target is not sh.END and target.tag == tag
            ]
            steps = [step for step in steps if step[1] > -math.inf]
            if not steps:
                break
            [(state, step_score)] = steps
            score += step_score
        else:
            log_scores[tagging] = score + math.log(graph.transitions[state][sh.END])
    return log_scores


@pytest.mark.parametrize("floor", [0, 0.01])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_unpruned_results_equal_enumeration(corpus, variant, floor):
    tagger = Tagger.train(corpus, candidate_floor=floor, **variant)
    tagger.beam = None
    for words in SHORT_SENTENCES:
        scores = enumerate_taggings(tagger, words)
        ranked = sorted(scores, key=scores.get, reverse=True)
        total = sum(map(math.exp, scores.values()))
        if floor == 0:
            assert len(scores) == len(tagger.tags) ** len(words)

        assert tuple(get_tags(tagger.tag(words))) == ranked[0]
        best = tagger.k_best(words, 10)
        assert [b.log_prob for b in best] == pytest.approx([scores[t] for t in ranked[:10]])
        for tagging in best:
            score = scores[tuple(get_tags(tagging.tagged))]
            assert tagging.probability == pytest.approx(math.exp(score) / total)
        expected = np.zeros((len(words), len(tagger.tags)))
        for tagging, score in scores.items():
            expected[range(len(words)), list(map(tagger.tags.index, tagging))] += math.exp(score)
        np.testing.assert_allclose(tagger.tag_probabilities(words), expected / total)
        assert tagger.trellis(words).total(sr.COUNT) == len(scores)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_the_arcs_out_of_every_state_sum_to_one(corpus, variant):
    graph = Tagger.train(corpus, **variant).graph
    np.testing.assert_allclose(np.bincount(graph.sources, graph.weights), 1)


def test_trigram_weights_follow_the_witten_bell_formula(corpus):
    followers = defaultdict(Counter)
    for sentence in corpus:
        padded = [sh.START, sh.START, *get_tags(sentence), sh.END]
        for i in range(2, len(padded)):
            for length in range(3):
                followers[tuple(padded[i - length : i])][padded[i]] += 1

    def compute_probability(history, tag):
        counts = followers[history]
        if not history:
            return (counts[tag] + 0.5) / (counts.total() + 0.5 * len(counts))
        weight = transitions.TAG_BACKOFF * len(counts)
        return (counts[tag] + weight * compute_probability(history[1:], tag)) / (
            counts.total() + weight
        )

    graph = Tagger.train(corpus, lexicalized=False).graph
    assert any(state.previous == "DET" for state in graph.states)
    for (source, target), weight in zip(graph.arcs, graph.weights, strict=True):
        if source is not sh.START:
            history = (source.tag,) if source.previous is None else (source.previous, source.tag)
            assert weight == pytest.approx(
                compute_probability(history, getattr(target, "tag", sh.END))
            )
            assert getattr(target, "previous", None) in (None, source.tag)


def test_context_resolves_an_ambiguous_word(tagger):
    assert get_tags(tagger.tag(["the", "bear", "chased", "the", "cat", "."])) == [
        "DET",
        "N",
        "V",
        "DET",
        "N",
        ".",
    ]
    assert get_tags(tagger.tag(["Ann", "bear", "a", "burden", "."])) == [
        "NAME",
        "V",
        "DET",
        "N",
        ".",
    ]


@pytest.mark.parametrize(
    ("first", "second", "simpler_options"),
    [
        ("a/A x/X w/P", "b/B x/X w/Q", {"order": 2, "lexicalized": False}),
        ("a/X w/P", "b/X w/Q", {"order": 3, "lexicalized": False}),
    ],
)
def test_trigrams_and_lexicalisation_resolve_more_than_simpler_models(
    first, second, simpler_options
):
    gold = [[token.split("/") for token in line.split()] for line in (first, second)] * 30
    assert Tagger.train(gold, **simpler_options).accuracy(gold) < 1
    assert Tagger.train(gold, lexicalized=simpler_options["order"] == 3).accuracy(gold) == 1


def test_the_end_of_the_sentence_is_scored():
    tagger = Tagger.train([[("w", "LAST")], [("w", "FIRST"), ("x", "X")]] * 20, lexicalized=False)
    assert tagger.tag(["w"]) == [("w", "LAST")]
    assert tagger.tag(["w", "x"])[0] == ("w", "FIRST")


@pytest.mark.parametrize("letters", ["abcdefghij", "абвгдежзик", "αβγδεζηθικ", "כלמנסעפצקר"])
def test_unknown_words_are_tagged_by_spelling_in_any_script(letters):
    rng = random.Random(0)
    spellings = {
        "suffix": lambda stem: stem + letters[-2:],
        "prefix": lambda stem: letters[-2:] + stem,
        "hyphen": lambda stem: f"{stem[:3]}-{stem[3:]}",
        "plain": lambda stem: stem,
    }
    if letters.islower():
        spellings["capital"] = str.capitalize

    def sample_sentences(size):
        return [
            [(spell("".join(rng.choices(letters[:-2], k=7))), tag)]
            for tag, spell in list(spellings.items()) * size
        ]

    evaluation = Tagger.train(sample_sentences(60)).evaluate(sample_sentences(10))
    assert evaluation.unknown_accuracy == 1
    assert evaluation.known_accuracy is None


def test_rare_word_may_take_an_unseen_tag(corpus):
    tagger = Tagger.train([*corpus, [("Ann", "NAME"), ("notion", "V")]])
    assert get_tags(tagger.tag(["the", "notion", "chased", "Ann", "."]))[1] == "N"


def test_a_new_spelling_of_a_lexicalised_word_uses_its_states(tagger):
    state = sh.viterbi(tagger.trellis(["THE", "cat"])).states[0]
    assert (state.tag, state.word, state.previous) == ("DET", "the", sh.START)


def test_tag_sents_equals_tag_across_chunks_and_cache_resets(corpus, monkeypatch):
    monkeypatch.setattr(lexicon, "MAX_CACHED_WORDS", 10)
    monkeypatch.setattr(lexicon, "_BLOCK_CELLS", 64)
    rng = random.Random(0)
    vocabulary = [word + end for s in corpus[:9] for word, _ in s for end in ("", "", "s", "ed")]
    sentences = [rng.choices(vocabulary, k=rng.randrange(6)) for _ in range(300)]
    expected = list(map(Tagger.train(corpus).tag, sentences))
    assert Tagger.train(corpus).tag_sents(map(iter, sentences * 20)) == expected * 20


def test_confidence_is_the_probability_of_the_chosen_tag(tagger):
    words = SHORT_SENTENCES[-1]
    scored = tagger.tag_with_confidence(words)
    assert [(word, tag) for word, tag, _ in scored] == tagger.tag(words)
    for (_, tag, confidence), row in zip(scored, tagger.tag_probabilities(words), strict=True):
        assert confidence == pytest.approx(row[tagger.tags.index(tag)])


def test_a_users_semiring_runs_on_a_sentence(tagger):
    best = sh.Semiring(
        zero=-math.inf, one=0.0, plus=max, times=lambda a, b: a + b, lift=lambda f: f.log_prob
    )
    words = SHORT_SENTENCES[1]
    assert tagger.trellis(words).total(best) == pytest.approx(tagger.k_best(words, 1)[0].log_prob)


def test_empty_sentences_and_the_smallest_corpus():
    tagger = Tagger.train(iter([[], [("a", "X")]]))
    assert tagger.tag([]) == tagger.tag_sents([]) == tagger.tag_with_confidence([]) == []
    assert tagger.tag_sents([[], ("b", ""), []]) == [[], [("b", "X"), ("", "X")], []]
    assert [tagging.tagged for tagging in tagger.k_best(["a"], 3)] == [[("a", "X")]]


def test_arc_count_is_subcubic_in_tag_count():
    rng = random.Random(0)
    starts = [rng.randrange(400) for _ in range(3000)]
    gold = [[(f"w{n % 400}", f"T{n % 400}") for n in range(s, s + 8)] for s in starts]
    tagger = Tagger.train(gold)
    assert len(tagger.tags) == 400
    assert tagger.graph.n_arcs < 400**3 / 20
    assert get_tags(tagger.tag(["w7", "w8", "unseen", "w10"])) == ["T7", "T8", "T9", "T10"]


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ([[]], {}, "no tagged word"),
        ([("to", "TO")], {}, "pairs of strings"),
        ([["the/DET"]], {}, "holds 'the/DET'"),
        ([[("a", None)]], {}, r"holds \('a', None\)"),
        ([[("a", "X", "extra")]], {}, "pairs of strings"),
        ([[("a", "X")], 7], {}, r"sentences\[1\]"),
        ([[("X", str(n)) for n in range(2001)]], {}, "2001 distinct tags"),
        ([[("a", "X")]], {"order": 4}, "order is 4; expected 2 or 3"),
        ([[("a", "X")]], {"lexicalized": -1}, "lexicalized is"),
        ([[("a", "X")]], {"candidate_floor": math.nan}, "candidate_floor is"),
    ],
)
def test_invalid_training_input_raises_value_error(sentences, options, message):
    with pytest.raises(ValueError, match=message):
        Tagger.train(sentences, **options)


def test_invalid_words_raise_type_or_value_error(tagger):
    with pytest.raises(TypeError, match="expected a list of words"):
        tagger.tag("the cat")
    with pytest.raises(TypeError, match="expected a list of words"):
        tagger.tag_sents(["the", "cat"])
    for word in [("the", "DET"), ["the"], b"the", None]:
        with pytest.raises(TypeError, match="expected a string"):
            tagger.tag(["cat", word])
    with pytest.raises(ValueError, match="words is empty"):
        tagger.trellis([])
    with pytest.raises(ValueError, match="pairs of strings"):
        tagger.evaluate([["to", "be"]])


@pytest.mark.parametrize(("column", "min_accuracy"), [("upos", 0.945), ("xpos", 0.94)])
def test_accuracy_on_the_english_web_treebank(shared_data, column, min_accuracy):
    train, dev = (
        list(read_tagged(shared_data / "ud" / f"en_ewt-{split}.conllu.gz", column=column))
        for split in ("train", "dev")
    )
    tagger = Tagger.train(train)
    pruned = tagger.accuracy(dev)
    tagger.beam = None
    assert pruned > min_accuracy
    assert tagger.accuracy(dev) - pruned < 0.0002
