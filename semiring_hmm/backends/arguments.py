"""Packs a kernel's arguments as 64-bit words: numbers, and addresses with plane strides."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..compiler.language import KernelArgs
from ..compiler.values import ValueType
from .base import FieldTypes

type Locator = Callable[[Any, np.dtype[Any] | None, list[Any]], tuple[int, int]]
"""From an array and its dtype (None for planes): an address and a stride. If that needs a copy, it
is appended to the list, which outlives the call."""
type Packer = Callable[[Sequence[KernelArgs], list[Any]], bytes]

_FLOAT64 = np.dtype(np.float64)


def pack_data(data: Sequence[Any], locate: Locator, owners: list[Any]) -> bytes:
    """The words for the floats and arrays that a kernel's operations capture."""
    words = b""
    for item in data:
        if isinstance(item, np.ndarray):
            owners.append(table := np.ascontiguousarray(item, np.float64))
            words += struct.pack("qd", locate(table, _FLOAT64, owners)[0], table.size)
        else:
            words += struct.pack("dq", item, 0)
    return words


def build_packer(fields: Sequence[FieldTypes], locate: Locator, is_host: bool) -> Packer:
    """With ``is_host``, a plain array's address is taken without a call to ``locate``."""

    def describe(field: Any) -> Any:
        return field.planes == 1 if isinstance(field, ValueType) else field

    key = tuple(tuple((name, describe(t)) for name, t in group.items()) for group in fields)
    return _build_packer(key, locate, is_host)


@cache
def _build_packer(
    fields: tuple[tuple[tuple[str, Any], ...], ...], locate: Locator, is_host: bool
) -> Packer:
    """It is generated, as a dataclass's methods are: a loop would cost more than a small kernel."""
    namespace: dict[str, Any] = {"locate": locate, "FLOAT64": _FLOAT64}
    namespace |= {"address": ctypes.addressof, "view": ctypes.c_char.from_buffer}
    lines = [
        "def pack(arguments, owners):",
        f" {''.join(f'a{i},' for i in range(len(fields)))} = arguments",
    ]
    for index, group in enumerate(fields):
        args, words, layout = f"a{index}", [], ""
        lines += [
            f" if (w{index} := {args}.is_constant and {args}.__dict__.get(locate)):",
            f"  w{index} = w{index}[0]",
            " else:",
        ]
        for position, (name, dtype) in enumerate(group):
            if isinstance(dtype, str):
                layout += {"int": "q8x", "float": "d8x"}.get(dtype, "16x")
                words += [f"{args}.{name}"] * (dtype in ("int", "float"))
                continue
            layout, words = layout + "qq", [*words, f"p{position}", f"s{position}"]
            namespace[key := f"dtype{index}_{position}"] = None if type(dtype) is bool else dtype
            general = f"p{position}, s{position} = locate(x, {key}, owners)"
            lines += [f"  if (x := {args}.{name}) is None: p{position} = s{position} = 0"]
            if is_host and dtype is not False:
                lines += [f"  elif x.dtype is {'FLOAT64' if dtype is True else key}:"]
                lines += [f"   try: p{position}, s{position} = address(view(x)), 0"]
                lines += [f"   except (TypeError, ValueError): {general}"]
            lines += [f"  else: {general}"]
        namespace[f"pack{index}"] = struct.Struct(layout).pack
        lines += [f"  w{index} = pack{index}({', '.join(words)})"]
        lines += [f"  if {args}.is_constant: {args}.__dict__[locate] = w{index}, owners.copy()"]
    exec(
        "\n".join([*lines, f" return {' + '.join(f'w{i}' for i in range(len(fields)))}"]), namespace
    )
    return namespace["pack"]  # type: ignore[no-any-return]
