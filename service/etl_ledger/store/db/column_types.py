"""Column types that give the same results on PostgreSQL and SQLite."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import BigInteger, ColumnElement, DateTime, Dialect, Integer, Text, TypeDecorator, cast, type_coerce
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.types import UserDefinedType

# Byte order: it sorts as SQLite does, compares faster, and no upgrade of the C library can corrupt its index.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Time(TypeDecorator[datetime]):
    """Always UTC. SQLite would drop an offset without converting it."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class JsonText(UserDefinedType[str]):
    """JSON, written and read as text. Not jsonb, which reorders keys and respells numbers."""

    cache_ok = True

    def column_expression(self, column: ColumnElement[str]) -> ColumnElement[str]:
        return type_coerce(cast(column, Text), column.type)  # or psycopg would parse it


@compiles(JsonText)
def _json_column(element: JsonText, compiler: Any, **kw: Any) -> str:
    return "JSON" if compiler.dialect.name == "postgresql" else "TEXT"


class Json(TypeDecorator[Any]):
    """JSON, written and read as Python values."""

    impl = JsonText
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value)
