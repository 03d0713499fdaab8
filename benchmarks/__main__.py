"""Times public calls beside other libraries, warm and in turns, and checks that answers agree.

Needs the `benchmark` extra. Exits with 1 if a peer that works in log space gives another answer.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from . import report
from .libraries import PEERS
from .race import race_case
from .resources import TABLES
from .silent_states import race_profile
from .workloads import OPERATIONS, cases

RACES = ("long", "batch", "left-to-right", "near-deterministic", "profile", "tiny", "hmmlearn")
BLAS_OVERRIDES = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes, models and data")
    for flag, choices in [
        ("workload", [*RACES, *TABLES]),
        ("operation", OPERATIONS),
        ("peer", list(dict.fromkeys(name.split()[0] for name in PEERS))),
    ]:
        parser.add_argument(
            f"-{flag[0]}", f"--{flag}", nargs="+", choices=choices, default=choices, metavar="NAME",
            help=f"only some of: {', '.join(choices)}",
        )  # fmt: skip
    parser.add_argument("-k", "--case", default="", help="only cases whose name holds this text")
    parser.add_argument("--quick", action="store_true", help="a tenth of the data, and one round")
    parser.add_argument(
        "--exhaustive", action="store_true", help="give the range workloads every shape, not five"
    )
    parser.add_argument(
        "--pomegranate14", metavar="PYTHON", help="an interpreter that has pomegranate 0.14"
    )
    parser.add_argument("--json", type=Path, help="where to write every timing")
    parser.add_argument("--markdown", type=Path, help="where to write the tables as well")
    parser.add_argument("--chart", type=Path, help="where to draw the speed-ups (.png or .svg)")
    options = parser.parse_args()
    for path in filter(None, (options.json, options.markdown, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return options


def races(options, scale, rounds):
    for workload in filter(RACES.__contains__, options.workload):
        if workload == "profile":
            yield from race_profile(
                options.seed, scale, options.operation, options.pomegranate14, rounds
            )
            continue
        wanted = {"hmmlearn"} if workload in ("tiny", "hmmlearn") else set(options.peer)
        peers = {name: peer for name, peer in PEERS.items() if name.split()[0] in wanted}
        for case in cases(workload, options.seed, scale, options.exhaustive):
            if options.case in case.name:
                yield from race_case(case, options.operation, peers, rounds)


def main():
    options, started = parse(), time.perf_counter()
    if BLAS_OVERRIDES & set(os.environ):  # they would hold the peers' BLAS back
        environment = {k: v for k, v in os.environ.items() if k not in BLAS_OVERRIDES}
        return subprocess.call([sys.executable, "-m", __package__, *sys.argv[1:]], env=environment)

    def progress(text):
        print(f"{time.perf_counter() - started:4.0f} s  {text}", file=sys.stderr, flush=True)

    scale, rounds = (0.1, 1) if options.quick else (1, 3)
    cells, tables = [], {}
    try:
        for cell in races(options, scale, rounds):
            cells.append(cell)
            wrong = f"; wrong: {', '.join(cell.wrong)}" if cell.wrong else ""
            progress(
                f"{cell.workload}: {cell.case}: {cell.operation} {report.describe(cell)}{wrong}"
            )
        for name in filter(TABLES.get, options.workload):
            tables[name] = list(TABLES[name](np.random.default_rng(options.seed), scale))
            progress(name)
    finally:  # an interrupted run still reports what it has measured
        heading = f"Seed {options.seed}{', quick' * options.quick}. {report.machine()}."
        print(text := report.markdown(heading, cells, tables))
        if options.markdown:
            options.markdown.write_text(text, encoding="utf-8")
        if options.json:
            options.json.write_text(report.as_json(heading, cells, tables), encoding="utf-8")
        if options.chart and any(cell.peers for cell in cells):
            report.draw(cells, options.chart)
    for cell in (disputed := [cell for cell in cells if cell.disputed]):
        progress(f"ANSWERS DIFFER: {cell.workload}: {cell.case}: {cell.operation}: {cell.wrong}")
    return int(bool(disputed))


if __name__ == "__main__":
    sys.exit(main())
