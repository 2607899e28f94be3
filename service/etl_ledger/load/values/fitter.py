"""Converts a job's values for a column, so that COPY, INSERT and SQLite store or refuse the same."""

import enum
from datetime import UTC
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import JSON, Column, Dialect, TypeDecorator, Uuid

from etl_ledger.load.dialects.refusals import VALUE_ERRORS
from etl_ledger.load.values import fast_paths, intervals, json_text, literals, numbers, readers, times
from etl_ledger.load.values.column_types import UNTYPED, ColumnType, MoneyFormat, is_own_type
from etl_ledger.load.values.literals import Fit
from etl_ledger.load.values.python_values import JSON_OID, JSONB_OID, Exact, is_missing, plain
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

_NOTHING = type(None)
_DATED = ("date", "timestamp", "timestamptz")


class Fitter:
    """Makes a value fit one column, or raises one of VALUE_ERRORS."""

    def __init__(
        self,
        column: Column[Any],
        stored: ColumnType,
        dialect: Dialect,
        fmt: SourceFormat,
        money: MoneyFormat,
        *,
        reflected: bool,
        by_copy: bool,
    ) -> None:
        self._type, self._fmt, self._money = stored, fmt, money
        self._sqlite = dialect.name == "sqlite"
        self._column_type, self._reflected = column.type, reflected
        self._process: Fit = column.type.dialect_impl(dialect).bind_processor(dialect) or (lambda value: value)
        self._write_json = getattr(dialect, "_json_serializer", None) or json_text.write  # the engine's, if it has one
        self._is_own = not reflected and is_own_type(column.type)
        self._is_decorated = not reflected and isinstance(column.type, TypeDecorator)  # as Interval and PickleType are
        self._is_scalar = not (stored.is_array or stored.is_range)
        self._keeps_blank = stored.kind in ("text", "any")
        self._fields = [
            Fitter(Column(), field, dialect, fmt, money, reflected=True, by_copy=False).fit for field in stored.fields
        ]
        self._read = self._reader()
        if self._is_own or self._is_decorated or not self._is_scalar:
            self._shortcuts = {}
        elif self._sqlite:
            self._shortcuts = fast_paths.for_sqlite(stored, fmt, self._time_for_driver)
        else:
            self._shortcuts = fast_paths.for_postgres(stored, fmt, by_copy=by_copy)
        # A key that the row leaves empty would become a new rowid, or a NULL key.
        self.needs_value = self._sqlite and column.primary_key

    def fit_all(self, values: list[Any]) -> list[Any] | None:
        """The whole column at once, or None if each value needs to be looked at."""
        kinds = set(map(type, values))
        if not self._shortcuts or len(kinds - {_NOTHING}) != 1:
            return None
        given = fast_paths.pandas_times(
            [value for value in values if value is not None] if _NOTHING in kinds else values
        )
        try:
            fitted = shortcut(given) if (shortcut := self._shortcuts.get(type(given[0]))) else None
        except VALUE_ERRORS:
            return None
        if fitted is None or _NOTHING not in kinds:
            return fitted
        following = iter(fitted).__next__
        return [None if value is None else following() for value in values]

    def fit(self, value: Any) -> Any:
        if type(value) is Exact:
            return self._fit_exact(value)
        if self._is_own or self._is_decorated:
            value = None if is_missing(value) else value
            return value if self._is_own else self._process(value)
        if self._is_scalar:
            if self._type.kind == "json" and not self._reflected and isinstance(self._column_type, JSON):
                return self._as_sqlalchemy_means_json(value)
            return self._fit_one(value)
        if (value := plain(value)) is None or (isinstance(value, str) and not value):
            return None
        if not self._type.is_array:
            return self._fit_element(value)
        if isinstance(value, list | tuple):
            return literals.array_from_items(value, self._fit_item, of_tuples=self._type.kind == "composite")
        if not isinstance(value, str):
            raise InvalidValue("an array column takes a list")
        return value if self._type.kind in ("text", "other") else literals.array_from_text(value, self._fit_element)

    def _fit_one(self, value: Any) -> Any:
        if type(value) is not str and (value := plain(value)) is None:
            return None
        if isinstance(value, str) and not value and not self._keeps_blank:
            return None
        return self._read(value)

    def _fit_element(self, value: Any) -> Any:
        if not self._type.is_range:
            return self._fit_one(value)
        return None if value is None else literals.ranges_from_text(_range_text(value), self._fit_one)

    def _fit_item(self, item: Any) -> Any:
        """Text in a list is a JSON string, as it would be in a document."""
        is_string = self._type.kind == "json" and isinstance(item, str)
        return self._write_json(item) if is_string else self._fit_element(item)

    def _as_sqlalchemy_means_json(self, value: Any) -> str | None:
        if value is JSON.NULL or is_missing(value):
            return None if value is not JSON.NULL and getattr(self._column_type, "none_as_null", False) else "null"
        return self._json_text(self._write_json(plain(value)))

    def _fit_exact(self, exact: Exact) -> Any:
        own, is_json = self._type, exact.oid in (JSON_OID, JSONB_OID)
        if self._is_own or (self._is_decorated and self._sqlite):
            return self.fit(exact.value)
        if own.kind == "json" and self._is_scalar and is_json:
            return self._json_text(exact.text)
        if not self._sqlite and exact.oid == own.oid:
            self._check_sizes(exact.text)
            return exact.text
        if self._is_scalar and own.kind == "text":
            return exact.value if isinstance(exact.value, str) or exact.value is None else exact.text
        if self._is_scalar and own.kind in ("float", "decimal") and exact.text == "NaN" and not self._sqlite:
            return exact.text
        by_text = own.kind in ("other", "composite") and not is_json
        return self.fit(exact.text if by_text else exact.value)

    def _check_sizes(self, text: str) -> None:
        """One type may still have fewer places here than where the value came from."""
        own = self._type
        if own.kind == "interval" and (own.scale is not None or own.units):
            self.fit(text)
        elif own.kind == "decimal" and own.scale is not None and own.is_array:
            fmt = SourceFormat(decimal_mark=".", rounding=self._fmt.rounding)
            literals.array_from_text(text, lambda item: item == "NaN" or numbers.decimal(item, fmt, own.scale))

    def _reader(self) -> Fit:
        kind, fmt = self._type.kind, self._fmt
        if kind in _DATED:
            return self._dated
        special: dict[str, Fit] = {
            "decimal": self._decimal,
            "money": self._amount,
            "time": self._time,
            "timetz": self._time,
            "interval": self._interval,
            "uuid": self._uuid,
            "json": self._json,
            "composite": lambda value: literals.composite(value, self._fields),
            "any": self._any,
            "other": self._other,
        }
        if kind in special:
            return special[kind]
        read = readers.BY_KIND[kind]
        return lambda value: read(value, fmt)

    @property
    def _places(self) -> int:
        return 6 if self._type.scale is None else min(self._type.scale, 6)

    def _decimal(self, value: Any) -> Any:
        found = numbers.decimal(value, self._fmt, self._type.scale)
        return self._for_sqlite(found, value) if self._sqlite else found

    def _amount(self, value: Any) -> Any:
        found = numbers.money(value, self._fmt, self._money.scale)
        return self._for_sqlite(found, value) if self._sqlite else f"{found:f}".replace(".", self._money.point)

    def _for_sqlite(self, found: Decimal, given: Any) -> int | float:
        return numbers.for_sqlite(found, rounding=self._fmt.rounding or isinstance(given, float))

    def _dated(self, value: Any) -> Any:
        if endless := times.infinity(value):
            return endless
        if self._type.kind == "date":
            return self._time_for_driver(times.day(value, self._fmt))
        if self._type.kind == "timestamp":
            return self._time_for_driver(times.local_moment(value, self._fmt, self._places))
        found = times.instant(value, self._fmt, self._places)
        return self._time_for_driver(found.astimezone(UTC)) if self._sqlite else found  # SQLite compares it as text

    def _time(self, value: Any) -> Any:
        if value in ("24:00", "24:00:00") and self._type.kind == "time":  # the day's end, which Python lacks
            return "24:00:00"
        zoned = self._type.kind == "timetz"
        return self._time_for_driver(times.time_of_day(value, self._fmt, self._places, zoned=zoned))

    def _time_for_driver(self, value: Any) -> Any:
        """On SQLite it is text, in the form that SQLAlchemy's type reads back."""
        if not self._sqlite:
            return value
        return made if isinstance(made := self._process(value), str) else str(value)

    def _interval(self, value: Any) -> Any:
        if self._sqlite and type(value) is int:  # SQLite takes INTERVAL for an integer type
            return value
        found = intervals.interval(value, self._fmt, self._type.units, self._places)
        return value if self._sqlite and isinstance(value, str) else str(found)

    def _uuid(self, value: Any) -> Any:
        found = readers.uuid(value, self._fmt)
        if not self._sqlite:
            return found
        if isinstance(self._column_type, Uuid):
            return self._process(found if self._column_type.as_uuid else str(found))
        # SQLite compares it with other keys as it is spelt, but would make a number of one that can be read so.
        is_number = isinstance(value, str) and value.strip().lower().replace("e", "", 1).isdigit()
        return str(found) if is_number or isinstance(value, UUID) else value

    def _json(self, value: Any) -> str:
        if not isinstance(value, str):
            return self._json_text(self._write_json(value))
        json_text.parse(value)  # SQLite would store anything
        return self._json_text(value)

    def _json_text(self, text: str) -> str:
        if self._sqlite and text.lstrip()[:1] in "-0123456789":  # its JSON columns turn a bare number into its own
            numbers.for_sqlite(Decimal(text), rounding=self._fmt.rounding)
        return text

    def _other(self, value: Any) -> Any:
        """An enum, an address, a composite or an extension's type, whose text only PostgreSQL can read."""
        if isinstance(value, enum.Enum):  # as psycopg writes them
            return value.value if isinstance(value, str) else value.name
        if isinstance(value, int | float) and not self._type.is_array:  # as an enum's label 1, or a bit
            return readers.text(int(value) if isinstance(value, bool) else value, self._fmt)
        return value if isinstance(value, str) or self._type.is_array else self._process(value)

    def _any(self, value: Any) -> Any:
        if isinstance(value, int | float | bytes | bytearray | memoryview):
            return value
        if isinstance(text := readers.text(value, self._fmt), str) and self._type.name not in UNTYPED:
            numbers.check_sqlite_keeps(text)
        return text


def _range_text(value: Any) -> str:
    """psycopg's and SQLAlchemy's ranges have the same attributes, and a multirange is a list of them."""
    if isinstance(value, str):
        return value
    if not hasattr(value, "isempty"):
        return "{" + ",".join(map(_range_text, value)) + "}"
    if value.isempty:
        return "empty"
    low, high = ("" if bound is None else bound for bound in (value.lower, value.upper))
    return f"{'[' if value.lower_inc else '('}{low},{high}{']' if value.upper_inc else ')'}"
