"""The metrics that come from the database: exact, the same on every replica, and absent while it is down."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from prometheus_client import Metric
from prometheus_client.samples import Sample
from sqlalchemy import Connection, func, select

from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.ingest.counts import OTHER
from etl_ledger.store.queries import find_jobs
from etl_ledger.store.queries.find_jobs import JobHealth
from etl_ledger.store.tables import datasets, dead_letter_totals, job_codes, jobs, kafka_offsets, reject_series

NEW_CODE_FOR = timedelta(days=1)
MAX_NEW_CODES_A_JOB = 10
MAX_DATASETS_A_JOB = 50

_STATUSES = ("succeeded", "failed", "aborted", "skipped", "lost")


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _of_last_run(measure: Callable[..., float | None]) -> Callable[[JobHealth], float | None]:
    return lambda job: measure(job.row) if job.row.status else None


# A gauge whose value is None has no series for that job.
_JOB_GAUGES: dict[str, tuple[str, Callable[[JobHealth], float | None]]] = {
    "running": ("Runs in progress.", lambda job: job.running),
    "running_since_timestamp_seconds": (
        "When the oldest run in progress began.",
        lambda job: _seconds(job.running_since),
    ),
    "overdue": ("1 if a scheduled start has passed with no run.", lambda job: job.overdue),
    "schedule_invalid": (
        "1 if the declared schedule cannot be read; else absent.",
        lambda job: bool(job.row.schedule_error) or None,
    ),
    "last_run_failed": ("1 if the last run is FAILED or ABORTED, and not acknowledged.", lambda job: job.failed),
    "last_run_lost": ("1 if the last run is LOST, and not acknowledged.", lambda job: job.lost),
    "last_run_acknowledged": ("1 if the last run is acknowledged; else absent.", lambda job: job.acknowledged or None),
    "last_run_covered_by_parent": (
        "1 if the last run's parent is running, lost or failed; else absent.",
        lambda job: job.covered_by_parent or None,
    ),
    "last_success_timestamp_seconds": ("When it last succeeded.", lambda job: _seconds(job.row.last_success_at)),
    "last_failure_timestamp_seconds": ("When it last failed.", lambda job: _seconds(job.row.last_failure_at)),
    "last_run_duration_seconds": ("How long the last run took.", _of_last_run(find_jobs.duration)),
    "last_run_reject_ratio": ("The last run's rejected / read.", _of_last_run(find_jobs.reject_ratio)),
    "max_reject_ratio": ("The job's own limit on that ratio.", lambda job: job.max_reject_ratio),
    "last_run_rejects": ("Rows that the last run rejected.", _of_last_run(find_jobs.rejected)),
    "max_rejects": ("The job's own limit on that count.", lambda job: job.row.max_rejects),
    "last_run_unaccounted_rows": (
        "Read - written - rejected - filtered, where a successful last run gave all four.",
        _of_last_run(find_jobs.unaccounted_rows),
    ),
    "last_run_missing_rejects": (
        "Rejects that the last run declared and that are not stored, once the service has caught up.",
        lambda job: job.missing_rejects,
    ),
}


def _family(name: str, help_: str, labels: Sequence[str], series: Iterable[Sequence[object]]) -> Metric:
    """Each of `series` is its label values, then its value. A name that ends in _total is a counter's."""
    counter = name.endswith("_total")
    family = Metric(name.removesuffix("_total"), help_, "counter" if counter else "gauge")
    family.samples = [
        Sample(name, dict(zip(labels, values, strict=False)), value)  # type: ignore[arg-type]
        for values in series
        if (value := values[-1]) is not None
    ]
    return family


def read(conn: Connection, settings: Settings) -> list[Metric]:
    everyone = find_jobs.job_health(conn, settings)
    return [*_jobs(everyone, settings.max_jobs), *_totals(conn, everyone), *_service(conn, settings)]


def _jobs(everyone: Sequence[JobHealth], cap: int) -> Iterator[Metric]:
    # Past the cap a job has no gauges, except while something is wrong with it or where room has been made since.
    ranked = sorted(everyone, key=lambda job: job.row.overflow)
    shown = [job for rank, job in enumerate(ranked) if rank < cap or not job.row.overflow or job.troubled]
    yield _family("etl_ledger_jobs", "Jobs that are not retired.", (), [[len(everyone)]])
    past_cap = sum(job.row.overflow for job in ranked[cap:])
    yield _family("etl_ledger_jobs_past_cap", "Jobs that have gauges only while in trouble.", (), [[past_cap]])
    owners = ((job.row.job, job.row.owner or "", 1) for job in shown)
    yield _family("etl_job_info", "1 for each job.", ("job_name", "owner"), owners)
    names = [job.row.job for job in shown]
    for name, (help_, value) in _JOB_GAUGES.items():
        yield _family(f"etl_job_{name}", help_, ("job_name",), zip(names, map(value, shown), strict=True))


def _totals(conn: Connection, everyone: Sequence[JobHealth]) -> Iterator[Metric]:
    named = {job.row.job: job.row for job in everyone if not job.row.overflow}
    counters = {
        name: (row.rows_read_total, *(getattr(row, f"runs_{s}") for s in _STATUSES)) for name, row in named.items()
    }
    # Retired jobs stay in this sum, or it would fall.
    columns = (jobs.c.rows_read, *(jobs.c[f"runs_{status}"] for status in _STATUSES))
    rest = conn.execute(select(*(func.sum(column * 1.0) for column in columns)).where(jobs.c.overflow)).one()
    if rest[0] is not None:
        counters[OTHER] = tuple(map(float, rest))
    read_ = ((name, values[0]) for name, values in counters.items())
    yield _family("etl_rows_read_total", "Rows that the job's runs have read.", ("job_name",), read_)
    runs = (
        (name, status, count)
        for name, values in counters.items()
        for status, count in zip(_STATUSES, values[1:], strict=True)
        if count or status in ("succeeded", "failed")
    )
    yield _family("etl_job_runs_total", "Runs, once for each end that they have shown.", ("job_name", "status"), runs)

    rejects = (
        (job, step, code, disposition.lower(), count)
        for job, step, code, disposition, count in conn.execute(select(reject_series))
        if job in counters
    )
    labels = ("job_name", "step", "code", "disposition")
    yield _family("etl_rejects_total", "Rows, each once, under its first error's code.", labels, rejects)

    open_: Counter[tuple[str, str]] = Counter()
    of_job: Counter[str] = Counter()
    active = {job.row.job for job in everyone}
    c = datasets.c
    for job, dataset, count in conn.execute(select(c.job, func.coalesce(c.dataset, ""), c.open).order_by(c.id)):
        of_job[job] += 1
        if job in named:
            open_[job, dataset if of_job[job] <= MAX_DATASETS_A_JOB else OTHER] += count
        elif job in active:
            open_[OTHER, OTHER] += count
    records = ((*key, count) for key, count in open_.items())
    yield _family("etl_bad_records_open", "Keys that are still wrong.", ("job_name", "dataset"), records)

    first_seen = job_codes.c.first_seen_at
    rank = func.row_number().over(partition_by=job_codes.c.job, order_by=(first_seen, job_codes.c.code))
    recent = (
        select(job_codes, rank.label("rank"))
        .join(jobs, jobs.c.job == job_codes.c.job)
        .where(first_seen > datetime.now(UTC) - NEW_CODE_FOR, first_seen > jobs.c.first_ended_at)
        .subquery()
    )
    new_codes = conn.execute(select(recent).where(recent.c.rank <= MAX_NEW_CODES_A_JOB))
    yield _family(
        "etl_job_new_code_timestamp_seconds",
        "When a code was first seen, for a day, in a job that had ended a run before.",
        ("job_name", "code"),
        ((job, code, moment.timestamp()) for job, code, moment, _ in new_codes if job in named),
    )


def _service(conn: Connection, settings: Settings) -> Iterator[Metric]:
    letters = conn.execute(select(dead_letter_totals)).all()
    seen = ((row.reason, row.seen) for row in letters)
    yield _family("etl_ledger_dead_letters_total", "Messages that could not be read.", ("reason",), seen)
    waiting = ((row.reason, row.waiting) for row in letters)
    yield _family("etl_ledger_dead_letters_waiting", "Dead letters not yet retried or discarded.", ("reason",), waiting)

    c = kafka_offsets.c
    topics = conn.execute(select(c.topic, func.sum(c.expired), func.max(c.expired_at)).group_by(c.topic)).all()
    counts = ((topic, int(count)) for topic, count, _ in topics)
    yield _family("etl_ledger_expired_unread_total", "Messages that Kafka expired unread.", ("topic",), counts)
    times = ((topic, _seconds(moment)) for topic, _, moment in topics)
    yield _family("etl_ledger_expired_unread_timestamp_seconds", "When that was last found.", ("topic",), times)
    clocks = ((topic, _seconds(offsets.clock(conn, [topic]))) for topic in settings.topics)
    help_ = "All that the topic held at this time is stored."
    yield _family("etl_ledger_read_through_timestamp_seconds", help_, ("topic",), clocks)
