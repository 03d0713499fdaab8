import copy
import math
from itertools import product

import pytest

from semiring_hmm import interop

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close
TAGS = torch.tensor([[1, 2, 0, 1], [0, 1, 1, 2], [1, 0, 2, 2]])
MASK = torch.arange(4) < torch.tensor([[4], [1], [2]])


@pytest.fixture
def emissions():
    torch.manual_seed(0)
    return torch.randn(3, 4, 3, dtype=torch.float64).requires_grad_()


@pytest.fixture
def crf(emissions):
    layer = interop.CRF.from_tags(["O", "B-PER", "I-PER"], batch_first=True).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def enumerate_taggings(crf, rows):
    """Return the well-formed taggings of one sequence, and their log-likelihoods."""
    taggings = [
        tags
        for tags in product(range(3), repeat=len(rows))
        if (0, 2) not in zip((0, *tags), tags, strict=False)
    ]
    tags = torch.tensor(taggings)
    logs = rows[range(len(rows)), tags].sum(1) + crf.transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    logs = logs + crf.start_transitions[tags[:, 0]] + crf.end_transitions[tags[:, -1]]
    return tags, logs.log_softmax(0)


def compute_gradients(value, crf, emissions):
    cotangent = torch.linspace(-1, 2, value.numel(), dtype=value.dtype).view(value.shape)
    return value, torch.autograd.grad(
        value, (emissions, *crf.parameters()), cotangent, retain_graph=True
    )


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_equals_pytorch_crf(emissions, reduction, batch_first):
    reference = pytest.importorskip("torchcrf").CRF(3, batch_first).double()
    layer = interop.CRF(3, batch_first).double()
    layer.load_state_dict(reference.state_dict())
    scores, tags, mask = (x if batch_first else x.transpose(0, 1) for x in (emissions, TAGS, MASK))
    actual, expected = (
        compute_gradients(module(scores, tags, mask, reduction), module, emissions)
        for module in (layer, reference)
    )
    assert_close(actual, expected)
    assert layer.decode(scores, mask.byte()) == reference.decode(scores, mask)
    assert repr(layer) == repr(reference)


def test_mask_with_gaps_equals_enumeration(crf, emissions):
    mask = torch.tensor([[1, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0]]).bool()
    scores, tags = emissions.masked_fill(~mask[..., None], math.nan), TAGS.masked_fill(~mask, 99)
    actual = crf(scores, tags, mask, "none"), crf.entropy(scores, mask), crf.marginals(scores, mask)
    for index, (best, ranked) in enumerate(
        zip(crf.decode(scores, mask), crf.k_best(scores, 3, mask), strict=True)
    ):
        taggings, logs = enumerate_taggings(crf, emissions[index, mask[index]])
        marginals = torch.zeros_like(emissions[0])
        marginals[mask[index]] = (torch.eye(3)[taggings] * logs.exp()[:, None, None]).sum(0)
        is_correct = (taggings == tags[index, mask[index]]).all(1)
        expected = logs[is_correct][0], -logs.exp() @ logs, marginals
        for values in zip((x[index] for x in actual), expected, strict=True):
            assert_close(*(compute_gradients(value, crf, emissions) for value in values))
        top = logs.topk(3)
        assert [path for path, _ in ranked] == taggings[top.indices].tolist()
        assert [log for _, log in ranked] == pytest.approx(top.values.tolist())
        assert best == ranked[0][0]


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_partial_labels_sum_over_the_unknown_tags(crf, emissions, reduction):
    tags = torch.tensor([[1, -100, -1, 0]])
    taggings, logs = enumerate_taggings(crf, emissions[0])
    expected = logs[(taggings[:, 0] == 1) & (taggings[:, 3] == 0)].logsumexp(0)
    for labels in tags, (tags[..., None] == torch.arange(3)) | (tags[..., None] < 0):
        actual = crf(emissions[:1], labels, reduction=reduction).sum()
        assert_close(*(compute_gradients(x, crf, emissions) for x in (actual, expected)))


def test_forbidden_tags_give_minus_infinity_and_zero_gradient(crf, emissions):
    values = crf(emissions, TAGS, reduction="none")
    assert values[2] == crf(emissions, TAGS) == -math.inf
    actual, expected = values[values.isfinite()].sum(), crf(emissions[:2], TAGS[:2])
    assert_close(*(compute_gradients(x, crf, emissions) for x in (actual, expected)))


def test_empty_sequence_has_one_empty_tagging(crf, emissions):
    mask = MASK & torch.tensor([[True], [False], [True]])
    assert crf(emissions, TAGS, mask, "none")[1] == 0
    assert crf.decode(emissions, mask)[1] == []


def test_overflowed_score_gives_nan_for_its_sequence(crf, emissions):
    scores = emissions.clone()
    scores[1, 0, 1] = math.inf
    values = crf(scores, TAGS, MASK, "none")
    values.sum().backward()
    assert values.isnan().tolist() == [False, True, False]
    assert emissions.grad.isnan().flatten(1).any(1).tolist() == [False, True, False]


def test_bioes_allows_only_complete_entities():
    names = ["O", "B-X", "I-X", "E-X", "S-Y"]
    layer = copy.deepcopy(interop.CRF.from_tags(names))
    taggings = {
        "".join(names[tag][0] for tag in tags)
        for tags, _ in layer.k_best(torch.zeros(3, 1, 5), 99)[0]
    }
    single = {"".join(letters) for letters in product("OS", repeat=3)}
    assert taggings == single | {"BIE", "BEO", "BES", "OBE", "SBE"}
    assert set(layer.state_dict()) == {"start_transitions", "end_transitions", "transitions"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda crf, x: interop.CRF(0), "num_tags"),
        (lambda crf, x: interop.CRF(2, allowed_start=[True]), "allowed_start must have shape"),
        (lambda crf, x: interop.CRF(2, allowed_end=[0.5, 1]), "expected bools"),
        (lambda crf, x: interop.CRF.from_tags(["O", "NOUN"]), r"tags\[1\] is 'NOUN'"),
        (lambda crf, x: crf(x[0], TAGS), "emissions has shape"),
        (lambda crf, x: crf(x, TAGS.T), r"tags has shape \(4, 3\); expected \(3, 4\)"),
        (lambda crf, x: crf(x, TAGS + 1), "tags holds 3"),
        (lambda crf, x: crf(x, TAGS.float()), "expected integers"),
        (lambda crf, x: crf.decode(x, MASK.T), "mask has shape"),
        (lambda crf, x: crf(x, TAGS, reduction="average"), "reduction is 'average'"),
    ],
)
def test_invalid_argument_raises_value_error(crf, emissions, call, message):
    with pytest.raises(ValueError, match=message):
        call(crf, emissions)


def test_additive_mask_is_rejected():
    with pytest.raises(ValueError, match="mask holds -10000"):
        interop.CRF(3).decode(torch.zeros(2, 1, 3), torch.tensor([[0.0], [-1e4]]))
