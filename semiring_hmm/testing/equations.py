"""Laws written as two Python expressions, so that a report shows exactly what was on_result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from .rounding import Equation, Transform, holds_within_rounding, identity, is_near_overflow
from .search import Counterexample
from .values import values_agree


@dataclass(frozen=True)
class Law:
    """An equation between two Python expressions over a semiring's operations."""

    name: str
    left: str
    right: str
    compares_values: bool = True
    """False if the sides are plain numbers, to which the user's `key` does not apply."""

    @cached_property
    def code(self) -> CodeType:
        return compile(f"({self.left}), ({self.right})", self.name, "eval")


@dataclass
class Checker:
    """Evaluates laws, and builds a `Counterexample` for one that fails."""

    subject: str
    names: Mapping[str, Any]
    """The operations and constants that laws can use."""
    key: Callable[[Any], Any]

    def are_equal(self, a: Any, b: Any) -> bool:
        return values_agree(self.key(a), self.key(b))

    def build_equation(
        self, law: Law, operands: Mapping[str, Any], apply_key: bool = True
    ) -> Equation:
        key = self.key if apply_key and law.compares_values else identity

        def evaluate(on_input: Transform, on_result: Transform) -> tuple[Any, Any]:
            scope = {}
            for name in law.code.co_names:
                if name in operands:
                    scope[name] = on_input(operands[name])
                elif name.endswith(("zero", "one")):
                    scope[name] = on_input(self.names[name])
                elif name in self.names:
                    scope[name] = _wrap_operation(self.names[name], on_result)
            left, right = eval(law.code, scope)
            return key(left), key(right)

        return evaluate

    def evaluate(self, law: Law, operands: Mapping[str, Any]) -> tuple[Any, Any] | None:
        """Return both sides, or None if they overflow on operands near the float limit."""
        try:
            return self.build_equation(law, operands)(identity, identity)
        except Exception as error:
            inputs = self._select_inputs(law, operands)
            if isinstance(error, ArithmeticError | ValueError) and is_near_overflow(
                [*inputs.values()]
            ):
                return None
            sides = {f"the error from {law.left} or {law.right}": error}
            raise self.build_failure(law.name, inputs, sides) from error

    def holds_exactly(self, law: Law, operands: Mapping[str, Any]) -> bool:
        sides = self.evaluate(law, operands)
        return sides is not None and values_agree(*sides)

    def require(self, law: Law, operands: Mapping[str, Any]) -> None:
        sides = self.evaluate(law, operands)
        if sides is not None and not holds_within_rounding(
            self.build_equation(law, operands), sides
        ):
            raise self.build_violation(law, operands)

    def build_violation(self, law: Law, operands: Mapping[str, Any]) -> Counterexample:
        left, right = self.build_equation(law, operands, apply_key=False)(identity, identity)
        inputs = self._select_inputs(law, operands)
        return self.build_failure(law.name, inputs, {law.left: left, law.right: right})

    def build_failure(
        self, name: str, inputs: Mapping[str, Any], sides: Mapping[str, Any]
    ) -> Counterexample:
        return Counterexample(self.subject, name, inputs, sides)

    def _select_inputs(self, law: Law, operands: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in operands.items() if name in law.code.co_names}


def _wrap_operation(operation: Callable[..., Any], on_result: Transform) -> Callable[..., Any]:
    return operation if on_result is identity else lambda *values: on_result(operation(*values))
