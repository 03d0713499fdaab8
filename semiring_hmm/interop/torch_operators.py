"""Registers functions of tensors as PyTorch operators, with what each transform needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from .._util.extras import require_extra

with require_extra("torch"):
    import torch
    from torch import Tensor

type Function = Callable[..., Any]

_objects: WeakValueDictionary[int, Any] = WeakValueDictionary()
_compiled_objects: dict[int, object] = {}
"""Compiled code holds only handles, so its objects are kept alive here."""


class Handle(int):
    """Stands for a graph or a semiring, as an operator takes only tensors and numbers."""

    target: object
    """Autograd saves the handle, and so keeps this alive until the backward pass."""


def make_handle(target: object) -> int:
    if torch.compiler.is_compiling():
        _register_for_compiled_code(target)
        return id(target)  # `id` makes the compiler guard on the object's identity
    handle = Handle(id(target))
    _objects[id(target)] = handle.target = target
    return handle


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register_for_compiled_code(target: object) -> None:
    _objects[id(target)] = _compiled_objects[id(target)] = target


def materialize(target: object) -> None:
    """Break the compiled graph if `target` was made in it, as its attributes are not yet set."""
    if torch.compiler.is_compiling() and _is_placeholder(target):
        _break_graph()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_placeholder(target: object) -> bool:
    return getattr(target, "__dict__", None) == {}


@torch.compiler.disable(reason="create a semiring outside the compiled function")  # type: ignore[untyped-decorator]
def _break_graph() -> None:
    pass


def resolve_handle(handle: int) -> Any:
    if (target := _objects.get(handle)) is None:
        raise RuntimeError(
            f"the handle {handle} names no graph or semiring of this process; "
            "a traced or exported program runs only in the process that made it"
        )
    return target


def define_operator(name: str, compute: Function, allocate: Function) -> Function:
    """Register `torch.ops.semiring_hmm.<name>`, with no derivative.

    Args:
        name: The operator's name.
        compute: Its annotations give the schema. It returns a tuple of new contiguous tensors.
        allocate: From the same arguments, it returns empty tensors like those.
    """
    operator = torch.library.custom_op(f"semiring_hmm::{name}", compute, mutates_args=())
    operator.register_fake(allocate)
    operator.register_vmap(partial(_map_slices, operator))
    return operator  # type: ignore[no-any-return]


def _map_slices(operator: Function, info: Any, dimensions: Sequence[int | None], *args: Any) -> Any:
    def run(index: int) -> Any:
        pairs = zip(args, dimensions, strict=True)
        return operator(*(arg if dim is None else arg.select(dim, index) for arg, dim in pairs))

    outputs = tuple(map(torch.stack, zip(*map(run, range(info.batch_size)), strict=True)))
    return outputs, (0,) * len(outputs)


def define_differentiable(
    name: str, compute: Function, allocate: Function, pull_back: Function
) -> Function:
    """Register an operator as `define_operator` does, and return a function for its first output.

    The other outputs are kept for `pull_back(cotangent, other_outputs, *arguments)`, which returns
    the gradients of the leading arguments.
    """
    operator: Any = define_operator(name, compute, allocate)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs), *output[1:])
        ctx.constants = [None if isinstance(x, Tensor) else x for x in inputs]

    def backward(ctx: Any, cotangent: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.constants)
        if cotangent is None:
            return (None,) * count
        args = [y if x is None else x for x, y in zip(saved, ctx.constants, strict=False)]
        with torch.no_grad():
            gradients = pull_back(cotangent, saved[count:], *args)
        gradients = [
            gradient if is_needed else None
            for gradient, is_needed in zip(gradients, ctx.needs_input_grad, strict=False)
        ]
        if torch.is_grad_enabled():
            sources = cotangent, *args[: len(gradients)]
            gradients = [g if g is None else _FinalDerivative.apply(g, *sources) for g in gradients]
        return *gradients, *(None,) * (count - len(gradients))

    operator.register_autograd(backward, setup_context=setup_context)
    # `torch.func` rejects the function that `register_autograd` generates.
    members = {
        "forward": staticmethod(lambda *args: operator(*args)),
        "setup_context": staticmethod(setup_context),
        "backward": staticmethod(backward),
        "generate_vmap_rule": True,
    }
    function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), members)

    def apply(*args: Any) -> Tensor:
        return function.apply(*args)[0]

    return torch.compiler.allow_in_graph(apply)  # type: ignore[no-any-return]


class _FinalDerivative(torch.autograd.Function):  # type: ignore[misc]
    """Makes a second derivative an error, where it would otherwise be zero."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            (zero,) = _second_derivative(cotangent)
            return None, *(x if x is None else x * zero for x in ctx.saved_tensors)


def _reject_second_derivative(cotangent: Tensor) -> tuple[Tensor]:
    raise RuntimeError(
        "semiring_hmm's operators have no second derivative; "
        "for that of log_partition, differentiate interop.marginals"
    )


# An operator, because `torch.compile` traces backward passes that may never run.
_second_derivative = define_operator(
    "second_derivative", _reject_second_derivative, lambda cotangent: (cotangent.new_empty(()),)
)
