"""Finds the interpreter that has each peer, and keeps a worker process for each library."""

import argparse
import platform
import re
import shutil
import sys
from contextlib import suppress
from os import process_cpu_count
from pathlib import Path

from .worker import Worker

OURS, BASELINE = "semiring-hmm", "baseline"
SETUP_HELP = """\
environments:
  Each library runs, and is timed, in a worker process of its own. A peer comes
  from this environment if it is there, and otherwise from --peer-python or
  --pomegranate14. dynamax, pynini and python-crfsuite have no build for Python
  3.15, and pomegranate 0.14 (the last release with silent states) needs 3.10:

    pip install ".[benchmark]"
    python3.14 -m venv ../peers
    ../peers/bin/pip install dynamax scipy pynini python-crfsuite
    micromamba create -p ../pom14 -c conda-forge pomegranate=0.14 python=3.10
    python -m benchmarks --peer-python ../peers/bin/python --pomegranate14 ../pom14/bin/python

  To check every cell for regressions, against another checkout and no peers:

    git worktree add ../before COMMIT
    python -m benchmarks --baseline ../before --peer
"""


def make_parser(program, description):
    """Return a parser with the options that `Environments` reads."""
    parser = argparse.ArgumentParser(
        f"python -m {program}",
        description=description,
        epilog=SETUP_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for flag, content in (
        ("--peer-python", "peers with no build for this Python"),
        ("--pomegranate14", "pomegranate 0.14"),
    ):
        parser.add_argument(
            flag, type=_find_interpreter, metavar="PYTHON", help=f"an interpreter with {content}"
        )
    parser.add_argument(
        "--baseline",
        type=_find_checkout,
        metavar="DIRECTORY",
        help="another checkout of this library, to time in turns with this one",
    )
    parser.add_argument("--rounds", type=_parse_round_count, default=3, help="default: 3")
    parser.add_argument("--quick", action="store_true", help="a tenth of the data, and one round")
    return parser


def _find_interpreter(text):
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(path).absolute()  # resolving a symbolic link would leave the virtual environment


def _find_checkout(text):
    if not Path(text, "semiring_hmm", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no semiring_hmm package")
    return Path(text).absolute()


def _parse_round_count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


class Environments:
    """The workers of one run. `checkouts` has those of this library and of the baseline."""

    def __init__(self, options):
        self._interpreters = [sys.executable, options.peer_python, options.pomegranate14]
        self._peer_workers = {}
        self.checkouts = {OURS: Worker()}
        versions = self.checkouts[OURS].request("get_versions", [OURS, "numpy", "numba"])
        self._descriptions = [f"{name} {version}" for name, version in versions.items()]
        if options.baseline:
            self.checkouts[BASELINE] = Worker(checkout=options.baseline)
            self._descriptions.append(f"baseline {options.baseline}")

    def get_worker(self, peer):
        """Return the worker of a `Peer`, or None if no interpreter has it."""
        key = peer.distribution, peer.version_prefix
        if key not in self._peer_workers:
            self._peer_workers[key] = self._start_worker(*key)
        return self._peer_workers[key]

    def _start_worker(self, distribution, version_prefix):
        for interpreter in filter(None, self._interpreters):
            worker = Worker(interpreter)
            versions = worker.request("get_versions", [distribution])
            if (version := versions.get(distribution)) and version.startswith(version_prefix):
                self._descriptions.append(f"{distribution} {version} on {versions['Python']}")
                return worker
            worker.close()
        self._descriptions.append(f"{distribution} {version_prefix}* is not installed")
        print(f"warning: {self._descriptions[-1]}; see --help", file=sys.stderr)
        return None

    def describe(self):
        """Return the processor, and the version of each library that was used."""
        processor = platform.machine()
        with suppress(OSError, TypeError):
            processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
        return f"{processor}, {process_cpu_count()} cores; {', '.join(self._descriptions)}"

    def close(self):
        for worker in filter(None, [*self.checkouts.values(), *self._peer_workers.values()]):
            worker.close()
