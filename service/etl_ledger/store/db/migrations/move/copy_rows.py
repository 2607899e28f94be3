"""Copy a chunk of an old table into the narrow ones. No row passes through Python.

An origin's id is a digest of its columns, so a row finds its origin with no join.
"""

import sqlite3
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from etl_ledger.store import keys
from etl_ledger.store.db import sql

_ORIGIN = "group_id, job, run_id, disposition, batch_id, step, transformation, dataset, source, errors_start"
# A bad record that has outlived its latest reject gets an origin of its own, with only what it shows.
_RECORD_ORIGIN = "job, run_id, dataset, source, errors_start"
# With a code or field of over 200 characters, which may quote the row, the first message begins later than this.
_LONGEST_START = 233


class Chunk(NamedTuple):
    """A condition on an old table, and its parameters."""

    where: str
    values: dict[str, Any]


def next_chunk(conn: Connection, table: str, key: tuple[str, ...], after: Any, size: int) -> tuple[Chunk, Any]:
    """About `size` rows after a value of an index's columns, and the last one's value: None at the table's end."""
    columns, conditions, values = ", ".join(key), ["1 = 1"], {}

    def bound(name: str, comparison: str, value: Any) -> None:
        own = {f"{name}{index}": part for index, part in enumerate(value)}
        conditions.append(f"({columns}) {comparison} ({', '.join(f':{one}' for one in own)})")
        values.update(own)

    if after:
        bound("after", ">", after)
    rest = f"SELECT {columns} FROM {sql.qualified(conn, table)} WHERE {' AND '.join(conditions)} ORDER BY {columns}"
    if last := conn.execute(text(f"{rest} LIMIT 1 OFFSET {size - 1}"), values).first():
        bound("last", "<=", last)
    return Chunk(" AND ".join(conditions), values), last


def _number(digest: str) -> str:
    return f"CAST(CAST('x' || encode(substr(sha256({digest}), 1, 8), 'hex') AS bit(64)) AS bigint)"


def _origin_id(conn: Connection, columns: str) -> str:
    if sql.is_postgres(conn):
        return _number(f"convert_to(CAST(ROW({columns}) AS text), 'UTF8')")
    return f"origin_id({columns})"


def _event_hash(conn: Connection, *columns: str) -> str:
    """keys.event_hash, of a job, a run id and an event id."""
    if sql.is_postgres(conn):
        return _number(" || decode('00', 'hex') || ".join(f"convert_to({name}, 'UTF8')" for name in columns))
    return f"event_hash({', '.join(columns)})"


def _add_sqlite_functions(conn: Connection) -> None:
    driver = conn.connection.driver_connection
    if isinstance(driver, sqlite3.Connection):
        driver.create_function("event_hash", 3, lambda job, run, id_: keys.event_hash(keys.run_prefix(job, run), id_))
        driver.create_function(
            "origin_id", -1, lambda *columns: int.from_bytes(sha256(repr(columns).encode()).digest()[:8], signed=True)
        )


def _once(conn: Connection) -> str:
    """The end of a subquery whose columns must not be worked out again for each use."""
    return "OFFSET 0" if sql.is_postgres(conn) else "LIMIT -1 OFFSET 0"


def _with_errors_start(conn: Connection, table: str, chunk: Chunk) -> str:
    """The chunk's rows, with `errors_text` and `errors_start`, which batch.py cuts at the same place.

    The first release wrote an erased row's errors with spaces. Those stay whole in the row.
    """
    find, once = "strpos" if sql.is_postgres(conn) else "instr", _once(conn)
    start = f"""substr(errors_text, 1, {find}(substr(errors_text, 1, {_LONGEST_START}), '"message":') + 9)"""
    rows = f"SELECT *, CAST(errors AS text) AS errors_text FROM {sql.qualified(conn, table)} WHERE {chunk.where}"
    return f"""(
        SELECT *, CASE WHEN start LIKE '[{{"code":%,"message":' THEN start ELSE '' END AS errors_start
        FROM (SELECT *, {start} AS start FROM ({rows}) AS old {once}) AS cut {once}) AS chunk"""


def _insert(conn: Connection, table: str, columns: dict[str, str], rows: str, chunk: Chunk) -> int:
    start = f"INSERT INTO {sql.qualified(conn, table)} ({', '.join(columns)})"
    return conn.execute(text(f"{start} SELECT {', '.join(columns.values())} FROM {rows}"), chunk.values).rowcount


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split(", ")}


_REST = {"record_key": "CAST(record_key AS text)", "errors_rest": "substr(errors_text, length(errors_start) + 1)"}
_IF_NEW = "ON CONFLICT (id) DO NOTHING"


def rejects(conn: Connection, chunk: Chunk) -> int:
    _add_sqlite_functions(conn)
    rows, origin_id = _with_errors_start(conn, "rejects", chunk), _origin_id(conn, _ORIGIN)
    shared = f"(SELECT DISTINCT {_ORIGIN} FROM {rows}) AS shared WHERE 1 = 1 {_IF_NEW}"
    _insert(conn, "reject_origins", {"id": origin_id} | _same(_ORIGIN), shared, chunk)
    kept = "id, occurred_at, received_at, key_hash, error_count, truncated, event_id, source_position, raw, original"
    derived = {
        "origin_id": origin_id,
        "event_hash": _event_hash(conn, "job", "run_id", "event_id"),
        "record": "CAST(record AS text)",
        "attributes": "nullif(CAST(attributes AS text), '{}')",
    }
    return _insert(conn, "reject_rows", _same(kept) | _REST | derived, rows, chunk)


def _records(conn: Connection, chunk: Chunk) -> str:
    more = f"last_run_id AS run_id, {_event_hash(conn, 'job', 'last_run_id', 'last_event_id')} AS last_event_hash"
    return f"(SELECT *, {more} FROM {_with_errors_start(conn, 'bad_records', chunk)} {_once(conn)}) AS records"


def bad_records(conn: Connection, chunk: Chunk) -> int:
    """After the rejects: a record has the origin of its latest one, which a purge relies on."""
    _add_sqlite_functions(conn)
    origins, own_id = sql.qualified(conn, "reject_origins"), _origin_id(conn, _RECORD_ORIGIN)
    same = "IS NOT DISTINCT FROM" if sql.is_postgres(conn) else "IS"
    agrees = " AND ".join(f"o.{name} {same} records.{name}" for name in _RECORD_ORIGIN.split(", "))
    latest = (
        f"SELECT origin_id FROM {sql.qualified(conn, 'reject_rows')}"
        " WHERE occurred_at = records.last_seen_at AND event_hash = records.last_event_hash"
    )
    shared_id = f"(SELECT o.id FROM {origins} o WHERE o.id = ({latest}) AND {agrees})"
    rows = f"(SELECT *, {shared_id} AS shared_id FROM {_records(conn, chunk)} {_once(conn)}) AS records"
    # The group of an origin of its own need not have its causes. records.py fills those in.
    derived = {"origin_id": f"coalesce(shared_id, {own_id})", "causes": "CASE WHEN shared_id IS NULL THEN '' END"}
    kept = _same("id, dataset_id, times_seen, first_seen_at, last_seen_at, resolved_at, state, last_event_hash")
    count = _insert(conn, "record_rows", kept | _REST | derived, rows, chunk)

    has_none = f"(SELECT o.id FROM {origins} o WHERE o.id = origin_id) IS NULL"
    orphans = f"id IN (SELECT id FROM {sql.qualified(conn, 'record_rows')} WHERE {chunk.where} AND {has_none})"
    grouped = _with_groups(conn, _records(conn, chunk._replace(where=orphans)))
    columns = {"id": own_id, "group_id": "coalesce(its_group, '')", "disposition": "coalesce(its_kind, 'UNKNOWN')"}
    shared = f"({grouped}) AS grouped WHERE errors_start IS NOT NULL {_IF_NEW}"
    _insert(conn, "reject_origins", columns | _same(_RECORD_ORIGIN), shared, chunk)
    return count


def _with_groups(conn: Connection, records: str) -> str:
    """The records' origins, each with a group of its run, dataset and source, through which an erasure finds it.

    By a window over both tables and not a join, for which a bad guess of the planner's would take quadratic time.
    A long source is compared by the 200 characters that keys.short_source keeps.
    """
    return f"""
        WITH shared AS (SELECT DISTINCT {_RECORD_ORIGIN} FROM {records})
        SELECT *, first_value(group_id) OVER alike AS its_group, first_value(disposition) OVER alike AS its_kind
        FROM (
            SELECT *, CASE WHEN length(source) > 500 THEN substr(source, 1, 200) ELSE source END AS short,
                NULL AS group_id, NULL AS disposition
            FROM shared
            UNION ALL
            SELECT job, run_id, dataset, NULL, NULL,
                CASE WHEN length(source) = 233 AND substr(source, 201, 1) = '…' THEN substr(source, 1, 200)
                    ELSE source END,
                group_id, disposition
            FROM {sql.qualified(conn, "reject_causes")}
            WHERE position = 0 AND (job, run_id) IN (SELECT job, run_id FROM shared)
        ) AS both_tables
        WINDOW alike AS (PARTITION BY job, run_id, dataset, short ORDER BY group_id IS NULL, group_id)"""
