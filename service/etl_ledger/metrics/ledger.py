"""The metrics that come from the database: exact, the same on every replica, and absent while it is down."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from prometheus_client import Metric
from prometheus_client.samples import Sample
from sqlalchemy import Connection

from etl_ledger.rules.statuses import REPORTED_FAILURES, RunStatus
from etl_ledger.settings import Settings
from etl_ledger.store.ingest import offsets
from etl_ledger.store.ingest.counts import OTHER
from etl_ledger.store.queries import find_jobs, metric_totals
from etl_ledger.store.queries.find_jobs import RUN_ENDS, JobHealth, LastRun
from etl_ledger.store.queries.metric_totals import JobCounters

NEW_CODE_FOR = timedelta(days=1)
MAX_NEW_CODES_A_JOB = 10
MAX_DATASETS_A_JOB = 50


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _of_last_run(measure: Callable[[LastRun], float | None]) -> Callable[[JobHealth], float | None]:
    return lambda job: measure(job.last_run) if job.last_run else None


def _unacknowledged_end(job: JobHealth) -> RunStatus | None:
    return job.last_run.outcome.status if job.last_run and not job.last_run.outcome.acknowledged else None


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
        lambda job: bool(job.schedule_error) or None,
    ),
    "last_run_failed": (
        "1 if the last run is FAILED or ABORTED, and not acknowledged.",
        lambda job: _unacknowledged_end(job) in REPORTED_FAILURES,
    ),
    "last_run_lost": (
        "1 if the last run is LOST, and not acknowledged.",
        lambda job: _unacknowledged_end(job) is RunStatus.LOST,
    ),
    "last_run_acknowledged": (
        "1 if the last run is acknowledged; else absent.",
        _of_last_run(lambda run: run.outcome.acknowledged or None),
    ),
    "last_run_covered_by_parent": (
        "1 if the last run's parent is running, lost or failed; else absent.",
        _of_last_run(lambda run: run.covered_by_parent or None),
    ),
    "last_success_timestamp_seconds": ("When it last succeeded.", lambda job: _seconds(job.last_success_at)),
    "last_failure_timestamp_seconds": ("When it last failed.", lambda job: _seconds(job.last_failure_at)),
    "last_run_duration_seconds": ("How long the last run took.", _of_last_run(lambda run: run.duration_seconds)),
    "last_run_reject_ratio": ("The last run's rejected / read.", _of_last_run(lambda run: run.outcome.reject_ratio)),
    "max_reject_ratio": ("The job's own limit on that ratio.", lambda job: job.max_reject_ratio),
    "last_run_rejects": ("Rows that the last run rejected.", _of_last_run(lambda run: run.outcome.rejected)),
    "max_rejects": ("The job's own limit on that count.", lambda job: job.max_rejects),
    "last_run_unaccounted_rows": (
        "Read - written - rejected - filtered, where a successful last run gave all four.",
        _of_last_run(lambda run: run.outcome.unaccounted_rows),
    ),
    "last_run_missing_rejects": (
        "Rejects that the last run declared and that are not stored, once the service has caught up.",
        _of_last_run(lambda run: run.outcome.missing_rejects),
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
    # A job past the cap has gauges only while it needs attention, or once retired jobs have made room for it.
    ranked = sorted(everyone, key=lambda job: job.overflow)
    shown = [job for rank, job in enumerate(ranked) if rank < cap or not job.overflow or job.problems]
    yield _family("etl_ledger_jobs", "Jobs that are not retired.", (), [[len(everyone)]])
    past_cap = sum(job.overflow for job in ranked[cap:])
    yield _family("etl_ledger_jobs_past_cap", "Jobs that have gauges only while in trouble.", (), [[past_cap]])
    owners = ((job.job, job.owner or "", 1) for job in shown)
    yield _family("etl_job_info", "1 for each job.", ("job_name", "owner"), owners)
    names = [job.job for job in shown]
    for name, (help_, value) in _JOB_GAUGES.items():
        yield _family(f"etl_job_{name}", help_, ("job_name",), zip(names, map(value, shown), strict=True))


def _totals(conn: Connection, everyone: Sequence[JobHealth]) -> Iterator[Metric]:
    named = {job.job: job for job in everyone if not job.overflow}
    counters = {name: JobCounters(job.rows_read_total, job.runs_ended) for name, job in named.items()}
    if rest := metric_totals.of_jobs_past_cap(conn):
        counters[OTHER] = rest
    read_ = ((name, own.rows_read) for name, own in counters.items())
    yield _family("etl_rows_read_total", "Rows that the job's runs have read.", ("job_name",), read_)
    runs = (
        (name, status, count)
        for name, own in counters.items()
        for status, count in zip(RUN_ENDS, own.runs_ended, strict=True)
        if count or status in ("succeeded", "failed")
    )
    yield _family("etl_job_runs_total", "Runs, once for each end that they have shown.", ("job_name", "status"), runs)

    rejects = (
        (job, step, code, disposition.lower(), count)
        for job, step, code, disposition, count in metric_totals.rejects(conn)
        if job in counters
    )
    labels = ("job_name", "step", "code", "disposition")
    yield _family("etl_rejects_total", "Rows, each once, under its first error's code.", labels, rejects)

    open_: Counter[tuple[str, str]] = Counter()
    of_job: Counter[str] = Counter()
    active = {job.job for job in everyone}
    for job, dataset, count in metric_totals.open_records(conn):
        of_job[job] += 1
        if job in named:
            open_[job, dataset if of_job[job] <= MAX_DATASETS_A_JOB else OTHER] += count
        elif job in active:
            open_[OTHER, OTHER] += count
    records = ((*key, count) for key, count in open_.items())
    yield _family("etl_bad_records_open", "Keys that are still wrong.", ("job_name", "dataset"), records)

    new_codes = metric_totals.new_codes(conn, datetime.now(UTC) - NEW_CODE_FOR, MAX_NEW_CODES_A_JOB)
    yield _family(
        "etl_job_new_code_timestamp_seconds",
        "When a code was first seen, for a day, in a job that had ended a run before.",
        ("job_name", "code"),
        ((job, code, moment.timestamp()) for job, code, moment in new_codes if job in named),
    )


def _service(conn: Connection, settings: Settings) -> Iterator[Metric]:
    dead_letters = metric_totals.dead_letters(conn)
    seen = ((reason, count) for reason, count, _ in dead_letters)
    yield _family("etl_ledger_dead_letters_total", "Messages that could not be read.", ("reason",), seen)
    waiting = ((reason, count) for reason, _, count in dead_letters)
    yield _family("etl_ledger_dead_letters_waiting", "Dead letters not yet retried or discarded.", ("reason",), waiting)

    topics = metric_totals.expired_unread(conn)
    counts = ((topic, count) for topic, count, _ in topics)
    yield _family("etl_ledger_expired_unread_total", "Messages that Kafka expired unread.", ("topic",), counts)
    times = ((topic, _seconds(moment)) for topic, _, moment in topics)
    yield _family("etl_ledger_expired_unread_timestamp_seconds", "When that was last found.", ("topic",), times)
    clocks = ((topic, _seconds(offsets.clock(conn, [topic]))) for topic in settings.topics)
    help_ = "All that the topic held at this time is stored."
    yield _family("etl_ledger_read_through_timestamp_seconds", help_, ("topic",), clocks)
