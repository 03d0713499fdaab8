"""The `semiring-hmm` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from .tagging import command as tagger
lazy from . import demo

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_STATUS_INTERRUPTED, _STATUS_BROKEN_PIPE = 130, 141


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Each command sets `run` to a function of the parsed arguments."""
    parser = argparse.ArgumentParser(
        prog="semiring-hmm", description="Hidden Markov models with pluggable semirings."
    )
    parser.add_argument("--version", action="version", version=version("semiring-hmm"))
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "work through a tutorial model, then define a semiring"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(
        run=lambda _: demo.print_demo()
    )
    tagger.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The arguments after the program's name. By default, those of the process.

    Returns:
        The exit status: 0, 1 for invalid input, 130 after Ctrl-C or 141 after a closed pipe.
    """
    try:
        arguments = build_parser().parse_args(argv)
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, and would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _STATUS_BROKEN_PIPE
    except KeyboardInterrupt:
        return _STATUS_INTERRUPTED
    except (ValueError, OSError) as error:
        print(f"semiring-hmm: error: {_format_error(error)}", file=sys.stderr)
        return 1
    return 0


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
