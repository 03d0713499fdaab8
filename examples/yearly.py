"""Reads a yearly series: a table with a header, and then a year and a number in each row."""

import csv
import math
import re
import sys
from pathlib import Path

import numpy as np

MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
NUMBER_START = re.compile(r"-?\.?\d")
YEAR = re.compile(r"-?\d{1,5}(\.0*)?")


def read_series(path):
    """Return the years and their values. A year that is absent, or has no value, is NaN."""
    try:
        series = parse_series(Path(path).read_text(encoding="utf-8-sig").splitlines())
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{path}: {error}")
    years = np.arange(min(series), max(series) + 1)
    return years, np.array([series.get(year, math.nan) for year in years])


def parse_series(lines):
    """Return a dict from year to value."""
    # The header may be a title, so the last row decides the delimiter.
    last_line = next((line for line in reversed(lines) if re.match(r"\W*\d", line)), "")
    delimiter = next((character for character in "\t;|," if character in last_line), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = {n: [*map(str.strip, row)] for n, row in enumerate(reader, 1) if "".join(row).strip()}
    if len(rows) < 2:
        raise ValueError(f"the file has {len(rows)} row(s); expected a header and then the data")

    (header_line, header), (second_line, second_row), *_ = rows.items()
    if not any(map(NUMBER_START.match, second_row)):
        raise ValueError(
            f"line {header_line} looks like a title row, as line {second_line} holds no data "
            f"either: {lines[second_line - 1]!r}; expected one header row before the data"
        )
    if YEAR.fullmatch(next(filter(None, header))):
        raise ValueError(f"line {header_line} holds data; expected a header, such as year,value")
    del rows[header_line]
    columns = sorted({i for row in rows.values() for i, cell in enumerate(row) if cell})
    if len(columns) > 2:  # ignore columns of text, such as remarks
        columns = [i for i in columns if any(map(NUMBER_START.match, get_column(rows, i)))]
    if len(columns) != 2:
        raise ValueError(f"{len(columns)} column(s) hold data; expected two, year and value")
    columns.sort(key=lambda i: "".join(header[i : i + 1]).lower() != "year")

    series = {}
    for line_number, year, value in zip(rows, *(get_column(rows, i) for i in columns), strict=True):
        try:
            if not YEAR.fullmatch(year):
                raise ValueError(f"the year is {year!r}; expected an integer")
            if (year := int(float(year))) in series:
                raise ValueError(f"the year {year} is repeated; expected one row for each year")
            series[year] = parse_value(value, delimiter)
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from None
    if list(series) not in (sorted(series), sorted(series, reverse=True)):
        raise ValueError(f"column {columns[0] + 1} is not sorted; expected years, in order")
    return series


def get_column(rows, index):
    return ["".join(row[index : index + 1]) for row in rows.values()]


def parse_value(text, delimiter):
    if text.lower() in MISSING_VALUES:
        return math.nan
    # Files with semicolons come from locales in which a point separates thousands.
    if re.fullmatch(rf"-?[1-9]\d{{0,2}}[{',.' if delimiter == ';' else ','}]\d{{3}}", text):
        raise ValueError(
            f"the separator in {text!r} may mark thousands or decimals; remove it, or add a decimal"
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the value is {text!r}; expected a finite number, or an empty cell")
    return value
