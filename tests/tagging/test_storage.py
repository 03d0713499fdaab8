import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from semiring_hmm.tagging import Tagger

WORDS = ["The", "glorious", "bear", "jumped", "88", "Zoë", "."]


@pytest.fixture
def saved_path(tagger, tmp_path):
    tagger.save(tmp_path / "model")
    return tmp_path / "model"


def rewrite_archive(path, header=(), **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    with open(path, "wb") as stream:
        np.savez(stream, **arrays | {name: edit(arrays[name]) for name, edit in changes.items()})


def test_loaded_and_unpickled_taggers_give_equal_scores(tagger, saved_path):
    for copy in Tagger.load(saved_path), pickle.loads(pickle.dumps(tagger)):
        assert copy.tags == tagger.tags
        assert copy.k_best(WORDS, 5) == tagger.k_best(WORDS, 5)


def test_any_string_round_trips(tmp_path):
    sentence = [("", "empty"), ("a\0", "nul\0"), ("\n", ""), ("\udc80", "😀")]
    Tagger.train([sentence] * 3, order=2).save(tmp_path / "model")
    assert Tagger.load(tmp_path / "model").tag([word for word, _ in sentence]) == sentence


def test_version_1_file_keeps_its_scores():
    """The file was trained on the `corpus` fixture. Never write it again."""
    best = Tagger.load(Path(__file__).with_name("version1.tagger")).k_best(WORDS, 1)[0]
    assert [tag for _, tag in best.tagged] == ["DET", "ADJ", "N", "V", "NUM", "N", "."]
    assert best.log_prob == pytest.approx(-33.22063, abs=1e-4)


def test_version_2_file_keeps_its_columns():
    """The file was trained on the `corpus` fixture. Never write it again."""
    tagger = Tagger.load(Path(__file__).with_name("version2.tagger"))
    assert (tagger.column, tagger.word_column) == ("ner", 1)
    assert tagger.k_best(WORDS, 1)[0].log_prob == pytest.approx(-33.22063, abs=1e-4)


def test_declared_array_size_is_checked_before_allocation(saved_path):
    with zipfile.ZipFile(saved_path, "a") as archive, archive.open("extra.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="declares shape"):
        Tagger.load(saved_path)


def test_newer_version_raises_value_error(saved_path):
    rewrite_archive(saved_path, {"version": 3})
    with pytest.raises(ValueError, match="version 3 tagger"):
        Tagger.load(saved_path)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: b"the\tDET\n",
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + bytes(20) + data[220:],
    ],
)
def test_corrupt_file_raises_value_error(saved_path, corrupt):
    saved_path.write_bytes(corrupt(saved_path.read_bytes()))
    with pytest.raises(ValueError, match=r"model is not a (saved|valid) tagger"):
        Tagger.load(saved_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"header": {"format": "something else"}},
        {"header": {"words": []}},
        {"candidate_labels": lambda labels: labels + 1},
        {"feature_weights": lambda weights: weights * np.nan},
        {"label_shares": lambda rows: rows[1:]},
        {"label_tags": lambda tags: tags.astype(object)},
    ],
)
def test_inconsistent_members_raise_value_error(saved_path, changes):
    rewrite_archive(saved_path, **changes)
    with pytest.raises(ValueError, match="model is not a valid tagger file"):
        Tagger.load(saved_path)


def test_failed_save_preserves_existing_file(tagger, saved_path, monkeypatch):
    def raise_disk_full(stream, **arrays):
        stream.write(b"half")
        raise OSError("no space")

    old_content = saved_path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        tagger.save(saved_path)
    assert saved_path.read_bytes() == old_content
    assert list(saved_path.parent.iterdir()) == [saved_path]
