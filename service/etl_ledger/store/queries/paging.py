"""Pages and their cursors. A cursor is the sort key of a page's last row, so new rows do not shift later pages."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, FromClause, Select, Table, literal, select, true, tuple_

from etl_ledger.errors import LedgerError
from etl_ledger.events.sanitize import clean_text
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.queries.results import AnyRow

PAGE_SIZE = 50
MAX_ID = 2**63 - 1

Id = Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


Item = TypeVar("Item")


class Page(msgspec.Struct, Generic[Item], frozen=True):
    """Pass `next` back as `cursor` for the following page. It is null on the last."""

    items: list[Item]
    next: str | None


class Filter(msgspec.Struct, kw_only=True):
    """Empty text means no condition. Other text is cleaned as stored text was, so that the two compare equal."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if type(value := getattr(self, name)) is str:  # an enum stays one
                setattr(self, name, clean_text(value) or None)


def page_of(rows: Sequence[Item], limit: int, place: Callable[[Item], object]) -> Page[Item]:
    """`rows` has one more than `limit` if another page follows."""
    if len(rows) <= limit:
        return Page(list(rows), None)
    return Page(list(rows[:limit]), cursor_of(place(rows[limit - 1])))


def cursor_of(place: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode().rstrip("=")


def sized_page(
    conn: Connection,
    columns: Sequence[Column[Any]],
    places: Sequence[Any],
    limit: int,
    whole: bool,
    from_row: Callable[[AnyRow], Item],
    near: sizes.Near = (),
) -> Page[Item]:
    """Read the rows whose sort keys are `places`; each key ends in the row's id.

    Large rows make the page shorter than `limit`, unless it must be `whole`.
    """
    ids = [place[-1] for place in places[:limit]]
    ids = ids if whole else list(sizes.fitting(conn, columns, ids, near))
    following = page_of(places, len(ids), tuple).next
    return Page(list(map(from_row, sizes.rows_by_id(conn, columns[0].table.c.id, columns, ids, near))), following)


def place_of(cursor: str | None, kind: Any) -> Any:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=kind) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise LedgerError("that cursor is not from this list; start again without it") from None


def past(
    columns: Sequence[ColumnElement[Any]], place: Sequence[Any] | None, *, descending: bool = True
) -> list[ColumnElement[bool]]:
    """What comes after `place` in the order of `columns`. The first is compared alone too, for its index."""
    if place is None:
        return []
    row, mark = tuple_(*columns), tuple_(*(literal(v, c.type) for c, v in zip(columns, place, strict=True)))
    return [columns[0] <= place[0], row < mark] if descending else [columns[0] >= place[0], row > mark]


def top_of_each(conn: Connection, parents: FromClause, table: Table, top: Select[Any]) -> FromClause:
    """The rows of `table` that `top`, an ordered and limited query that refers to `parents`, gives for each."""
    top = top.correlate(parents)
    if sql.is_postgres(conn):
        each = top.lateral()
        return select(each).select_from(parents.join(each, true())).subquery()
    rows = table.alias()  # SQLite has no LATERAL, but runs this as one
    wanted = (rows.c[column.name] for column in top.selected_columns)
    return select(*wanted).select_from(parents.join(rows, rows.c.id.in_(top.with_only_columns(table.c.id)))).subquery()


def keep_index_order(conn: Connection) -> None:
    """Forbid sorting in this transaction. Until a big load is analysed, PostgreSQL would sort it all for each page."""
    if sql.is_postgres(conn):
        conn.exec_driver_sql("SET LOCAL enable_sort = off")
