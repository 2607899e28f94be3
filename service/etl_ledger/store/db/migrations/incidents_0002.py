"""Revision 0002's tables for incidents, and what the first release's runs put in them.

Only what alerted before the upgrade may open an incident. Every other old failure gets an acknowledgement by nobody,
which also goes to Kafka, so that a database that is refilled later does not page for it either.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules.incidents.attempt import batch_time
from etl_ledger.store.admin import outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.column_types import Json, Name, Serial, Time

_COUNTS = ("rows_read", "rows_written", "rows_rejected", "rows_filtered")
_FAILURES = ("FAILED", "ABORTED", "LOST")
_WARNINGS = ("reject_ratio", "all_rejected", "unbalanced", "rejects_missing")  # that the first release raised
_BATCH_TIMES_FOR = timedelta(days=45)  # enough to tell the next backfill from the next night


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _zero(*names: str, kind: Any = sa.BigInteger) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, server_default="0") for name in names]


def _limits() -> list[sa.Column[Any]]:
    whole = _optional(sa.Integer, "retry_grace_seconds", "max_duration_seconds")
    return [
        sa.Column("cumulative", sa.Boolean),
        *whole,
        sa.Column("min_rows", sa.BigInteger),
        sa.Column("severity", Name),
    ]


def _work() -> list[sa.Column[Any]]:
    return [*_optional(Name, "batch_id", "part", "owner"), *_required(Name, "run_kind"), sa.Column("batch_time", Time)]


def add_tables(schema: str | None) -> None:
    def add(table: str, *columns: sa.Column[Any]) -> None:
        for column in columns:
            op.add_column(table, column, schema=schema)

    def create(table: str, key: list[str], *columns: sa.Column[Any]) -> None:
        serial = [] if key else _required(Serial, "id")
        primary = sa.PrimaryKeyConstraint(*key or ["id"], name=f"{table}_pkey")
        op.create_table(table, *serial, *columns, primary, schema=schema, sqlite_autoincrement=not key)

    def index(table: str, name: str, *columns: str, where: str | None = None) -> None:
        only = {"postgresql_where": sa.text(where), "sqlite_where": sa.text(where)} if where else {}
        op.create_index(f"{table}_{name}", table, list(columns), schema=schema, **only)  # type: ignore[arg-type]

    add("job_events", *_optional(Name, "part", "run_kind"), *_limits(), *_optional(Time, "arrived_at"))
    add("job_control", *_optional(Name, "part", "run_kind"), *_optional(Time, "heard_at", "finished_at"))
    add("job_control", *_zero("seconds_ahead", kind=sa.Double))
    index("job_control", "finished", "job", "finished_at")
    add("jobs", *_limits(), *_optional(Time, "schedule_since", "review_at"), *_zero("changes", "reviewed"))
    op.drop_column("jobs", "last_started_at", schema=schema)
    add("audit_log", *_optional(sa.BigInteger, "incident_id"))
    index("audit_log", "incident", "incident_id")
    index("audit_log", "run", "job", "run_id")

    create(
        "job_attempts",
        ["job", "run_id", "since"],
        *_required(Name, "job", "run_id", "status"),
        *_work(),
        *_optional(Name, "parent_job", "parent_run_id"),
        *_required(Time, "since", "first_at", "last_at", "first_arrived_at", "last_arrived_at", "began_at"),
        *_optional(Time, "lost_at", "active_at"),
        *_optional(sa.BigInteger, "status_code", *_COUNTS, "min_rows", "max_duration_seconds"),
        *_zero("change", "rejects_stored", "rejects_excused"),
        *_required(Json, "minutes"),
        *(sa.Column(n, sa.Boolean, nullable=False, server_default=sa.false()) for n in ("retry_expected", "overruled")),
    )
    create("ended_parents", ["job", "run_id"], *_required(Name, "job", "run_id"), *_required(Time, "arrived_at"))
    index("job_attempts", "change", "job", "change")
    index("job_attempts", "time", "job", "run_kind", "began_at")
    index("job_attempts", "status", "job", "status", "run_kind", "began_at")
    index("job_attempts", "batch", "job", "run_kind", "batch_time", "began_at", where="batch_time IS NOT NULL")

    labels = [*_required(Name, "job", "kind", "severity", "state"), *_optional(Name, "owner")]
    create("incidents", [], *labels, *_required(Time, "opened_at"), *_optional(Time, "alerted_at", "closed_at"))
    index("incidents", "job", "job", "opened_at")
    index("incidents", "opened", "opened_at")
    index("incidents", "closed", "closed_at")

    create(
        "findings",
        [],
        *_optional(sa.BigInteger, "incident_id"),
        *_required(Name, "job", "run_id", "kind", "severity"),
        *_required(Time, "since", "at"),
        *_optional(sa.Double, "figure", "bound"),
        *_work(),
        *_optional(Name, "root_job", "root_run_id", "mended_by", "waiting_for"),
        *_optional(Time, "ended_at", "end_arrived_at", "active_at", "due_at", "due_seen_at"),
        *_optional(Time, "root_since", "mended_at", "acknowledged_at"),
        *_required(sa.Boolean, "clock_wrong", "dismissed"),
        *_zero("depth"),
    )
    index("findings", "incident", "incident_id", "at")
    index("findings", "run", "job", "run_id")
    index("findings", "time", "job", "at")
    index("findings", "unmended", "job", where="mended_at IS NULL")
    index("findings", "family", "root_job", where="mended_at IS NULL AND acknowledged_at IS NULL")

    named = [*_required(Name, "job", "run_id", "kind"), *_required(Time, "at", "through"), *_optional(Name, "actor")]
    create("acknowledgements", ["job", "run_id", "kind", "at"], *named)
    scope = _optional(Name, "job", "owner")
    create("pauses", [], *scope, *_required(Time, "since", "until", "at"), *_required(Name, "actor"))
    create(
        "incident_clock", ["id"], sa.Column("id", sa.Integer, autoincrement=False), *_required(Time, "judged_through")
    )


def _tables(schema: str | None) -> list[sa.Table]:
    """With only the columns that are used here, so that a later revision's tables cannot break this one."""

    def table(name: str, names: str, numbers: str, times: str, *more: sa.Column[Any]) -> sa.Table:
        kinds = ((Name, names), (sa.BigInteger, numbers), (Time, times))
        columns = (column for kind, words in kinds for column in _optional(kind, *words.split()))
        return sa.Table(name, sa.MetaData(), *columns, *more, schema=schema)

    names = "job run_id status batch_id owner parent_job parent_run_id run_kind"
    numbers = f"status_code rejects_stored {' '.join(_COUNTS)}"
    of_run = "started_at ended_at first_event_at last_event_at status_received_at lost_after heard_at finished_at"
    of_attempt = "since first_at last_at first_arrived_at last_arrived_at began_at lost_at batch_time"
    return [
        table("job_control", f"{names} acknowledged_by", f"id {numbers}", f"{of_run} attempt_since acknowledged_at"),
        table("jobs", "job", "last_run changes", "retired_at"),
        table("job_attempts", names, f"change {numbers}", of_attempt, sa.Column("minutes", Json)),
        table("acknowledgements", "job run_id kind actor", "", "at through"),
    ]


def _earlier(one: Any, other: Any) -> Any:
    return sa.case((other < one, other), else_=one)


def fill(schema: str | None) -> list[outbox.Acknowledged]:
    """Gives the messages for the decisions topic."""
    conn = op.get_bind()
    runs, jobs, attempts, acknowledgements = _tables(schema)
    r = runs.c
    messages = list(_acknowledgements(runs, jobs))
    rows = [
        {"job": one.job, "run_id": run_id, "kind": kind or "", "at": one.at, "through": through, "actor": one.actor}
        for one in messages
        for run_id, kind, through in one.about
    ]
    for chunk in sql.chunks(rows):
        conn.execute(acknowledgements.insert(), chunk)

    last_at = sa.func.coalesce(r.ended_at, r.last_event_at)
    arrived_at = sa.case((r.ended_at.is_not(None), _earlier(r.ended_at, r.status_received_at)), else_=r.last_event_at)
    imported = r.run_id.like("import-" + "_" * 16)
    conn.execute(
        runs.update().values(
            heard_at=_earlier(r.last_event_at, sa.literal(datetime.now(UTC), Time)),
            finished_at=sa.case((r.status.in_(["SUCCEEDED", *_FAILURES]), arrived_at)),
            run_kind=sa.case((imported, "IMPORT")),
        )
    )

    # Failures are judged so that a job's page can list what is not loaded; the last run, for its warnings.
    judged = r.status.in_(_FAILURES) | r.id.in_(sa.select(jobs.c.last_run).where(jobs.c.last_run.is_not(None)))
    number = sa.func.row_number().over(partition_by=(r.job, sa.case((judged, 1), else_=0)), order_by=r.id)
    first_at = sa.func.coalesce(r.started_at, r.first_event_at)
    copied = ("job", "run_id", "status", "status_code", "batch_id", "owner", "parent_job", "parent_run_id", *_COUNTS)
    values = {name: r[name] for name in (*copied, "rejects_stored")} | {
        "since": sa.func.coalesce(r.attempt_since, sa.literal(EARLIEST, Time)),
        "change": sa.case((judged, number), else_=0),
        "run_kind": sa.func.coalesce(r.run_kind, "LOAD"),
        "first_at": first_at,
        "last_at": last_at,
        "first_arrived_at": _earlier(first_at, arrived_at),
        "last_arrived_at": arrived_at,
        "began_at": _earlier(first_at, arrived_at),
        "lost_at": sa.case((r.status == "LOST", r.lost_after)),
        "minutes": sa.literal_column("'[]'" + ("::json" if sql.is_postgres(conn) else "")),
    }
    conn.execute(attempts.insert().from_select(list(values), sa.select(*values.values())))
    _set_batch_times(attempts)

    own = attempts.c.job == jobs.c.job
    changes = sa.select(sa.func.max(attempts.c.change) + 1).where(own).scalar_subquery()
    last_run = sa.select(r.id).where(r.job == jobs.c.job, r.finished_at.is_not(None))
    last_run = last_run.order_by(r.finished_at.desc(), r.run_id.desc()).limit(1)
    conn.execute(jobs.update().values(changes=sa.func.coalesce(changes, 1), last_run=last_run.scalar_subquery()))
    return messages


def _set_batch_times(attempts: sa.Table) -> None:
    conn, a = op.get_bind(), attempts.c
    one = attempts.update().where(a.job == sa.bindparam("_job"), a.run_id == sa.bindparam("_run_id"))
    for job, latest in conn.execute(sa.select(a.job, sa.func.max(a.began_at)).group_by(a.job)).all():
        recent = sa.select(a.run_id, a.batch_id, a.began_at).where(a.job == job, a.began_at > latest - _BATCH_TIMES_FOR)
        dated = [
            {"_job": job, "_run_id": run_id, "batch_time": moment}
            for run_id, batch_id, began_at in conn.execute(recent.where(a.batch_id.is_not(None)))
            if (moment := batch_time(batch_id, began_at))
        ]
        if dated:
            conn.execute(one, dated)


def _acknowledgements(runs: sa.Table, jobs: sa.Table) -> Iterator[outbox.Acknowledged]:
    conn, now, r = op.get_bind(), datetime.now(UTC), runs.c
    parent = runs.alias("parent")
    retired = sa.select(jobs.c.job).where(jobs.c.retired_at.is_not(None)).correlate(None)
    parent_alerts = sa.exists().where(parent.c.job == r.parent_job, parent.c.run_id == r.parent_run_id)
    parent_alerts = parent_alerts.where(
        parent.c.id != r.id, parent.c.status.in_(_FAILURES), parent.c.job.not_in(retired)
    )
    is_last = r.id.in_(sa.select(jobs.c.last_run).where(jobs.c.last_run.is_not(None), jobs.c.retired_at.is_(None)))
    many_rejects = (r.status == "SUCCEEDED") & ((r.rows_rejected >= 100) | (r.rejects_stored >= 100))
    none_loaded = many_rejects & (sa.func.coalesce(r.rows_written, 0) == 0)
    query = sa.select(r.job, r.run_id, r.status, r.attempt_since, r.acknowledged_at, r.acknowledged_by)
    query = query.add_columns(is_last.label("is_last"), parent_alerts.label("parent_alerts"))
    query = query.where(r.status.in_(_FAILURES) | none_loaded | is_last | r.acknowledged_at.is_not(None))

    # The kinds of incident that are new say nothing of what happened before the upgrade.
    history: defaultdict[str, list[Any]] = defaultdict(list)
    for job, retired_at in conn.execute(sa.select(jobs.c.job, jobs.c.retired_at)).all():
        history[job] += [("", "quiet", now), ("", "skipping", now), *([("", None, retired_at)] if retired_at else [])]
    for run in conn.execute(query).all():
        since, failed = run.attempt_since or EARLIEST, run.status in _FAILURES
        if run.acknowledged_at:
            kinds: tuple[Any, ...] = ("lost" if run.status == "LOST" else "failed",) if failed else _WARNINGS
            about = [(run.run_id, kind, since) for kind in kinds]
            yield outbox.Acknowledged(run.acknowledged_at, run.acknowledged_by, run.job, about)
        if run.is_last and not (run.acknowledged_at or (failed and run.parent_alerts)):
            quiet: tuple[Any, ...] = () if failed else ("too_long", "fewer_rows")
        else:
            # Not every kind for a success: a FAILED of that attempt may still be on its way.
            quiet = (None,) if failed else (*_WARNINGS, "too_long", "fewer_rows")
        history[run.job] += [(run.run_id, kind, since) for kind in quiet]
    for job, about in history.items():
        for chunk in sql.chunks(about, outbox.MAX_RUNS):
            yield outbox.Acknowledged(now, None, job, list(chunk))
