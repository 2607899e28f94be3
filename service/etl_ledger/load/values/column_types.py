"""What kind of value each column holds, by the database's own word and through any domain."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, Enum, Float, Integer, String, Table, Uuid, text
from sqlalchemy.exc import CompileError
from sqlalchemy.types import NullType, TypeEngine

from etl_ledger.load.database import is_sqlite, quoted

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
_RANGES = {
    name: kind
    for prefix, kind in {"date": "date", "ts": "timestamp", "tstz": "timestamptz"}.items()
    for name in (f"{prefix}range", f"{prefix}multirange")
}
_SIZES = re.compile(r"\s*\(\s*(\d+)\s*(?:,\s*(-?\d+)\s*)?\)")

# SQLAlchemy's reflection loses the precision and the time zone of a domain's base type.
_BASE_TYPES = """WITH RECURSIVE types (name, type, modifier, array_type, depth) AS (
        SELECT attname, atttypid, atttypmod, CAST(NULL AS oid), 0 FROM pg_attribute
        WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped
    UNION ALL
        SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
            coalesce(array_type, CASE WHEN typtype <> 'd' THEN type END), depth + 1
        FROM types JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A')
    SELECT DISTINCT ON (name) name, format_type(type, modifier), type, array_type FROM types
    ORDER BY name, depth DESC"""


@dataclass(frozen=True)
class ColumnType:
    name: str  # without its sizes
    kind: str  # one of _KINDS; "any" if SQLite gives it no meaning; "other" if only PostgreSQL can read it
    scale: int | None = None  # the decimal places of a number, or of a time's seconds
    last_field: str = "second"  # of an interval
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
        found = conn.execute(text(_BASE_TYPES), {"table": quoted(table.schema, table.name)})
        return {
            name: replace(_parse(declared), oid=array_oid or oid, is_array=bool(array_oid))
            for name, declared, oid, array_oid in found
        }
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
    if name in _RANGES:
        return ColumnType(name, _RANGES[name], is_range=True)
    name, fields = ("interval", name.split()[1:]) if name.startswith("interval ") else (name, [])
    kind = _KINDS.get(name, "other")
    scale = None if not sizes else int(sizes[2] or 0) if kind == "decimal" else int(sizes[1])
    return ColumnType(name, kind, scale, fields[-1] if fields else "second")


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
