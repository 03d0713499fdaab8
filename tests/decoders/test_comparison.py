import math
from functools import partial

import pytest
from fixtures import CASINO

import semiring_hmm as sh
from semiring_hmm import decoders

F, L = "fair", "loaded"
GAMES = [("1166", [F, F, L, L]), ("11", [F, F])]


def always_fair(trellis):
    return [F] * len(trellis)


def test_accuracies_match_known_values():
    outcome = sh.compare_decoders(CASINO, GAMES, [always_fair])["always_fair"]
    assert outcome.position.value == pytest.approx(4 / 6)
    assert outcome.segment.value == pytest.approx(2 * 1 / (3 + 2))
    assert outcome.sequence == (0.5, 0, 1)
    logs = [math.log(0.5 * 0.95 ** (n - 1) / 6**n) for n in (4, 2)]
    assert (outcome.impossible, outcome.log_prob) == (0, pytest.approx(sum(logs) / 2))


def test_impossible_paths_are_counted_under_batch_constraints():
    batch = CASINO.batch(["1166", "11"]).allow([{3: L}, None])
    comparison = sh.compare_decoders(
        batch, [truth for _, truth in GAMES], [always_fair, sh.viterbi]
    )
    assert [outcome.impossible for outcome in comparison.values()] == [0.5, 0]


def test_intervals_are_seeded_and_paired():
    games = CASINO.sample_many(12, 10, seed=0)
    named = {"a": sh.viterbi, "b": partial(decoders.hybrid, alpha=1)}
    first, again = (sh.compare_decoders(CASINO, games, named, repeats=1) for _ in range(2))
    value, low, high = first["a"].position
    assert low < value < high and first["a"].position == again["a"].position
    assert first.difference("a", "b") == (0, 0, 0)
    assert first.records()[0]["position_low"] == low


def test_names_are_escaped_in_every_table():
    comparison = sh.compare_decoders(CASINO, GAMES, {"<b>a|b</b>\n": always_fair})
    assert "<b>" not in comparison._repr_html_()
    assert r"\<b\>a\|b\</b\>\\n" in comparison.table("github")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no sequence"),
        (["1166"], {}, "item 0 of data must be a pair"),
        ([GAMES[0], ("11", [F])], {}, "truth of sequence 1"),
        ([("1", ["bent"])], {}, "bent"),
        (GAMES, {"confidence": 2}, "confidence"),
        (GAMES, {"decoders": [sh.viterbi, sh.viterbi]}, "two decoders are named"),
    ],
)
def test_invalid_input_raises_value_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        sh.compare_decoders(CASINO, data, **options)
