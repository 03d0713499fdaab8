"""A progress bar that appears only if training turns out to be slow."""

import time
from typing import Any, Self

lazy from tqdm import tqdm

_DELAY_SECONDS = 2.0


class Progress:
    """`is_shown` is True, False, or None to show a bar on a terminal after a delay."""

    offset = 0
    """The number of steps that were allotted to earlier restarts."""
    _bar: Any = None

    def __init__(self, step_count: int, is_shown: bool | None) -> None:
        self._step_count, self._is_shown = step_count, is_shown
        self._start_time = time.monotonic() + (0 if is_shown else _DELAY_SECONDS)

    def report_step(self, step: int, log_likelihood: float) -> None:
        if self._is_shown is False or time.monotonic() < self._start_time:
            return
        step += self.offset
        if self._bar is None:
            disable = False if self._is_shown else None
            self._bar = tqdm(total=self._step_count, initial=step, unit="step", disable=disable)
        self._bar.set_postfix_str(f"log-likelihood {log_likelihood:.10g}", refresh=False)
        self._bar.update(step - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
