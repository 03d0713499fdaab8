"""Lists with an item for each sequence, whose data stays on a card until an item is read."""

from collections.abc import Callable, Sequence
from typing import Any, overload


class DeviceList[T](Sequence[T]):
    """A read-only list of paths, or of arrays, from a batch on a card.

    Attributes:
        stacked: The items end to end, as one CuPy array: states of paths, or rows of arrays.
    """

    def __init__(self, stacked: Any, length: int, get_item: Callable[[int], T]) -> None:
        self.stacked, self._indices, self._get_item = stacked, range(length), get_item

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return list(map(self._get_item, self._indices[index]))
        return self._get_item(self._indices[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | DeviceList) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<DeviceList of {len(self):,} items>"
