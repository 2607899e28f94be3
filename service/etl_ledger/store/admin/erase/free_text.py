"""Take an erased key out of the free text that is stored: messages, traces, links, sources and people's notes."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, Text, cast, or_, select

from etl_ledger.store import keys, tables
from etl_ledger.store.admin.erase.mentions import Search

STATUS_TEXTS = ("message", "stack_trace", "log_url", "attributes")


class _Texts(NamedTuple):
    columns: Sequence[str]
    time: str
    counted_as: str


_TEXTS = {
    tables.job_control: _Texts(
        ("message", "stack_trace", "log_url", "acknowledged_note"), "first_event_at", "run_messages"
    ),
    tables.job_steps: _Texts(("message", "stack_trace"), "last_event_at", "run_messages"),
    tables.job_events: _Texts(STATUS_TEXTS, "occurred_at", "run_messages"),
    tables.reject_causes: _Texts(("source",), "first_at", "sources"),
    tables.audit_log: _Texts(("note",), "at", "notes"),
}

Found = list[tuple[Table, dict[str, Any]]]  # each row's table and primary key


def _changes(search: Search, table: Table, row: Any, timed: bool) -> dict[str, Any]:
    texts = _TEXTS[table]
    # A source is shared by a run's other rejects, so a plain value in it, such as a year, is no sign of the key.
    run_id = None if table is tables.reject_causes else row["run_id"]
    moment = row[texts.time] if timed else None
    clean = {name: search.scrubbed(row[name], row["job"], run_id, moment) for name in texts.columns}
    return {name: value for name, value in clean.items() if value != row[name]}


def find(
    conn: Connection, search: Search, hints: Collection[str] = (), *, timed: bool = False, **where: str | None
) -> Found:
    """The rows that mention a key. Each has one of the `hints` in it, where the key is known, which is far quicker.

    `timed` spares what was written after the erasure.
    """
    found: Found = []
    where = {name: value for name, value in where.items() if value}
    for table, texts in _TEXTS.items():
        if "run_id" in where and texts.counted_as != "run_messages":
            continue
        columns = [cast(table.c[name], Text) for name in texts.columns]
        likely = [column.contains(hint, autoescape=True) for column in columns for hint in hints]
        names = {"job", "run_id", texts.time, *texts.columns, *table.primary_key.columns.keys()}
        query = select(*(table.c[name] for name in names)).filter_by(**where).order_by(table.c.job, table.c.run_id)
        query = query.where(or_(*likely or [column != "{}" for column in columns]))
        for row in conn.execute(query, execution_options={"yield_per": 100}).mappings():
            if _changes(search, table, row, timed):
                found.append((table, {column.name: row[column.name] for column in table.primary_key}))
    return found


def rewrite(conn: Connection, search: Search, found: Found) -> Counter[str]:
    changed: Counter[str] = Counter()
    for table, identity in found:
        row = conn.execute(select(table).filter_by(**identity).with_for_update()).mappings().first()
        if not (row and (changes := _changes(search, table, row, timed=False))):
            continue
        if "original" in table.c:
            changes["original"] = None
        if table is tables.job_control and "log_url" in changes:
            stamp, _ = row["declared"]["log_url"]
            changes["declared"] = row["declared"] | {"log_url": [stamp, True]}  # the first release kept the link here
        if table is tables.reject_causes:
            changes["source"] = _rewrite_source(conn, search, row) or changes["source"]
        conn.execute(table.update().filter_by(**identity).values(changes))
        changed[_TEXTS[table].counted_as] += 1
    return changed


def _rewrite_source(conn: Connection, search: Search, cause: Any) -> str | None:
    """In the group's origins, and so in its rejects and bad records. Gives the source as reject_causes must have it."""
    o, short = tables.reject_origins.c, None
    of_group = o.group_id == cause["group_id"]
    for source in {cause["source"], *conn.scalars(select(o.source).where(of_group).distinct())}:
        clean = search.scrubbed(source, cause["job"], None, None)
        if clean != source:
            these = tables.reject_origins.update().where(of_group, o.source == source).values(source=clean)
            its_rows = tables.reject_rows.c.origin_id.in_(conn.scalars(these.returning(o.id)).all())
            conn.execute(
                tables.reject_rows.update()
                .where(its_rows, tables.reject_rows.c.original.is_not(None))
                .values(original=None)
            )
        if source != cause["source"]:
            short = keys.short_source(clean)
    return short
