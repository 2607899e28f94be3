"""Every alert. Each query gives one series, with a value above zero, for each alert that should fire."""

from dataclasses import dataclass
from typing import Literal

from deploy.generate.defaults import INSTALLATION, SELECTOR

JOB = f"{INSTALLATION}, job_name"
# A restart or an outage leaves a gap in a counter. The value before a gap this long still serves.
_GAP = "10m"


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]  # only critical is meant to page
    query: str
    summary: str  # VALUE stands for the query's value
    first_step: str
    wait: str = "1m"
    page: str | None = None  # of the console
    per_job: bool = True
    split_by: str | None = None  # a further label that it has an alert for each value of
    from_database: bool = True  # so its series are absent in an outage


def series(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join((SELECTOR, *matchers))}}}"


def _job(name: str) -> str:
    return series(f"etl_job_{name}")


def _any_replica(query: str, labels: str = JOB) -> str:
    return f"max by ({labels}) (\n  {query}\n)"


def _rise(name: str, labels: str, *matchers: str) -> str:
    """How far a job's counters rose in 15 minutes. Unlike increase(), it counts all of a new series."""

    def total(samples: str) -> str:
        return f"sum by ({JOB}) (max by ({JOB}{labels}) ({samples}))"

    def earlier(selector: str) -> str:
        return f"max_over_time({selector}[{_GAP}] offset 15m)"

    counter = series(name, *matchers)
    known = f"0 * max by ({JOB}) ({earlier(series('etl_rows_read_total'))})"
    return f"(\n  {total(counter)}\n  - ({total(earlier(counter))}\n     or {known})\n)"


_FAILED = f"{_job('last_run_failed')} == 1"
_LOST = f"{_job('last_run_lost')} == 1"
_COVERED = _job("last_run_covered_by_parent")
_ACKNOWLEDGED = _job("last_run_acknowledged")
_SPOKEN_FOR = f"({_FAILED} or {_LOST} or {_ACKNOWLEDGED})"

_REJECTED = _rise("etl_rejects_total", ", step, code", 'disposition="rejected"')
_READ = _rise("etl_rows_read_total", "")
_BAD_ENDS = _rise("etl_job_runs_total", ", status", 'status=~"failed|aborted|lost"')

_DATABASE_DOWN = f"min by ({INSTALLATION}) ({series('etl_ledger_database_up')}) == 0"
_KAFKA_DOWN = f"max by ({INSTALLATION}) ({series('etl_ledger_kafka_up')}) == 0"
_READ_THROUGH = series("etl_ledger_read_through_timestamp_seconds")
_ALIVE = series("etl_ledger_database_up")

_NAME = "{{ $labels.job_name }}"
_EXPLAIN = "Open the console link, or run `etl-ledger explain JOB`."
_RUN_PAGE = "/run?job={{ $labels.job_name | urlquery }}"
_JOB_PAGE = "/job?name={{ $labels.job_name | urlquery }}"

_OF_JOBS = [
    Alert(
        "EtlJobFailed",
        "critical",
        _any_replica(f"{_FAILED}\n  unless {_COVERED}"),
        f"{_NAME} failed.",
        f"{_EXPLAIN} A good run clears this, and so does `etl-ledger runs ack JOB --note TEXT`.",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlRunLost",
        "critical",
        _any_replica(f"{_LOST}\n  unless {_COVERED}"),
        f"{_NAME} stopped reporting before it ended.",
        "See whether its process was killed or cannot reach Kafka. Make sure that it is dead before you run it again.",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlJobOverdue",
        "critical",
        _any_replica(f"{_job('overdue')} == 1\n  unless (({_FAILED} or {_LOST}) unless {_COVERED})"),
        f"{_NAME} has not started on schedule.",
        "Check its scheduler. If the job is gone for good, run `etl-ledger retire JOB`.",
        page=_JOB_PAGE,
    ),
    Alert(
        "EtlJobRecovered",
        "info",
        f"(\n{_any_replica(_job('last_failure_timestamp_seconds') + ' > time() - 15 * 60')}\nor {_BAD_ENDS} > 0\n)"
        f"\nunless on ({JOB}) {_SPOKEN_FOR}",
        f"{_NAME} failed or was lost, and has run again since.",
        "Nothing is needed now. If it recurs, read the failed runs on the job's page.",
        page=_JOB_PAGE,
    ),
    Alert(
        "EtlRejectRatioHigh",
        "warning",
        _any_replica(f"{_job('last_run_reject_ratio')} > {_job('max_reject_ratio')}\n  unless {_SPOKEN_FOR}"),
        f"{_NAME} rejected a greater share of its rows than it allows"
        "{{ with VALUE }}: {{ humanizePercentage . }}{{ end }}.",
        f"{_EXPLAIN} `etl-ledger rejects --job JOB` lists the rows.",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlRejectCountHigh",
        "warning",
        _any_replica(
            f"{_job('last_run_rejects')} > {_job('max_rejects')}\n  unless {_SPOKEN_FOR}"
            f"\n  unless {_job('last_run_reject_ratio')} > {_job('max_reject_ratio')}"
        ),
        f"{_NAME} rejected more rows than it allows" + '{{ with VALUE }}: {{ printf "%.0f" . }}{{ end }}.',
        f"{_EXPLAIN} `etl-ledger rejects --job JOB` lists the rows.",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlRejectsSurging",
        "warning",
        f"(\n({_REJECTED} >= 10) > ({_READ} > 0) * max by ({JOB}) ({_job('max_reject_ratio')})"
        f"\nor {_REJECTED} > max by ({JOB}) ({_job('max_rejects')})\n)"
        f"\nand on ({JOB}) {_job('running_since_timestamp_seconds')} < time() - 30 * 60",
        f"{_NAME} is still running, and is rejecting more than it allows"
        '{{ with VALUE }}: {{ printf "%.0f" . }} rows in 15 minutes{{ end }}.',
        "`etl-ledger rejects --job JOB` lists the rows. Look for a change in their source.",
        wait="5m",
        page=_JOB_PAGE,
    ),
    Alert(
        "EtlNewErrorCode",
        "info",
        _any_replica(f"{_job('new_code_timestamp_seconds')}\n  unless ignoring (code) {_ACKNOWLEDGED}", f"{JOB}, code"),
        f"{_NAME} has an error code that it never had before: " + "{{ $labels.code }}.",
        "`etl-ledger rejects --job JOB` lists the rows. Either a rule is new or the source has changed.",
        page=_JOB_PAGE,
        split_by="code",
    ),
    Alert(
        "EtlRowsUnaccounted",
        "warning",
        _any_replica(f"abs({_job('last_run_unaccounted_rows')}) > 0\n  unless {_ACKNOWLEDGED}"),
        f"{_NAME} succeeded, but its counts do not balance"
        '{{ with VALUE }}: they are out by {{ printf "%.0f" . }}{{ end }}.',
        f"Rows read should equal written + rejected + filtered. {_EXPLAIN}",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlRejectsMissing",
        "warning",
        _any_replica(f"{_job('last_run_missing_rejects')} > 0\n  unless {_SPOKEN_FOR}"),
        f"{_NAME} counted rejects that have not arrived" + '{{ with VALUE }}: {{ printf "%.0f" . }}{{ end }}.',
        "Run `etl-ledger flush` on the job's host, then look at `etl-ledger dead-letters`.",
        wait="10m",
        page=_RUN_PAGE,
    ),
    Alert(
        "EtlScheduleInvalid",
        "warning",
        _any_replica(_job("schedule_invalid")),
        f"{_NAME} declares a schedule that cannot be read, so it is not watched for lateness.",
        "Give it five cron fields, optionally after CRON_TZ=<zone>.",
        page=_JOB_PAGE,
    ),
]

_OF_THE_SERVICE = [
    Alert(
        "EtlLedgerDeadLetters",
        "warning",
        _any_replica(f"{series('etl_ledger_dead_letters_waiting')} > 0", f"{INSTALLATION}, reason"),
        "Messages were set aside as {{ $labels.reason }}" + '{{ with VALUE }}: {{ printf "%.0f" . }}{{ end }}.',
        "`etl-ledger dead-letters` lists them. Mend the cause, then retry or discard them.",
        page="/dead-letters",
        per_job=False,
        split_by="reason",
    ),
    Alert(
        "EtlLedgerBehind",
        "critical",
        _any_replica(
            f"time() - {_READ_THROUGH} > 10 * 60"
            f"\n  or ({series('etl_ledger_consumer_lag')} > 0 unless on ({INSTALLATION}, topic) {_READ_THROUGH})",
            INSTALLATION,
        )
        + f"\nunless {_DATABASE_DOWN}\nunless {_KAFKA_DOWN}",
        "etl-ledger is over ten minutes behind Kafka, so job alerts are late.",
        "Read its log, and see on the service dashboard whether the lag is falling.",
        wait="10m",
        per_job=False,
    ),
    Alert(
        "EtlLedgerEventsExpired",
        "critical",
        _any_replica(f"{series('etl_ledger_expired_unread_timestamp_seconds')} > time() - 60 * 60", INSTALLATION),
        "Kafka deleted events before etl-ledger had read them.",
        "Raise the topics' retention, and check that period's runs in the scheduler.",
        per_job=False,
    ),
    Alert(
        "EtlLedgerDatabaseDown",
        "critical",
        f"1 + ({_DATABASE_DOWN})",
        "etl-ledger cannot use its database, so no new job alert can fire.",
        "Run `etl-ledger doctor`. Events wait in Kafka, and the service resumes by itself.",
        wait="5m",
        per_job=False,
        from_database=False,
    ),
    Alert(
        "EtlLedgerKafkaDown",
        "critical",
        f"1 + ({_KAFKA_DOWN})",
        "etl-ledger cannot reach Kafka, so no new job alert can fire.",
        "Run `etl-ledger doctor`. The service resumes by itself.",
        wait="5m",
        per_job=False,
        from_database=False,
    ),
    Alert(
        "EtlLedgerAbsent",
        "critical",
        # The first half names an installation that has gone while another is still there.
        f"(group by ({INSTALLATION}) (last_over_time({_ALIVE}[1d]))\n  unless on ({INSTALLATION}) {_ALIVE})"
        f"\nor absent_over_time({_ALIVE}[1d])",
        "No replica of etl-ledger is being scraped, so no new job alert can fire.",
        "See whether it is running, and what Prometheus's targets page says of it.",
        wait="5m",
        per_job=False,
        from_database=False,
    ),
]

ALERTS = [*_OF_JOBS, *_OF_THE_SERVICE]
