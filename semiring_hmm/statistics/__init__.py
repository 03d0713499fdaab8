"""What applied statistics asks of a model: its chain, forecasts, residuals and standard errors."""

from .chain import dwell_times, stationary_distribution
from .forecasts import Forecast, forecast
from .frames import to_pandas
from .residuals import pseudo_residuals
from .summary import Summary

__all__ = [
    "Forecast",
    "Summary",
    "dwell_times",
    "forecast",
    "pseudo_residuals",
    "stationary_distribution",
    "to_pandas",
]
