"""The running totals and the incidents that a scrape reads. None of these queries grows with the history."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from etl_ledger.rules.incidents.kinds import Kind, State
from etl_ledger.store.queries.find_jobs import RUN_ENDS
from etl_ledger.store.tables import (
    datasets,
    dead_letter_totals,
    incident_clock,
    incidents,
    job_codes,
    jobs,
    kafka_offsets,
    reject_series,
)


class JobCounters(NamedTuple):
    rows_read: float
    runs_ended: tuple[float, ...]  # for each of RUN_ENDS


def of_jobs_past_cap(conn: Connection) -> JobCounters | None:
    """Summed, or None if there are no such jobs. Retired jobs stay in the sum, since a counter must not fall."""
    columns = (jobs.c.rows_read, *(jobs.c[f"runs_{end}"] for end in RUN_ENDS))
    read, *ended = conn.execute(select(*(func.sum(column * 1.0) for column in columns)).where(jobs.c.overflow)).one()
    return None if read is None else JobCounters(float(read), tuple(map(float, ended)))


def rejects(conn: Connection) -> list[tuple[str, str, str, str, int]]:
    """(job, step, code, disposition, rejects)."""
    c = reject_series.c
    return list(conn.execute(select(c.job, c.step, c.code, c.disposition, c.rejects)))


def open_records(conn: Connection) -> list[tuple[str, str, int]]:
    """(job, dataset or "", open bad records), in the same order on every scrape."""
    c = datasets.c
    return list(conn.execute(select(c.job, func.coalesce(c.dataset, ""), c.open).order_by(c.id)))


def new_codes(conn: Connection, since: datetime, most_a_job: int) -> list[tuple[str, str, datetime]]:
    """(job, code, first seen), for codes that first appeared after `since` in a job that had ended a run before."""
    first_seen = job_codes.c.first_seen_at
    rank = func.row_number().over(partition_by=job_codes.c.job, order_by=(first_seen, job_codes.c.code))
    recent = (
        select(job_codes, rank.label("rank"))
        .join(jobs, jobs.c.job == job_codes.c.job)
        .where(first_seen > since, first_seen > jobs.c.first_ended_at)
        .subquery()
    ).c
    return list(conn.execute(select(recent.job, recent.code, recent.first_seen_at).where(recent.rank <= most_a_job)))


def dead_letters(conn: Connection) -> list[tuple[str, int, int]]:
    """(reason, ever seen, still waiting)."""
    c = dead_letter_totals.c
    return list(conn.execute(select(c.reason, c.seen, c.waiting)))


def expired_unread(conn: Connection) -> list[tuple[str, int, datetime | None]]:
    """(topic, messages that Kafka expired unread, when that was last found)."""
    c = kafka_offsets.c
    query = select(c.topic, func.sum(c.expired), func.max(c.expired_at)).group_by(c.topic)
    return [(topic, int(count), moment) for topic, count, moment in conn.execute(query)]


def judged_through(conn: Connection) -> datetime | None:
    moment: datetime | None = conn.scalar(select(incident_clock.c.judged_through))
    return moment


def alerting_incidents(conn: Connection) -> list[tuple[int, str, str | None, str, str]]:
    """(id, job, owner, kind, severity) of the open ones that alert, in the order in which they began to."""
    c = incidents.c
    query = select(c.id, c.job, c.owner, c.kind, c.severity).order_by(c.alerted_at, c.id)
    return list(conn.execute(query.where(c.closed_at.is_(None), c.alerted_at.is_not(None))))


def mended_failures(conn: Connection, since: datetime) -> list[tuple[str, str | None, datetime]]:
    """(job, owner, when it was mended), the latest last, whether or not it had alerted."""
    c = incidents.c
    mended = (c.closed_at > since, c.state == State.MENDED, c.kind.in_([Kind.FAILED, Kind.LOST]))
    return list(conn.execute(select(c.job, c.owner, c.closed_at).where(*mended).order_by(c.closed_at)))
