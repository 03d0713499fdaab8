"""Runs a check under Hypothesis, and reports the smallest failure."""

import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._util.validation import validate_int
from ..models.hmm import HMM
from ..trellis import Batch, Trellis
from ._hypothesis import hypothesis, st
from .source import source_of
from .strategies import SIMPLIFIERS, Simplifier

_MAX_SHRINK_CALLS = 300
"""Shrinking stops after this many checks, so that a refutation takes bounded time."""

_LOGGER = logging.getLogger("semiring_hmm.testing")


class Counterexample(AssertionError):
    """A check failed.

    Attributes:
        subject: What was checked.
        law: The property that does not hold.
        inputs: The smallest failing inputs that were found, by name.
        sides: The values that disagree, by the expression that gave each.
    """

    def __init__(
        self, subject: str, law: str, inputs: Mapping[str, Any], sides: Mapping[str, Any]
    ) -> None:
        super().__init__(subject, law, inputs, sides)
        self.subject, self.law, self.inputs, self.sides = subject, law, dict(inputs), dict(sides)

    def __str__(self) -> str:
        rows = [*self.inputs.items(), *self.sides.items()]
        lines = (f"{name} = {_format_value(value)}".replace("\n", "\n  ") for name, value in rows)
        return "\n  ".join([f'{self.subject} breaks "{self.law}"', *lines])


def _format_value(value: object) -> str:
    return source_of(value) if isinstance(value, HMM | Trellis | Batch) else repr(value)


@dataclass(frozen=True)
class Report:
    """How much evidence a check that passed has gathered.

    Attributes:
        subject: What was checked.
        example_count: The number of examples that were drawn.
        informative_count: The number that met `criterion`, and so could tell right from wrong.
        criterion: What makes an example informative.
    """

    subject: str
    example_count: int
    informative_count: int
    criterion: str

    def __str__(self) -> str:
        counts = f"{self.example_count} examples, {self.informative_count} informative"
        return f"{self.subject}: {counts} ({self.criterion})"


type Reporter = Callable[[Report], object] | None


class Evidence(NamedTuple):
    """What one passing example showed."""

    is_informative: bool
    score: float | None = None
    """Higher for an example that is closer to failing. Hypothesis maximises it."""


class _ShrinkLimit(BaseException):
    """Not an `Exception`, which Hypothesis would treat as one more failure to shrink."""


def search[Example](
    strategy: st.SearchStrategy[Example],
    check: Callable[[Example], Evidence],
    *,
    subject: str,
    criterion: str,
    examples: int,
    seed: int,
    report: Reporter,
) -> None:
    """Call `check` on drawn examples. Raise the smallest `Counterexample`, or send a `Report`."""
    if not isinstance(strategy, st.SearchStrategy):
        raise ValueError(f"expected a Hypothesis strategy, such as st.just(x), not {strategy!r}")
    simplify = SIMPLIFIERS.get(strategy)
    phases = [hypothesis.Phase.generate, hypothesis.Phase.target]
    informative_flags: list[bool] = []
    failures: list[tuple[Example, Counterexample]] = []
    shrink_calls = 0

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=validate_int("examples", examples),
        database=None,
        deadline=None,
        derandomize=False,
        phases=phases if simplify else [*phases, hypothesis.Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def run(example: Example) -> None:
        nonlocal shrink_calls
        shrink_calls += bool(failures)
        if shrink_calls > (0 if simplify else _MAX_SHRINK_CALLS):
            raise _ShrinkLimit
        try:
            evidence = check(example)
        except Counterexample as failure:
            failures.append((example, failure))
            raise
        informative_flags.append(evidence.is_informative)
        if evidence.score is not None:
            hypothesis.target(evidence.score)

    try:
        run()
    except Counterexample, _ShrinkLimit:
        if not failures:
            raise
    if failures:
        failure = _shrink(*failures[-1], check, simplify) if simplify else failures[-1][1]
        failure.__notes__ = []  # Hypothesis's notes repeat the message
        raise failure.with_traceback(None) from failure.__cause__
    summary = Report(subject, len(informative_flags), sum(informative_flags), criterion)
    _LOGGER.info("%s", summary)
    if report is not None:
        report(summary)
    if not summary.informative_count:
        warnings.warn(str(summary), stacklevel=3)


def _shrink[Example](
    example: Example,
    failure: Counterexample,
    check: Callable[[Example], Evidence],
    simplify: Simplifier[Example],
) -> Counterexample:
    """Greedily replace `example` by a simpler one that breaks the same law."""
    builders, index, rejection_count = list(simplify(example)), 0, 0
    for _ in range(_MAX_SHRINK_CALLS):
        if rejection_count >= len(builders):
            break
        # Resuming at the same index avoids retrying the candidates that were just rejected.
        index %= len(builders)
        try:
            check(candidate := builders[index]())
        except Counterexample as simpler:
            if simpler.law == failure.law:
                failure, builders, rejection_count = simpler, list(simplify(candidate)), 0
                continue
        except Exception:  # a different fault, which must not replace the one that was found
            pass
        index, rejection_count = index + 1, rejection_count + 1
    return failure
