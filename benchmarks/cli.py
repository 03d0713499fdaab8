"""Times public calls beside other libraries, warm and in turns, and checks that answers agree.

Exits with 1 if the baseline, or a peer that works in log space, gives another answer.
The tagger has its own command: python -m benchmarks.tagging
"""

import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from . import (
    decoders,
    inference,
    lattices,
    layers,
    report,
    resources,
    semirings,
    silent_states,
    training,
)
from .environments import Environments, make_parser
from .libraries import PEERS
from .runner import Runner

SUITES = {
    **dict.fromkeys(inference.WORKLOADS, inference),
    "profile": silent_states,
    "lattice": lattices,
    "training": training,
    "semirings": semirings,
    "decoders": decoders,
    "layers": layers,
}
"""For each workload, the module whose `generate_benchmarks(workload, options)` yields it."""


def parse_arguments(arguments):
    parser = make_parser("benchmarks", __doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes, models and data")
    workloads = [*SUITES, *resources.TABLES]
    distributions = [peer.distribution for peer in PEERS.values()]
    peers = list(dict.fromkeys([*distributions, *layers.DISTRIBUTIONS]))
    for name, nargs, choices in ("workload", "+", workloads), ("peer", "*", peers):
        parser.add_argument(
            f"-{name[0]}", f"--{name}", nargs=nargs, choices=choices, default=choices,
            metavar="NAME", help=f"only these, from: {', '.join(choices)}",
        )  # fmt: skip
    parser.add_argument(
        "-o", "--operation", nargs="+", metavar="NAME",
        help=f"only these columns of the report, such as {', '.join(inference.OPERATIONS)}",
    )  # fmt: skip
    parser.add_argument("-k", "--case", default="", help="only cases whose name holds this text")
    parser.add_argument(
        "--exhaustive", action="store_true", help="give the range workloads every shape, not five"
    )
    parser.add_argument("--json", type=Path, help="where to write every timing")
    parser.add_argument("--markdown", type=Path, help="where to write the tables as well")
    parser.add_argument("--chart", type=Path, help="where to draw the speed-ups (.png or .svg)")
    options = parser.parse_args(arguments)
    for path in filter(None, (options.json, options.markdown, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no directory {path.parent}")
    options.scale, options.rounds = (0.1, 1) if options.quick else (1, options.rounds)
    return options


def generate_cells(options, environments):
    for workload in filter(SUITES.get, options.workload):
        for benchmark in SUITES[workload].generate_benchmarks(workload, options):
            if options.case in benchmark.name:
                peers = {
                    name: peer
                    for name, peer in benchmark.peers.items()
                    if peer.distribution in options.peer
                }
                runner = Runner(replace(benchmark, peers=peers), environments)
                yield from runner.run(options.rounds, options.operation)


def write_reports(options, heading, cells, tables):
    print(text := report.format_markdown(heading, cells, tables))
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")
    if options.json:
        options.json.write_text(report.format_json(heading, cells, tables), encoding="utf-8")
    if options.chart and any(
        cell.speedup and cell.operation in inference.OPERATIONS for cell in cells
    ):
        report.draw_chart(cells, options.chart)


def main(arguments=None):
    options, start = parse_arguments(arguments), time.perf_counter()

    def log_progress(text):
        print(f"{time.perf_counter() - start:4.0f} s  {text}", file=sys.stderr, flush=True)

    cells, tables = [], {}
    with closing(Environments(options)) as environments:
        try:
            for cell in generate_cells(options, environments):
                cells.append(cell)
                failures = "".join(f"; {name} {cause}" for name, cause in cell.failures.items())
                log_progress(f"{report.get_label(cell)} {report.format_cell(cell)}{failures}")
            for name in filter(resources.TABLES.get, options.workload):
                tables[name] = list(resources.generate_rows(name, options, environments))
                log_progress(name)
        finally:  # an interrupted run still reports what it has measured
            heading = f"Seed {options.seed}{', quick' * options.quick}. {environments.describe()}."
            write_reports(options, heading, cells, tables)
    if not cells and not tables:
        sys.exit("no cell matches --workload, --operation and --case")
    for cell in (disputed := [cell for cell in cells if cell.is_disputed]):
        log_progress(f"ANSWERS DIFFER: {report.get_label(cell)}: {cell.failures}")
    return int(bool(disputed))
