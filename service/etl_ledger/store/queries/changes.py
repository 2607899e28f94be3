"""Figures that change when what a page shows does. Every open page asks for them, so none reads a large table."""

from sqlalchemy import ColumnElement, Connection, Executable, Table, func, select

from etl_ledger.store.queries.find_jobs import RUN_ENDS
from etl_ledger.store.queries.find_rejects import is_named
from etl_ledger.store.tables import (
    audit_log,
    datasets,
    findings,
    incidents,
    job_control,
    job_steps,
    jobs,
    reject_series,
)


def _own(table: Table, job: str | None) -> list[ColumnElement[bool]]:
    return [is_named(table.c.job, job)] if job else []


def _figures(conn: Connection, *queries: Executable) -> list[int]:
    return [int(figure or 0) for query in queries for figure in conn.execute(query).one()]


def job_of(conn: Connection, incident_id: int) -> str | None:
    job: str | None = conn.scalar(select(incidents.c.job).where(incidents.c.id == incident_id))
    return job


def of_runs(conn: Connection, job: str | None) -> list[int]:
    """A run's start or end changes them, as does anything about an open incident. A heartbeat does not."""
    run, step, incident = job_control.c, job_steps.c, incidents.c
    running = [run.status == "RUNNING", *_own(job_control, job)]
    is_open = [incident.closed_at.is_(None), *_own(incidents, job)]
    open_ids = select(incident.id).where(*is_open)
    steps = select(func.count(), func.count(step.ended_at)).where(step.job == run.job, step.run_id == run.run_id)
    return _figures(
        conn,
        select(func.count(), *(func.sum(jobs.c[f"runs_{end}"]) for end in RUN_ENDS)).where(*_own(jobs, job)),
        select(func.sum(run.id), func.sum(run.attempts)).where(*running),
        select(func.sum(incident.id), func.count(incident.alerted_at)).where(*is_open),
        select(func.count(), func.count(findings.c.mended_at)).where(findings.c.incident_id.in_(open_ids)),
        select(func.count()).where(audit_log.c.incident_id.in_(open_ids)),
        *([steps.where(*running)] if job else []),
    )


def of_rows(conn: Connection, job: str | None) -> list[int]:
    """A new reject changes them, as does a bad record's change of state."""
    states = (func.sum(datasets.c[state]) for state in ("open", "resolved", "ignored"))
    return _figures(
        conn,
        select(func.sum(reject_series.c.rejects)).where(*_own(reject_series, job)),
        select(*states).where(*_own(datasets, job)),
    )
