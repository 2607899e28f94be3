"""What identifies a row in its reject."""

from collections.abc import Iterable
from typing import Any

from etl_ledger.events.key_text import key_text
from etl_ledger.events.rows import as_text
from etl_ledger.load.engine.column_names import ABSENT, value_in
from etl_ledger.load.values.python_values import Exact, is_missing

Key = tuple[str | None, ...]


class KeyColumns:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)

    def of(self, row: dict[str, Any], shaped: dict[str, Any]) -> Key | None:
        """As the row was read, so that it is the same whether or not the row gets as far as the transform.

        None if a column is absent, since the rest of the key would lump different rows together.
        """
        values = self._values(row, shaped)
        if any(value is ABSENT for value in values):
            return None
        return tuple([None if is_missing(value) else key_text(value) for value in values])

    def absent(self, row: dict[str, Any], shaped: dict[str, Any]) -> list[str]:
        return [name for name, value in zip(self.names, self._values(row, shaped), strict=True) if value is ABSENT]

    def spellings(self, row: dict[str, Any], shaped: dict[str, Any]) -> tuple[Key, ...]:
        """The key, and then the one that version 0.1 made of this row, if it differs.

        That version kept a Decimal's trailing zeros and matched names exactly. Users' databases hold digests of its
        keys, which cannot be rewritten.
        """
        former = tuple([as_text(row[name] if name in row else _value(shaped.get(name))) for name in self.names])
        if all(type(row.get(name)) in (str, int) for name in self.names):
            return (former,)
        key = self.of(row, shaped)
        return (former,) if key is None or key == former else (key, former)

    def named(self, key: Key) -> dict[str, str | None]:
        return dict(zip(self.names, key, strict=True))

    def _values(self, row: dict[str, Any], shaped: dict[str, Any]) -> list[Any]:
        values = [value_in(row, name, ABSENT) for name in self.names]
        pairs = zip(self.names, values, strict=True)
        return [_value(value_in(shaped, name, ABSENT)) if value is ABSENT else value for name, value in pairs]


def _value(value: Any) -> Any:
    return value.value if type(value) is Exact else value
