"""What kind of value each column holds, according to the database's catalogue, with domains resolved."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, Enum, Float, Integer, String, Table, Uuid, text
from sqlalchemy.exc import CompileError
from sqlalchemy.types import NullType, TypeEngine

from etl_ledger.load.dialects.database import is_sqlite, quoted

# Each kind, and its names in PostgreSQL's catalogue and in SQLite's CREATE TABLE.
_KINDS = {
    name: kind
    for kind, names in {
        "integer": "smallint, integer, bigint, serial, bigserial",
        "decimal": "numeric, decimal, dec, number",
        "money": "money",
        "float": "real, double precision",
        "boolean": "boolean, bool",
        "text": "text, character varying, character, bpchar, name, citext",
        "date": "date",
        "timestamp": "timestamp, timestamp without time zone, datetime",
        "timestamptz": "timestamptz, timestamp with time zone",
        "time": "time, time without time zone",
        "timetz": "timetz, time with time zone",
        "interval": "interval",
        "uuid": "uuid",
        "json": "json, jsonb",
        "bytes": "bytea",
    }.items()
    for name in names.split(", ")
}
# The server would read these by its settings, or drop a part of them.
_BOUNDS_TO_READ = ("date", "timestamp", "timestamptz", "time", "timetz", "interval", "money")
_MULTIRANGES = {"datemultirange": "date", "tsmultirange": "timestamp", "tstzmultirange": "timestamptz"}
UNTYPED = ("", "any")  # the declared types under which SQLite leaves all text alone
_SIZES = re.compile(r"\s*\(\s*(\d+)\s*(?:,\s*(-?\d+)\s*)?\)")

# SQLAlchemy's reflection loses the precision and the time zone of a domain's base type.
_BASE_TYPES = """WITH RECURSIVE types (place, name, type, modifier, array_type, depth) AS (
        SELECT attnum, attname, atttypid, atttypmod, CAST(NULL AS oid), 0 FROM pg_attribute
        WHERE attrelid = coalesce(CAST(:oid AS oid), to_regclass(:table)) AND attnum > 0 AND NOT attisdropped
    UNION ALL
        SELECT place, name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
            coalesce(array_type, CASE WHEN typtype <> 'd' THEN type END), depth + 1
        FROM types JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A')
    SELECT DISTINCT ON (place) name, format_type(type, modifier), type, array_type, typrelid,
        format_type(rngsubtype, NULL)
    FROM types JOIN pg_type ON oid = type LEFT JOIN pg_range ON rngtypid = type ORDER BY place, depth DESC"""


@dataclass(frozen=True)
class ColumnType:
    name: str  # without its sizes
    kind: str  # one of _KINDS, or "composite"; "any" if SQLite gives it no meaning; "other" if only the server reads it
    scale: int | None = None  # the decimal places of a number, or of a time's seconds
    units: tuple[str, ...] = ()  # that an interval's type names
    fields: tuple["ColumnType", ...] = ()  # of a composite
    is_array: bool = False
    is_range: bool = False
    oid: int | None = None  # in PostgreSQL


class MoneyFormat(NamedTuple):
    """PostgreSQL reads and writes money only as its lc_monetary spells it."""

    scale: int = 2
    point: str = "."

    @classmethod
    def of(cls, conn: Connection) -> "MoneyFormat":
        if is_sqlite(conn):
            return cls()
        zero = conn.execute(text("SELECT CAST(CAST(0 AS money) AS text)")).scalar_one()
        return cls(len(match[2]), match[1]) if (match := re.search(r"0(\D)(0+)", zero)) else cls(scale=0)


def is_own_type(kind: TypeEngine[Any]) -> bool:
    """Whether a type in the job's own Table or query runs code of the job's, which only SQLAlchemy can apply."""
    kinds = (kind, getattr(kind, "item_type", kind))
    return any(isinstance(one, Enum) or not type(one).__module__.startswith("sqlalchemy.") for one in kinds)


def column_types(conn: Connection, table: Table) -> dict[str, ColumnType]:
    """By the column's name. The table is a reflected one, or the job's own."""
    if not is_sqlite(conn):
        return _on_postgres(conn, table=quoted(table.schema, table.name))
    listed = conn.exec_driver_sql("SELECT name, type FROM pragma_table_xinfo(?, ?)", (table.name, table.schema))
    known = {column.name: column.type for column in table.c}
    return {name: _on_sqlite(_parse(declared), known.get(name, NullType())) for name, declared in listed}


def with_the_jobs_type(stored: ColumnType, given: TypeEngine[Any], conn: Connection) -> ColumnType:
    """A job's own Table may say more than the database does, as that a text column holds dates or JSON."""
    if stored.kind in ("text", "any") or (is_sqlite(conn) and stored.kind == "integer"):
        with suppress(CompileError):  # it has no type, or one of another database's
            if (said := _parse(given.compile(conn.dialect))).kind not in ("other", "text"):
                return said
    return stored


def _parse(declared: str) -> ColumnType:
    sizes = _SIZES.search(declared)
    name = " ".join(_SIZES.sub("", declared).lower().split())
    if name in _MULTIRANGES:
        return ColumnType(name, _MULTIRANGES[name], is_range=True)
    name, units = ("interval", name.split()[1::2]) if name.startswith("interval ") else (name, [])
    kind = _KINDS.get(name, "other")
    scale = None if not sizes else int(sizes[2] or 0) if kind == "decimal" else int(sizes[1])
    return ColumnType(name, kind, scale, tuple(units))


def _on_postgres(conn: Connection, *, table: str | None = None, oid: int | None = None) -> dict[str, ColumnType]:
    """The columns of a table, or the fields of the composite whose relation has this oid."""
    found = {}
    rows = conn.execute(text(_BASE_TYPES), {"table": table, "oid": oid}).all()
    for name, declared, own_oid, array_oid, relation, bounds in rows:
        column = _parse(declared)
        if relation:
            column = replace(column, kind="composite", fields=tuple(_on_postgres(conn, oid=relation).values()))
        elif bounds and (kind := _parse(bounds).kind) in _BOUNDS_TO_READ:
            column = replace(column, kind=kind, is_range=True)
        found[name] = replace(column, oid=array_oid or own_oid, is_array=bool(array_oid))
    return found


def _on_sqlite(declared: ColumnType, known: TypeEngine[Any]) -> ColumnType:
    """SQLite takes any name for a type, and SQLAlchemy knows the rules by which it guesses at them."""
    if isinstance(known, Uuid):  # the job's Table keeps it as CHAR(32)
        return ColumnType("uuid", "uuid")
    if declared.kind != "other" and not declared.is_range:
        return declared
    if declared.name == "blob":
        return ColumnType("blob", "bytes")
    guesses = {"integer": Integer, "float": Float, "text": String}
    return ColumnType(declared.name, next((kind for kind, base in guesses.items() if isinstance(known, base)), "any"))
