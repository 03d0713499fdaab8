"""Results as JSON, as Markdown, and as a chart."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict
from statistics import geometric_mean

from tabulate import tabulate

from .inference import OPERATIONS


def get_label(cell):
    return f"{cell.workload}: {cell.case}: {cell.operation}"


def format_cell(cell):
    """Return text such as `4.1x, 3.2 ms (dynamax), 0.98 of baseline`."""
    text = f"{cell.seconds * 1e3:.4g} ms"
    if cell.speedup:
        text = f"{cell.speedup:.2f}x, {text} ({cell.fastest_peer})"
    if cell.reference_ratio:
        text += f" (ratio {cell.reference_ratio:.2f})"
    if cell.baseline_ratio:
        text += f", {cell.baseline_ratio:.2f} of baseline"
    return f"**{text}**" if cell.is_regression else text


def format_table(rows):
    return tabulate(rows, "keys", "github", floatfmt=".3g", intfmt=",")


def group_by_workload(cells):
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.workload].append(cell)
    return groups


def summarize(cells, attribute, find_worst):
    """Return a row for each workload, on the cells that have the ratio `attribute`."""
    groups = group_by_workload(cell for cell in cells if getattr(cell, attribute))
    if "long" in groups and "batch" in groups:
        groups["long and batch"] = groups["long"] + groups["batch"]
    rows = []
    for workload, group in groups.items():
        ratios = [getattr(cell, attribute) for cell in group]
        worst = group[ratios.index(find_worst(ratios))]
        rows.append(
            {
                "Workload": workload,
                "Cells": len(group),
                "Geometric mean": geometric_mean(ratios),
                "Worst": find_worst(ratios),
                "Worst cell": f"{worst.case}: {worst.operation}",
            }
        )
    return rows


def format_markdown(heading, cells, tables):
    parts = [heading]
    if rows := summarize(cells, "speedup", min):
        parts += ["## Speed over the fastest peer whose answer agrees", format_table(rows)]
    if rows := summarize(cells, "baseline_ratio", max):
        regressions = [f"- {get_label(c)} {format_cell(c)}" for c in cells if c.is_regression]
        parts += ["## Time over the baseline's", format_table(rows)]
        parts += ["\n".join([f"Cells over 10% slower: {len(regressions)}\n", *regressions]).strip()]
    for workload, group in group_by_workload(cells).items():
        rows = {}
        for cell in group:
            rows.setdefault(cell.case, {"Case": cell.case})[cell.operation] = format_cell(cell)
        parts += [f"## {workload}", format_table(list(rows.values()))]
        if failures := Counter(name for cell in group for name in cell.failures):
            counts = ", ".join(f"{name} in {count}" for name, count in failures.items())
            parts.append(f"Cells where a peer failed or gave another answer: {counts}.")
    for name, rows in tables.items():
        parts += [f"## {name}", format_table(rows)]
    return "\n\n".join(parts) + "\n"


def format_json(heading, cells, tables):
    properties = "fastest_peer", "speedup", "baseline_ratio"
    records = [asdict(cell) | {name: getattr(cell, name) for name in properties} for cell in cells]
    summary = summarize(cells, "speedup", min)
    results = {"run": heading, "summary": summary, "cells": records, "tables": tables}
    return json.dumps(results, indent=1)


def draw_chart(cells, path):
    """Draw a row for each case and a marker for each operation."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    cells = [cell for cell in cells if cell.speedup and cell.operation in OPERATIONS]
    labels = [f"{cell.workload}: {cell.case}" for cell in cells]
    rows = {label: row for row, label in enumerate(dict.fromkeys(labels))}
    figure = Figure((9, 1.5 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for operation, marker in zip(OPERATIONS, "os^D", strict=True):
        indices = [i for i, cell in enumerate(cells) if cell.operation == operation]
        points = [cells[i].speedup for i in indices], [rows[labels[i]] for i in indices]
        axes.scatter(*points, s=22, marker=marker, label=operation, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(list(rows.values()), list(rows), fontsize=8)
    axes.set(xlabel="Speed over the fastest peer whose answer agrees", ylim=(len(rows), -1))
    axes.grid(color="0.9")
    figure.legend(loc="outside upper right", ncols=len(OPERATIONS), frameon=False)
    figure.savefig(path, dpi=110)
