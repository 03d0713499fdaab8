import numpy as np
import pytest
from numpy.testing import assert_array_equal

from semiring_hmm._util.arrays import should_copy, to_array, to_int_array, to_numeric_array
from semiring_hmm._util.validation import make_rng

MATRIX = np.array([[0.5, 1.0], [2.0, -4.0]])


def test_torch_tensors_convert():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(MATRIX, requires_grad=True)
    rows, scalars = list(tensor), [list(row) for row in tensor]
    for values in (tensor, tensor.bfloat16(), tensor.half(), tensor.to_sparse(), rows, scalars):
        assert_array_equal(to_numeric_array(values, "scores", (2, None)), MATRIX)
    assert to_int_array(torch.tensor([3, 1]), "lengths").tolist() == [3, 1]


def test_masked_entries_become_nan_or_none():
    masked = np.ma.masked_less(MATRIX, 0)
    for values in (masked, list(masked)):
        assert_array_equal(to_array(values, "scores"), [[0.5, 1], [2, np.nan]])
    assert to_array(np.ma.masked_equal([2**60 + 1, 0], 0), "x").tolist() == [2**60 + 1, None]
    assert type(to_int_array(np.ma.array([1, 2]), "lengths")) is np.ndarray


def test_pyarrow_and_pandas_convert():
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    frame = pd.DataFrame(MATRIX, columns=["a", "b"])
    for values in (frame, pa.table(frame), pa.array(MATRIX.tolist())):
        assert_array_equal(to_array(values, "scores"), MATRIX)
    symbols = pa.array(["a", None, "b"])
    for values in (symbols, symbols.dictionary_encode(), pa.chunked_array([symbols]), [*symbols]):
        assert to_array(values, "sequence").tolist() == ["a", None, "b"]
    assert_array_equal(to_array(pa.array([1.5, None]), "sequence"), [1.5, np.nan])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1], [2, 3]], "lengths .* rows differ in length"),
        ([[1], [2]], r"lengths has shape \(2, 1\)"),
        ([1.5], "lengths has dtype float64"),
        (np.ma.masked_equal([1, 0], 0), "lengths has dtype object"),
    ],
)
def test_invalid_integer_array_raises_value_error(values, message):
    with pytest.raises(ValueError, match=message):
        to_int_array(values, "lengths")


def test_only_a_mapped_file_is_shared_by_default(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.uint8, "w+", shape=4)
    assert not should_copy(mapped, None) and not should_copy(mapped[1:], None)
    assert should_copy(mapped, True) and should_copy(mapped.copy(), None)
    assert should_copy(MATRIX, None) and not should_copy(MATRIX, False)


def test_random_state_is_a_seed():
    first, second = (make_rng(np.random.RandomState(3)).spawn(1)[0].random() for _ in range(2))
    assert first == second != make_rng(np.random.RandomState(4)).spawn(1)[0].random()
