import inspect
import math

import pytest

from semiring_hmm import interop

torch = pytest.importorskip("torch")
assert_close, reference_loss = torch.testing.assert_close, torch.nn.functional.ctc_loss
TARGETS = torch.tensor([[1, 1, 2], [2, 1, 9], [9, 9, 9], [2, 2, 9], [9, 9, 9], [1, 9, 9]])
INPUT_LENGTHS, TARGET_LENGTHS = [5, 2, 3, 2, 0, 0], [3, 2, 0, 2, 0, 1]
"""Sequences 3 and 5 have no alignment."""


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return torch.randn(5, 6, 4, dtype=torch.float64).requires_grad_()


def assert_equals_reference(logits, *args, **options):
    results = []
    for function in interop.ctc_loss, reference_loss:
        loss = function(logits.log_softmax(-1), *args, **options)
        results.append((loss, torch.autograd.grad(loss.square().sum(), logits)))
    assert_close(*results)


def test_signature_equals_pytorchs():
    actual, expected = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (interop.ctc_loss, reference_loss)
    )
    assert actual == expected


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("blank", [0, 3])
@pytest.mark.parametrize("targets", [TARGETS, TARGETS[TARGETS < 9].float()], ids=["padded", "flat"])
def test_batch_equals_pytorch(logits, targets, blank, reduction):
    assert_equals_reference(logits, targets, INPUT_LENGTHS, TARGET_LENGTHS, blank, reduction, True)


def test_one_sequence_equals_pytorch(logits):
    lengths = torch.tensor(5), torch.tensor(3)
    assert_equals_reference(logits[:, 0], TARGETS[0], *lengths, reduction="none")


def test_known_loss():
    loss = interop.ctc_loss(torch.full((3, 2), 0.5).log(), torch.tensor([1]), 3, 1)
    assert loss.item() == pytest.approx(-math.log(6 / 8))


def test_gradcheck_on_unnormalized_scores(logits):
    assert torch.autograd.gradcheck(
        lambda x: interop.ctc_loss(x, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS, 0, "none", True),
        logits,
        fast_mode=True,
    )


def test_target_with_no_alignment_gives_infinity_and_zero_gradient(logits):
    losses = interop.ctc_loss(logits, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS, reduction="none")
    losses[losses.isfinite()].sum().backward()
    assert (losses == math.inf).nonzero().flatten().tolist() == [3, 5]
    assert logits.grad.isfinite().all() and not logits.grad[:, 3:].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blank": 4}, "blank is 4"),
        ({"blank": 2}, r"label 2 of targets\[0\] is 2"),
        ({"target_lengths": [3] * 6}, r"label 2 of targets\[1\] is 9"),
        ({"target_lengths": [4] * 6}, r"target_lengths\[0\] is 4"),
        ({"input_lengths": [6] * 6}, r"input_lengths\[0\] is 6"),
        ({"input_lengths": [5]}, "input_lengths has 1 items; expected 6"),
        ({"targets": TARGETS + 0.5}, r"label 0 of targets\[0\] is 1.5"),
        ({"targets": TARGETS[:2]}, "targets has shape"),
        ({"targets": TARGETS.flatten()}, "targets has 18 labels; expected 8"),
        ({"reduction": "average"}, "reduction is 'average'"),
    ],
)
def test_invalid_argument_raises_value_error(logits, changes, message):
    valid = {"targets": TARGETS, "input_lengths": INPUT_LENGTHS, "target_lengths": TARGET_LENGTHS}
    with pytest.raises(ValueError, match=message):
        interop.ctc_loss(logits, **valid | changes)
