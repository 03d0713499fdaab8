"""What a semiring is, and what its `lift` is given."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypedDict, Unpack, overload

if TYPE_CHECKING:
    from .trellis import TrellisBase

type RouteName = Literal["auto", "compiled", "uncompiled"]
type Label = Any
"""A state or a symbol, as the user names it."""

_ARITIES = {"plus": 2, "times": 2, "lift": 1, "star": 1}


class Names(NamedTuple):
    """Maps a factor's indices to the user's names."""

    states: Sequence[Hashable]
    """Emitting states, silent states, START, END."""
    symbols: Any = None
    """Indexed by `symbol_index`; None when the scores come with no observations."""


class Factor(NamedTuple):
    """One factor of a path: an arc taken, or a symbol emitted. Its probability is never zero.

    A `lift` that reads only numeric fields is compiled. One that reads a name (`source`,
    `target`, `state` or `symbol`) runs in Python, and the recursion stays compiled. An index
    that does not apply is -1, and a name that does not apply is None.
    """

    prob: float
    """Its weight. It is a `Fraction` when the whole trellis is exact."""
    log_prob: float
    """The natural logarithm of its weight, which is accurate where `prob` is out of range."""
    is_emission: bool = False
    """False for an arc."""
    position: int = -1
    """How many symbols came before this factor."""
    arc_index: int = -1
    """An index into `graph.arcs`."""
    source_index: int = -1
    """The state that an arc leaves, as an index into `graph.names`."""
    target_index: int = -1
    """The state that an arc enters, as an index into `graph.names`."""
    state_index: int = -1
    """The state that emits, as an index into `graph.emitting_states`."""
    symbol_index: int = -1
    """An index into `model.symbols`; with other emissions, the row of the scores."""
    names: Names | None = None
    """What the properties read."""

    @property
    def source(self) -> Label:
        """The state that an arc leaves, or START."""
        return self._get_state(self.source_index)

    @property
    def target(self) -> Label:
        """The state that an arc enters, or END."""
        return self._get_state(self.target_index)

    @property
    def state(self) -> Label:
        """The state that emits."""
        return self._get_state(self.state_index)

    @property
    def symbol(self) -> Label:
        """The observation emitted, or MISSING. None for a bare score matrix."""
        if self.symbol_index < 0 or self.names is None or self.names.symbols is None:
            return None
        return self.names.symbols[self.symbol_index]

    def _get_state(self, index: int) -> Label:
        return None if index < 0 or self.names is None else self.names.states[index]

    def __repr__(self) -> str:
        if self.names is None:
            return f"Factor(prob={self.prob})"
        if self.is_emission:
            return f"Factor({self.state!r} emits {self.symbol!r}, prob={self.prob})"
        return f"Factor({self.source!r} -> {self.target!r}, prob={self.prob})"


class Scaling[V](NamedTuple):
    """Declares that a positive float can multiply a value, so the engine keeps values in range.

    The semiring's `lift` must be proportional to `factor.prob`, which the engine may rescale.
    `factor.log_prob` is always the true one.
    """

    magnitude: Callable[[V], float]
    """Is not negative, is proportional to the scale, and is 0 only for `zero`."""
    rescale: Callable[[V, float], V]
    """Distributes over `plus` and commutes with `times`."""


@dataclass(frozen=True)
class Isomorphism[V, W]:
    """Declares that a semiring in log space equals one with `scaling`, which is much faster.

    A `shift` is a number of nats by which the engine has lowered the log-weight of every path.

    Attributes:
        target: The semiring with `scaling`. Only its constants and operations are used.
        to_target: From a value and a shift: the target's value for it, once its log-weight is
            lowered by the shift, as a value of magnitude one and the logarithm of its scale.
        from_target: The inverse: from a target value of magnitude one, its log scale and the shift.
        valid_for: Set by `Semiring`: the functions that this was declared for.
    """

    target: Semiring[W]
    to_target: Callable[[V, float], tuple[W, float]]
    from_target: Callable[[W, float, float], V]
    valid_for: tuple[object, ...] = ()


class Evaluator[V](Protocol):
    def __call__(self, trellis: TrellisBase[Any], /) -> list[V] | None:
        """Return the total of each sequence; or None, to use `plus` and `times` instead."""


@dataclass(frozen=True)
class Evaluation[V]:
    """A faster way to a semiring's totals than its own `plus` and `times`.

    Attributes:
        evaluate: From a trellis or batch, a list with the total of each sequence; or None, if it
            does not apply.
        valid_for: Set by `Semiring`: the functions that this was declared for.
    """

    evaluate: Evaluator[V]
    valid_for: tuple[object, ...] = ()


class SemiringOptions[V](TypedDict, total=False):
    commutative: bool
    selective: bool
    cancellative: bool
    positional: bool
    scaling: Scaling[V] | None
    isomorphism: Isomorphism[V, Any] | None
    evaluation: Evaluation[V] | None
    route: RouteName
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Semiring[V]:
    """A semiring, as plain functions.

    A trellis's total is the `plus`, over its paths, of the `times` of each path's lifted
    factors, in path order. `dataclasses.replace` makes a changed copy.

    Attributes:
        zero: The identity of `plus`, which annihilates `times`.
        one: The identity of `times`.
        plus: Joins the values of two sets of paths.
        times: Joins the values of two consecutive parts of a path.
        lift: Turns a `Factor` into a value.
        star: `one + a + a*a + ...`, for silent cycles. It raises `DivergenceError` if that sum
            does not exist.
        commutative: Declares `times(a, b) == times(b, a)`.
        selective: Declares that `plus` returns one of its operands. Best paths need it.
        cancellative: Declares that `times` by a value other than zero keeps values distinct.
        positional: Declares that `lift` reads `factor.position`, which the engine also detects.
        scaling: Declares that a positive float can multiply a value.
        isomorphism: A faster semiring that equals this one. A copy with another `plus`,
            `times` or `star` drops it.
        evaluation: A faster way to the totals. A copy with any other function drops it.
        params: Passed as a last argument to each of the four functions that takes one more.
        route: `"compiled"` or `"uncompiled"` forces that route.
        name: For messages.

    Raises:
        ValueError: If a function is not callable or takes too many arguments.
    """

    zero: V
    one: V
    plus: Callable[[V, V], V]
    times: Callable[[V, V], V]
    lift: Callable[[Factor], V]
    star: Callable[[V], V] | None = None
    _: KW_ONLY
    commutative: bool = False
    selective: bool = False
    cancellative: bool = False
    positional: bool = False
    scaling: Scaling[V] | None = None
    isomorphism: Isomorphism[V, Any] | None = None
    evaluation: Evaluation[V] | None = None
    params: object = None
    route: RouteName = "auto"
    name: str = "semiring"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self,
            zero: V,
            one: V,
            plus: Callable[[V, V], V],
            times: Callable[[V, V], V],
            lift: Callable[[Factor], V],
            star: Callable[[V], V] | None = None,
            **options: Unpack[SemiringOptions[V]],
        ) -> None: ...

        @overload
        def __init__(
            self,
            zero: V,
            one: V,
            plus: Callable[..., V],
            times: Callable[..., V],
            lift: Callable[..., V],
            star: Callable[..., V] | None = None,
            *,
            params: object,
            **options: Unpack[SemiringOptions[V]],
        ) -> None: ...

        def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __post_init__(self) -> None:
        if self.route not in ("auto", "compiled", "uncompiled"):
            raise ValueError(
                f"route is {self.route!r}; expected 'auto', 'compiled' or 'uncompiled'"
            )
        for name, arity in _ARITIES.items():
            function = getattr(self, name)
            if function is None and name == "star":
                continue
            if not callable(function):
                raise ValueError(f"{name} is {function!r}; expected a function")
            # dataclasses.replace passes functions that are bound to the old params.
            unbound = getattr(function, "unbound_function", function)
            required_count = _count_required_arguments(unbound)
            if self.params is not None and required_count == arity + 1:
                if getattr(function, "bound_params", None) is not self.params:
                    object.__setattr__(self, name, _bind_params(unbound, arity, self.params))
            elif required_count > arity:
                raise ValueError(
                    f"{name} takes {required_count} arguments; expected {arity}, or one more with "
                    "params"
                )
        operations = (self.plus, self.times, self.star)
        self._drop_if_stale("isomorphism", operations)
        self._drop_if_stale("evaluation", (*operations, self.lift))

    def _drop_if_stale(self, name: str, functions: tuple[object, ...]) -> None:
        if (declared := getattr(self, name)) is not None and declared.valid_for != functions:
            bound = None if declared.valid_for else replace(declared, valid_for=functions)
            object.__setattr__(self, name, bound)

    @classmethod
    def from_class[C](
        cls, value_class: type[C], lift: Callable[[Factor], C], **options: Any
    ) -> Semiring[C]:
        """Return the semiring of a class that defines `__add__` and `__mul__`.

        Args:
            value_class: It has `zero` and `one`, as class attributes or as methods that take
                no instance, and optionally a method `star`.
            lift: Turns a `Factor` into an instance.
            **options: Any other field of `Semiring`, `zero` and `one` included.

        Returns:
            A semiring whose values are instances. It compiles if their fields are floats.

        Raises:
            ValueError: If the class lacks a member.
        """
        members = {"zero": "zero", "one": "one", "plus": "__add__", "times": "__mul__"}
        for field, member in members.items():
            value = getattr(value_class, member, None)
            if value is None or value is getattr(tuple, member, None):
                if field not in options:
                    raise ValueError(f"value_class {value_class.__name__} does not define {member}")
                continue
            is_factory = field == member and callable(value) and not isinstance(value, value_class)
            options.setdefault(field, value() if is_factory else value)
        options.setdefault("star", getattr(value_class, "star", None))
        options.setdefault("name", value_class.__name__)
        return Semiring(lift=lift, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # no caches

    def __repr__(self) -> str:
        return f"<Semiring {self.name}>"


def _count_required_arguments(function: Callable[..., object]) -> int:
    if isinstance(function, MethodType):
        return _count_required_arguments(function.__func__) - 1
    if isinstance(function, partial) and inspect.isfunction(function.func):
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = signature.parameters.values()
        return sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    if not inspect.isfunction(function):
        return 0
    return function.__code__.co_argcount - len(function.__defaults__ or ())


def _bind_params[V](function: Callable[..., V], arity: int, params: object) -> Callable[..., V]:
    bound: Any = (
        (lambda a: function(a, params)) if arity == 1 else (lambda a, b: function(a, b, params))
    )
    bound.unbound_function, bound.bound_params = function, params
    return bound  # type: ignore[no-any-return]
