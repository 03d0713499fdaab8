"""Results as pandas objects, with the index of the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from ..trellis.path import Path
from .forecasts import Forecast
from .summary import Summary


def to_pandas(result: object, like: Any = None, columns: Sequence[object] | None = None) -> Any:
    """Return `result` as a pandas object, with the index of the sequence that it came from.

    Args:
        result: A `Path`; an array with a row for each position, such as posteriors or
            pseudo-residuals; a `Forecast`; a `Summary`; or a batch's list of them.
        like: The `Series` or `DataFrame` that was observed, or a list of them for a batch. A
            summary needs none.
        columns: The names of an array's columns, such as `model.emitting_states`.

    Returns:
        A `Series` for a path or a single column, and otherwise a `DataFrame`. A forecast's index
        continues that of `like` if it is regular, and otherwise counts the steps from 1.

    Raises:
        ValueError: `like` is not a pandas object, or does not have the length of `result`.
    """
    if isinstance(result, Summary):
        return pd.DataFrame(result.rows).set_index("parameter")
    if isinstance(like, list | tuple) and isinstance(result, list) and len(like) == len(result):
        return [to_pandas(*pair, columns) for pair in zip(result, like, strict=True)]
    if not isinstance(like, pd.Series | pd.DataFrame):
        raise ValueError(
            f"like is a {type(like).__name__}; expected the observed Series or DataFrame, "
            "or a list with one for each result"
        )
    if isinstance(result, Forecast):
        return _convert_forecast(result, like.index)
    values = result.states if isinstance(result, Path) else np.asarray(result)
    if (length := len(values) if np.iterable(values) else 0) != len(like):
        raise ValueError(f"result has {length} rows; expected {len(like)}, the length of like")
    if not isinstance(values, np.ndarray):
        return pd.Series(values, like.index, name="state")
    if columns is None and values.size == len(like):
        return pd.Series(values.ravel(), like.index)
    return pd.DataFrame(values, like.index, columns)


def _convert_forecast(forecast: Forecast, index: Any) -> Any:
    family, means = forecast.model.family, forecast.means
    names = getattr(family, "symbols", family.feature_names) or ()
    names = names if len(names) == means.shape[1] else range(means.shape[1])
    columns = [f"mean[{name}]" for name in names] if len(names) > 1 else ["mean"]
    columns += [f"state[{state}]" for state in forecast.model.emitting_states]
    values = np.hstack([means, forecast.state_probabilities])
    return pd.DataFrame(values, _extend_index(index, len(means)), columns)


def _extend_index(index: Any, horizon: int) -> Any:
    steps = np.arange(1, horizon + 1)
    if isinstance(index, pd.PeriodIndex) and len(index):
        if (np.diff(index.asi8) == index.freq.n).all():
            return pd.period_range(index[-1] + 1, periods=horizon, name=index.name)
    elif isinstance(index, pd.DatetimeIndex) and len(index):
        if frequency := index.freq or pd.DatetimeIndex(index, freq="infer").freq:
            return pd.date_range(index[-1], periods=horizon + 1, freq=frequency, name=index.name)[
                1:
            ]
    elif pd.api.types.is_integer_dtype(index) and len(gaps := np.unique(np.diff(index))) == 1:
        return pd.Index(index[-1] + gaps[0] * steps, name=index.name)
    return pd.Index(steps, name="step")
