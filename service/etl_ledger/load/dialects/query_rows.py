"""The rows of a query or a staging table, with nothing lost on their way through Python.

Checks and transforms get the Python values that the driver would make. Where such a value is not the whole of what
the database holds, as a timedelta is not `1 month`, the database's own text travels beside it to the target.
"""

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from sqlalchemy import JSON, Connection, Date, DateTime, Executable, Numeric, Time, event

from etl_ledger.load.dialects.database import driver_of, execute, is_sqlite
from etl_ledger.load.dialects.refusals import VALUE_ERRORS
from etl_ledger.load.values import json_text
from etl_ledger.load.values.column_types import MoneyFormat, is_own_type
from etl_ledger.load.values.python_values import JSON_OID, JSONB_OID, Exact

# PostgreSQL's types, by what their Python values lose. Any other type may lose something of any value.
_WHOLE = {16, 17, 19, 20, 21, 23, 25, 1042, 1043, 2950}  # boolean, bytea, integers, texts and uuid: nothing
_NUMBERS = {700, 701, 1700}  # real, double precision and numeric: NaN would be taken for a missing value
_TIMES = {1082, 1083, 1114, 1184, 1266}  # dates and times: infinity, 24:00, and years before 1 or after 9999
_MONEY, _TEXT, _INSTANT = 790, 25, 1184

# The drivers can read only these styles. DateStyle keeps its order, which the query's own literals may rely on.
_OUTPUT_STYLE = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3"


class ExactRow(NamedTuple):
    values: dict[str, Any]
    exact: dict[str, Exact]


QueryRow = dict[str, Any] | ExactRow
_Text = tuple[str | None, bool]  # a value's text, and whether Python has a value for it


def meanings(values: dict[str, Any], exact: dict[str, Exact]) -> dict[str, Any]:
    """The row as columns of other types take it: money as a number, and an instant in the load's time zone.

    NaN is text, since the database's own is stored as it is, and so must not pass for a missing value.
    """
    return values | {name: one.text if one.text == "NaN" else one.value for name, one in exact.items()}


def query_rows(
    conn: Connection, query: Executable, *, zone: tzinfo | None = None, stream: bool = False
) -> Generator[QueryRow, None, None]:
    """`zone` is the one in which an instant has its day and its text, by default the session's."""
    columns = getattr(query, "selected_columns", ())
    types = {column.name: column.type for column in columns if hasattr(column, "name")}
    reader = _FromSqlite(conn, types) if is_sqlite(conn) else _FromPostgres(conn, types, zone)

    def attach(_: Connection, cursor: Any, *__: Any) -> None:
        reader.attach(cursor)

    event.listen(conn, "before_cursor_execute", attach)
    try:
        result = conn.execute(query, execution_options={"yield_per": 2000} if stream else {})
    finally:
        event.remove(conn, "before_cursor_execute", attach)
    with result:
        # Of several columns with one name, as a join's `*` gives, the last one wins.
        given = list(result.keys())
        names: list[Any] = [None if name in given[place + 1 :] else name for place, name in enumerate(given)]
        if isinstance(reader, _FromPostgres):
            reader.describe(result.cursor.description)
        for row in result:
            values = dict(zip(names, row, strict=True))
            exact: dict[Any, Exact] = reader.complete(names, values)
            values.pop(None, None)
            exact.pop(None, None)
            yield ExactRow(values, exact) if exact else values


def _json_reader(conn: Connection) -> Callable[[str], Any]:
    return getattr(conn.dialect, "_json_deserializer", None) or json_text.parse  # the engine's, if it has one


class _FromPostgres:
    """Takes the text of each value that may lose something, before the driver has read it."""

    def __init__(self, conn: Connection, types: dict[str, Any], zone: tzinfo | None) -> None:
        execute(conn, _OUTPUT_STYLE)
        self._conn, self._read_json, self._zone = conn, _json_reader(conn), zone
        self._errors = (*VALUE_ERRORS, conn.dialect.loaded_dbapi.DataError)
        self._own = {name for name, kind in types.items() if is_own_type(kind)}  # the job's type says what they mean
        self._texts: defaultdict[int, deque[_Text]] = defaultdict(deque)  # by type, in the order of reading
        self._watched: list[tuple[int, int]] = []

    def attach(self, cursor: Any) -> None:
        if self._conn.dialect.driver == "psycopg":
            self._attach_to_psycopg(cursor)
        else:
            self._attach_to_psycopg2(cursor)

    def _attach_to_psycopg(self, cursor: Any) -> None:
        psycopg: Any = self._conn.dialect.loaded_dbapi
        driver, as_text = driver_of(self._conn), psycopg.pq.Format.TEXT
        text_loader, usual = cursor.adapters.get_loader(_TEXT, as_text), psycopg.adapt.Transformer(driver)
        encoding = driver.info.encoding
        for oid in {oid for kind in cursor.adapters.types for oid in (kind.oid, kind.array_oid)} - _WHOLE - _NUMBERS:
            cursor.adapters.register_loader(oid, text_loader)

        def loader(oid: int) -> Callable[[str], Any]:
            load = usual.get_loader(oid, as_text).load
            return lambda text: load(text.encode(encoding))

        def row_factory(_: Any) -> Callable[[Any], tuple[Any, ...]]:
            oids = enumerate(column.type_code for column in cursor.description or ())
            taken = [(index, oid, loader(oid)) for index, oid in oids if oid not in _WHOLE and oid not in _NUMBERS]

            def make_row(sent: Any) -> tuple[Any, ...]:
                row = list(sent)
                for index, oid, load in taken:
                    row[index] = self._read(oid, load, row[index])
                return tuple(row)

            return make_row if taken else tuple

        cursor.row_factory = row_factory

    def _attach_to_psycopg2(self, cursor: Any) -> None:
        extensions = self._conn.dialect.loaded_dbapi.extensions
        plain = driver_of(self._conn).cursor()  # a range reads its bounds through the cursor that it is given

        def cast(oid: int, usual: Any, text: str | None, _: Any) -> Any:
            return self._read(oid, lambda text: usual(text, plain), text)

        for oid, usual in (extensions.string_types | driver_of(self._conn).string_types).items():
            if oid not in _WHOLE and oid not in _NUMBERS:
                extensions.register_type(extensions.new_type((oid,), "exact", partial(cast, oid, usual)), cursor)

    def _read(self, oid: int, load: Callable[[str], Any], text: str | None) -> Any:
        """What Python has no value for passes through SQLAlchemy as None, and `complete` puts its text back."""
        value, is_read = None, False
        if text is not None and not (oid in _TIMES and text.startswith(("infinity", "-infinity", "24:"))):
            try:
                value, is_read = self._read_json(text) if oid in (JSON_OID, JSONB_OID) else load(text), True
            except self._errors:
                is_read = False
        self._texts[oid].append((text, is_read))
        return value

    def describe(self, description: Any) -> None:
        self._watched = [(index, column[1]) for index, column in enumerate(description) if column[1] not in _WHOLE]

    def complete(self, names: list[str], values: dict[str, Any]) -> dict[str, Exact]:
        exact = {}
        for index, oid in self._watched:
            value = values[name := names[index]]
            if oid in _NUMBERS:
                if isinstance(value, float | Decimal) and not math.isfinite(value):
                    exact[name] = Exact(str(Decimal(value)), oid, value)
                continue
            # psycopg2 leaves a type that it does not know as text.
            text, is_read = self._texts[oid].popleft() if oid in self._texts else (value, True)
            if oid == _INSTANT and is_read and name not in self._own and (local := self._local(value, text)):
                exact[name] = Exact(str(local), oid, local)
            if not isinstance(text, str) or (is_read and (oid in _TIMES or name in self._own)):
                continue
            if not is_read:
                value = values[name] = text
            exact[name] = Exact(text, oid, self._amount(text) if oid == _MONEY else value)
        return exact

    def _local(self, value: Any, text: Any) -> datetime | None:
        """The instant in the load's zone, if the driver has it in another. The row keeps the driver's, for its key."""
        if not isinstance(value, datetime) or value.tzinfo is self._zone:
            return None
        try:
            local = value.astimezone(self._zone) if self._zone else datetime.fromisoformat(text)
        except OverflowError:  # at an end of Python's calendar
            return None
        return None if local.utcoffset() == value.utcoffset() else local

    @cached_property
    def _money_scale(self) -> int:
        return MoneyFormat.of(self._conn).scale

    def _amount(self, text: str) -> Decimal:
        sign = "-" if re.search("[-(\N{MINUS SIGN}]", text) else ""
        return Decimal(f"{sign}{re.sub('[^0-9]', '', text)}e-{self._money_scale}")


class _FromSqlite:
    """Takes over the columns whose SQLAlchemy type would round a value, or fail the whole query over one."""

    def __init__(self, conn: Connection, types: dict[str, Any]) -> None:
        self._readers: dict[str, Any] = {}
        self._json = {name for name, kind in types.items() if isinstance(kind, JSON)}
        for name, kind in types.items():
            if isinstance(kind, JSON):
                self._readers[name] = _json_reader(conn)
            elif isinstance(kind, Date | DateTime | Time | Numeric) and not is_own_type(kind):
                self._readers[name] = kind.dialect_impl(conn.dialect).result_processor(conn.dialect, None)
        self._taken: list[tuple[int, str]] | None = None
        self._rows: deque[tuple[Any, ...]] = deque()

    def attach(self, cursor: Any) -> None:
        if self._readers:
            cursor.row_factory = self._take

    def _take(self, cursor: Any, sent: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._taken is None:
            named = enumerate(column[0] for column in cursor.description)
            self._taken = [(index, name) for index, name in named if self._readers.get(name)]
        self._rows.append(sent)
        row = list(sent)
        for index, _ in self._taken:
            row[index] = None
        return tuple(row)

    def complete(self, names: list[str], values: dict[str, Any]) -> dict[str, Exact]:
        exact: dict[str, Exact] = {}
        if self._taken is None:
            return exact
        row = self._rows.popleft()
        for index, column in self._taken:
            if (sent := row[index]) is None:
                continue
            name, is_json = names[index], column in self._json
            try:
                value = values[name] = self._readers[column](str(sent) if is_json else sent)
            except VALUE_ERRORS:
                values[name] = sent
                continue
            if is_json:
                exact[name] = Exact(str(sent), JSON_OID, value)
            elif isinstance(value, Decimal) and value != Decimal(str(sent)):
                exact[name] = Exact(str(sent), None, sent)
        return exact
