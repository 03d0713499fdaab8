"""Read-only views of a table by name, as in `model.transitions["fair"]["loaded"]`."""

from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping
from typing import Any


class Row(Mapping[Any, Any]):
    """A sparse row: it iterates over `entries`, and any other key in `known` maps to 0."""

    def __init__(self, entries: dict[Any, Any], known: Container[Any]) -> None:
        self._entries, self._known = entries, known

    def __getitem__(self, name: Hashable) -> Any:
        return self._entries.get(name, 0) if name in self._known else self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


class Table(Mapping[Any, Row]):
    """Rows by name, each built by `make_row` on first access."""

    def __init__(self, names: Collection[Hashable], make_row: Callable[[Any], Row]) -> None:
        self._rows: dict[Any, Row | None] = dict.fromkeys(names)
        self._make_row = make_row

    def __getitem__(self, name: Hashable) -> Row:
        row = self._rows[name]
        if row is None:
            row = self._rows[name] = self._make_row(name)
        return row

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 100 else f"<table of {len(self):,} rows>"

    def __reduce__(self) -> tuple[object, ...]:
        return Table, (list(self), dict(self).__getitem__)
