"""Every alert. Each query gives one series, with a value above zero, for each alert that should fire."""

from dataclasses import dataclass
from typing import Literal

from deploy.generate.defaults import INSTALLATION, SELECTOR, SERVICE_OWNER
from etl_ledger.rules.incidents.kinds import Kind

JOB = f"{INSTALLATION}, job_name"


def series(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join((SELECTOR, *matchers))}}}"


_READABLE = series("etl_ledger_jobs")  # there whenever the database answers a scrape
_INCIDENTS_SHOWN = series("etl_ledger_incidents_shown")


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"] | None  # None where the series has it. Only critical pages
    query: str
    summary: str  # VALUE stands for the query's value
    first_step: str
    wait: str | None = "1m"
    page: str | None = None  # of the console
    by: str = INSTALLATION  # the labels of the query's series
    held_without: str | None = _READABLE  # while this series is absent, the alert stays as it is

    @property
    def labels(self) -> dict[str, str]:
        """Those that the query does not give. In Prometheus and Grafana alike, these would replace the query's."""
        severity: dict[str, str] = {"severity": self.severity} if self.severity else {}
        return severity if self.by.startswith(JOB) else {**severity, "job_name": "etl-ledger", "owner": SERVICE_OWNER}


def _any_replica(query: str, labels: str) -> str:
    return f"max by ({labels}) ({query})"


_NAME = "{{ $labels.job_name }}"
_JOB_PAGE = "/job?name={{ $labels.job_name | urlquery }}"
_SHOW = "Open the console link, or run `etl-ledger incidents show {{ $labels.incident }}`."
_LIST_ROWS = "`etl-ledger rejects --job JOB` lists the rows."


def _incident(kind: Kind, name: str, what: str, first_step: str) -> Alert:
    """The service has decided, and has waited already."""
    by = f"{JOB}, owner, severity, kind, incident"
    return Alert(
        name,
        None,
        _any_replica(series("etl_incident_open", f'kind="{kind}"'), by),
        f"{_NAME} {what}.",
        first_step,
        wait=None,
        page="/incident?id={{ $labels.incident }}",
        by=by,
        held_without=_INCIDENTS_SHOWN,
    )


_OF_INCIDENTS = [
    _incident(
        Kind.FAILED,
        "EtlJobFailed",
        "failed",
        f"{_SHOW} A good run of the same batch ends this, and so does acknowledging it.",
    ),
    _incident(
        Kind.LOST,
        "EtlRunLost",
        "stopped reporting before it ended",
        "See whether its process was killed or cannot reach Kafka. Make sure that it is dead before you run it again.",
    ),
    _incident(
        Kind.OVERDUE,
        "EtlJobOverdue",
        "has not started on schedule",
        "Check its scheduler. If the job is gone for good, run `etl-ledger retire JOB`.",
    ),
    _incident(Kind.TOO_LONG, "EtlRunTooLong", "has a run that is over its time", f"{_SHOW} See what it waits for."),
    _incident(
        Kind.TOO_FEW_ROWS,
        "EtlTooFewRows",
        "succeeded with fewer rows than it requires",
        "See whether its source was complete, then run the same batch again.",
    ),
    _incident(Kind.ALL_REJECTED, "EtlAllRowsRejected", "rejected every row", f"{_SHOW} {_LIST_ROWS}"),
    _incident(
        Kind.REJECT_RATIO,
        "EtlRejectRatioHigh",
        "rejected a greater share of its rows than it allows",
        f"{_SHOW} {_LIST_ROWS}",
    ),
    _incident(Kind.REJECT_COUNT, "EtlRejectCountHigh", "rejected more rows than it allows", f"{_SHOW} {_LIST_ROWS}"),
    _incident(
        Kind.SURGING,
        "EtlRejectsSurging",
        "is still running, and is rejecting more than it allows",
        f"{_LIST_ROWS} Look for a change in their source.",
    ),
    _incident(
        Kind.UNBALANCED,
        "EtlRowsUnaccounted",
        "succeeded, but its counts do not balance",
        f"Rows read should equal written + rejected + filtered. {_SHOW}",
    ),
    _incident(
        Kind.REJECTS_MISSING,
        "EtlRejectsMissing",
        "counted rejects that have not arrived",
        "Run `etl-ledger flush` on the job's host, then look at `etl-ledger dead-letters`.",
    ),
    _incident(
        Kind.FEWER_ROWS,
        "EtlFewerRowsThanUsual",
        "read far fewer rows than usual",
        f"{_SHOW} See whether its source was complete.",
    ),
    _incident(
        Kind.SKIPPING,
        "EtlJobSkipping",
        "has skipped its work for far longer than usual",
        "See whether its input has stopped arriving.",
    ),
    _incident(
        Kind.QUIET,
        "EtlJobQuiet",
        "has not started at its usual time",
        "Check its scheduler. If the job is gone for good, run `etl-ledger retire JOB`.",
    ),
    _incident(
        Kind.INTERRUPTED,
        "EtlRunInterrupted",
        "was stopped by hand, and its work is not done",
        "Run the same batch again, or acknowledge the incident.",
    ),
    _incident(
        Kind.SCHEDULE_INVALID,
        "EtlScheduleInvalid",
        "declares a schedule that cannot be read, so it is not watched for lateness",
        "Give it five cron fields, optionally after CRON_TZ=<zone>.",
    ),
]

_STILL_FAILED = series("etl_incident_open", f'kind=~"{Kind.FAILED}|{Kind.LOST}"')
_NEW_CODE = (
    f"{series('etl_job_new_code_timestamp_seconds')} unless ignoring (code) {series('etl_job_last_run_acknowledged')}"
)
_OWNERS = (
    f"topk by ({JOB}) (1, max by ({JOB}, owner) (\n"
    f'  label_replace({series("etl_job_info")}, "owner", "unowned", "owner", "")\n))'
)

_FOR_INFORMATION = [
    Alert(
        "EtlJobRecovered",
        "info",
        _any_replica(series("etl_job_recovered_timestamp_seconds"), f"{JOB}, owner")
        + f"\nunless on ({JOB}) {_STILL_FAILED}",
        f"{_NAME} failed or was lost, and that work has succeeded since.",
        "Nothing is needed now. If it recurs, read the failed runs on the job's page.",
        wait=None,
        page=_JOB_PAGE,
        by=f"{JOB}, owner",
        held_without=_INCIDENTS_SHOWN,
    ),
    Alert(
        "EtlNewErrorCode",
        "info",
        _any_replica(_NEW_CODE, f"{JOB}, code") + f"\n* on ({JOB}) group_left (owner) {_OWNERS}",
        f"{_NAME} has an error code that it never had before: " + "{{ $labels.code }}.",
        f"{_LIST_ROWS} Either a rule is new or the source has changed.",
        page=_JOB_PAGE,
        by=f"{JOB}, owner, code",
    ),
]

_ALIVE = series("etl_ledger_database_up")
_DATABASE_DOWN = f"min by ({INSTALLATION}) ({_ALIVE}) == 0"
_KAFKA_DOWN = f"max by ({INSTALLATION}) ({series('etl_ledger_kafka_up')}) == 0"
_READ_THROUGH = series("etl_ledger_read_through_timestamp_seconds")
_BEHIND = _any_replica(
    f"time() - {_READ_THROUGH} > 10 * 60"
    f"\n  or ({series('etl_ledger_consumer_lag')} > 0 unless on ({INSTALLATION}, topic) {_READ_THROUGH})",
    INSTALLATION,
)
_UNLESS_DOWN = f"\nunless {_DATABASE_DOWN}\nunless {_KAFKA_DOWN}"

_OF_THE_SERVICE = [
    Alert(
        "EtlLedgerDeadLetters",
        "warning",
        _any_replica(f"{series('etl_ledger_dead_letters_waiting')} > 0", f"{INSTALLATION}, reason"),
        "Messages were set aside as {{ $labels.reason }}" + '{{ with VALUE }}: {{ printf "%.0f" . }}{{ end }}.',
        "`etl-ledger dead-letters` lists them. Mend the cause, then retry or discard them.",
        page="/dead-letters",
        by=f"{INSTALLATION}, reason",
    ),
    Alert(
        "EtlLedgerBehind",
        "critical",
        _BEHIND + _UNLESS_DOWN,
        "etl-ledger is over ten minutes behind Kafka, so job alerts are late.",
        "Read its log, and see on the service dashboard whether the lag is falling.",
        wait="10m",
    ),
    Alert(
        "EtlLedgerIncidentsStale",
        "critical",
        _any_replica(
            f"time() - {series('etl_ledger_judged_through_timestamp_seconds')} > 10 * 60"
            f"\n  or ({_ALIVE} unless on ({INSTALLATION}) {_INCIDENTS_SHOWN})"
            f"\n  or {series('etl_ledger_jobs_not_judged')} > 0",
            INSTALLATION,
        )
        + f"\nunless {_BEHIND}{_UNLESS_DOWN}",
        "etl-ledger is not keeping its incidents up to date, so job alerts neither fire nor end.",
        "Run `etl-ledger doctor` and read its log.",
        wait="10m",
    ),
    Alert(
        "EtlLedgerEventsExpired",
        "critical",
        _any_replica(f"{series('etl_ledger_expired_unread_timestamp_seconds')} > time() - 60 * 60", INSTALLATION),
        "Kafka deleted events before etl-ledger had read them.",
        "Raise the topics' retention, and check that period's runs in the scheduler.",
    ),
    Alert(
        "EtlLedgerDatabaseDown",
        "critical",
        f"1 + ({_DATABASE_DOWN})",
        "etl-ledger cannot use its database, so no new job alert can fire.",
        "Run `etl-ledger doctor`. Events wait in Kafka, and the service resumes by itself.",
        wait="5m",
        held_without=None,
    ),
    Alert(
        "EtlLedgerKafkaDown",
        "critical",
        f"1 + ({_KAFKA_DOWN})",
        "etl-ledger cannot reach Kafka, so no new job alert can fire.",
        "Run `etl-ledger doctor`. The service resumes by itself.",
        wait="5m",
        held_without=None,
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
        held_without=None,
    ),
]

ALERTS = [*_OF_INCIDENTS, *_FOR_INFORMATION, *_OF_THE_SERVICE]
