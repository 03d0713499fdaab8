"""A cached kernel is loaded only if it was built under the same settings, by the same user."""

import os

import pytest

from semiring_hmm.compiler.cache import load_or_compile


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMIRING_HMM_CACHE", str(tmp_path / "kernels"))
    assert load_code(b"first") == load_code(b"second") == b"first"
    return tmp_path / "kernels"


def load_code(compiled_code):
    return load_or_compile("key", lambda name: compiled_code)[1]


@pytest.mark.parametrize("variable", ["NUMBA_BOUNDSCHECK", "NUMBA_OPT"])
def test_compiler_setting_is_part_of_the_key(variable, monkeypatch):
    monkeypatch.setenv(variable, "0")
    assert load_code(b"other") == b"other"


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_directory_that_others_can_write_is_not_read(cache_directory):
    cache_directory.chmod(0o777)
    assert load_code(b"other") == b"other"
