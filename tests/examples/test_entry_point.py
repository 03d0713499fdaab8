import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("earthquakes", ["--max-states=2"], "BIC prefers 2 states"),
        ("nile", [], "after: 1899-1970"),
        ("gc_segments", ["--steps=1"], "\t20000\t"),
        ("pfam_search", [], "LuxC: 12 of 12 proteins"),
    ],
)
def test_example_runs_with_no_input_file(import_example, capsys, name, options, expected):
    import_example(name).main(options)
    assert expected in capsys.readouterr().out


def test_closed_pipe_prints_no_error(import_example):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, import_example("nile").__file__]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (process.returncode, process.stderr) == (141, b"")


def test_invalid_counts_exit_with_a_message(import_example, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("year,count\n1900,13\n1901,-2\n")
    monkeypatch.setattr(sys, "argv", ["earthquakes.py", str(tmp_path / "a.csv")])
    with pytest.raises(SystemExit, match=r"error: .*count"):
        import_example("entry_point").run_main(import_example("earthquakes").main)
