"""Reads named columns of a CSV file, for the statistics examples."""

import csv

import pandas as pd


def read_columns(path, numeric_columns, text_columns=()):
    """Return those columns, or raise a `ValueError` that names the file and the cause."""
    try:
        frame = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
        if not set(expected := [*text_columns, *numeric_columns]) <= set(frame):
            raise ValueError(f"the header has the columns {list(frame)}; expected {expected}")
        return frame[expected].astype(dict.fromkeys(numeric_columns, float))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
