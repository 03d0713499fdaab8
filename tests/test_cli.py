import os
import subprocess
import sys

import pytest

from semiring_hmm import cli, demo


def test_demo_prints_the_tutorial_values(capsys):
    assert cli.main(["demo"]) == 0
    output = capsys.readouterr().out
    for expected in ("17143/16777216", "1 1 2 1", "1 2 1 1", "0.5174", "1.7404", "1.1576"):
        assert expected in output
    assert "plus=max, times=min" in output
    assert "exp(trellis.total(make_bottleneck())) = 0.125" in output


def test_command_is_required(capsys):
    with pytest.raises(SystemExit) as exit_info:
        cli.main([])
    assert exit_info.value.code == 2
    assert "demo" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ValueError("bad\nmodel"), 1, "semiring-hmm: error: bad model\n"),
        (FileNotFoundError(2, "No such file", "a"), 1, "semiring-hmm: error: a: No such file\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_failures_show_no_traceback(error, status, message, monkeypatch, capsys):
    def raise_error():
        raise error

    monkeypatch.setattr(demo, "print_demo", raise_error)
    assert cli.main(["demo"]) == status
    assert capsys.readouterr().err == message


def test_closed_pipe_prints_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-m", "semiring_hmm", "demo"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (process.returncode, process.stderr) == (141, b"")
