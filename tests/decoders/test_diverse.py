import pytest
from fixtures import COINS, with_options
from hypothesis import given
from hypothesis import strategies as st

import semiring_hmm as sh
from semiring_hmm import decoders, testing

TRELLISES = with_options(testing.trellises(possible=True, missing=True) | testing.score_trellises())


@given(TRELLISES, st.sampled_from([0, 0.3, 5]), st.data())
def test_each_path_maximizes_its_penalized_score(trellis, penalty, data):
    states, remaining = trellis.graph.emitting_states, testing.enumerate_paths(trellis)
    labels = data.draw(st.fixed_dictionaries(dict.fromkeys(states, st.sampled_from("pqr"))))
    paths = decoders.diverse_m_best(trellis, 4, penalty, labels)
    assert len(paths) == min(4, len(remaining))
    for rank, path in enumerate(paths):
        scores = {
            candidate.full: candidate.log_prob
            - penalty
            * sum(
                labels[state] == labels[other]
                for earlier in paths[:rank]
                for state, other in zip(candidate.states, earlier.states, strict=True)
            )
            for candidate in remaining
        }
        assert scores[path.full] == pytest.approx(max(scores.values()), abs=1e-9)
        index = [candidate.full for candidate in remaining].index(path.full)
        assert path.log_prob == pytest.approx(remaining.pop(index).log_prob)


def test_batch_with_silent_cycle_and_no_penalty_is_k_best():
    batch = COINS.batch(["TH", "TTHHH"])
    for actual, expected in zip(
        decoders.diverse_m_best(batch, 5, 0), sh.k_best(batch, 5), strict=True
    ):
        assert [p.log_prob for p in actual] == pytest.approx([p.log_prob for p in expected])


@pytest.mark.parametrize(("m", "penalty", "name"), [(0, 1, "m"), (2, -1, "penalty")])
def test_invalid_arguments_raise_value_error(m, penalty, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        decoders.diverse_m_best(COINS.trellis("H"), m, penalty)
