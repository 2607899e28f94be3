"""The names that a filter may be given, to suggest as someone types."""

from sqlalchemy import Connection, select

from etl_ledger.store.tables import job_codes, jobs

MAX_NAMES = 1000


def of_jobs(conn: Connection) -> list[str]:
    """The retired come last, and so are the first to be left out."""
    order = (jobs.c.retired_at.is_not(None), jobs.c.job)
    return list(conn.scalars(select(jobs.c.job).order_by(*order).limit(MAX_NAMES)))


def of_codes(conn: Connection, job: str | None) -> list[str]:
    """Those that the job has given, or any job."""
    c = job_codes.c
    # A job that puts a value in its codes has millions, so only some are looked at.
    some = select(c.code).where(*([c.job == job] if job else [])).limit(20 * MAX_NAMES).subquery()
    return list(conn.scalars(select(some.c.code).distinct().order_by(some.c.code).limit(MAX_NAMES)))
