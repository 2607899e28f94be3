"""What an OpenLineage event says in the same way for every tool."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from etl_ledger.adapters.openlineage import airflow, assertions, spark
from etl_ledger.adapters.openlineage.facets import Fields, at, items, job_name, owners, tags, text
from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import from_mapping
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import ADDED_IN_VERSION_2, Event, JobStatus
from etl_ledger.events.sanitize import make_storable
from etl_ledger.events.validity import check

_STATUSES = {"START": "STARTED", "RUNNING": "RUNNING", "COMPLETE": "SUCCEEDED", "FAIL": "FAILED", "ABORT": "ABORTED"}
# What a job may declare, as a tag or in a facet named etl_ledger.
_DECLARABLE = (
    "owner",
    "schedule",
    "max_reject_ratio",
    "max_rejects",
    "silence_limit_seconds",
    "batch_id",
    *ADDED_IN_VERSION_2,
)


def to_statuses(event: Any, now: datetime) -> list[Event]:
    """Nothing for an event that is about no run. Their ids are digests of it, so that a repeat adds nothing."""
    return list(map(hide_secrets, _statuses(event, now)))


def _statuses(event: Any, now: datetime) -> list[Event]:
    if not isinstance(event, dict) or "eventTime" not in event:
        raise InvalidEvent("invalid", "eventTime is missing, so it is not an OpenLineage event")
    if event.get("run") is None:
        return []
    fields = _fields(event)
    event_id, declared = fields["event_id"], {name: value for name, value in tags(event) if name in _DECLARABLE}
    assertions.add_to(fields, event)
    run: Fields | None = fields
    steps: list[Fields] = []
    if airflow.is_from_airflow(event):
        steps = airflow.statuses(event, fields, declared)
    elif spark.is_from_spark(event):
        steps, run = spark.steps(event, fields)
    found = [_built(step | {"event_id": f"{event_id}-{number}"}) for number, step in enumerate(steps)]
    found += [_built(_with_declared(run, declared))] if run else []
    for status in found:
        check(status, now)
    return found


def _fields(event: Any) -> Fields:
    job, run_id = job_name(event.get("job")), text(at(event, "run", "runId"))
    if not (job and run_id):
        raise InvalidEvent("invalid", "run.runId is missing" if job else "job.namespace or job.name is missing")
    facets = at(event, "run", "facets")
    parent = at(facets, "parent") or at(facets, "parentRun")
    return {
        "event_id": sha256(json.dumps(event, sort_keys=True).encode()).hexdigest()[:32],
        "occurred_at": _time(event["eventTime"]),
        "job": job,
        "run_id": run_id,
        "status": _STATUSES.get(str(event.get("eventType")).upper(), "UNKNOWN"),
        "parent_job": job_name(at(parent, "job")),
        "parent_run_id": text(at(parent, "run", "runId")),
        "batch_id": text(at(facets, "nominalTime", "nominalStartTime")),
        "owner": next(iter(owners(event)), None),
        "rows_read": _rows(
            event.get("inputs"),
            ("inputFacets", "inputStatistics", "rowCount"),
            ("inputFacets", "dataQualityMetrics", "rowCount"),
        ),
        "rows_written": _rows(event.get("outputs"), ("outputFacets", "outputStatistics", "rowCount")),
        "attributes": {"producer": text(event.get("producer"))},
        **_error(facets),
    }


def _time(given: Any) -> Any:
    """The Python client lets a time go with no offset. If that was not UTC, the run's clock is merely wrong."""
    with suppress(TypeError, ValueError):
        if not (moment := datetime.fromisoformat(given)).tzinfo:
            return moment.replace(tzinfo=UTC)
    return given


def _rows(datasets: Any, *paths: tuple[str, ...]) -> int | None:
    each = (next((n for path in paths if type(n := at(d, *path)) is int), None) for d in items(datasets))
    counts = [count for count in each if count is not None]
    return sum(counts) if counts else None


def _error(facets: Any) -> dict[str, str | None]:
    standard, of_spark = at(facets, "errorMessage"), at(facets, "spark.exception")
    of_spark = at(of_spark, "exception") or of_spark
    trace = at(standard, "stackTrace") or at(of_spark, "stackTrace")
    if isinstance(trace, list):  # Spark's is the JVM's frames, as objects
        parts = ("className", "methodName", "fileName", "lineNumber")
        trace = "\n".join("at {}.{}({}:{})".format(*(at(frame, part) for part in parts)) for frame in trace)
    return {"message": text(at(standard, "message") or at(of_spark, "message")), "stack_trace": text(trace)}


def _built(fields: Fields) -> Event:
    try:
        return from_mapping.build(JobStatus, fields, strict=True)
    except InvalidEvent as fault:
        raise InvalidEvent("invalid", str(fault).replace("occurred_at", "eventTime")) from None


def _with_declared(fields: Fields, declared: Fields) -> Fields:
    for name, value in declared.items():
        try:
            _built(fields | {name: value})
            fields[name] = value
        except InvalidEvent:  # drop a mistyped limit, and keep the event
            fields["attributes"][f"unread_{name}"] = value
    return fields


def decode(value: bytes | None, now: datetime) -> list[Event | InvalidEvent]:
    """Its statuses, or the fault that makes it a dead letter. An event about no run gives neither."""
    try:
        if not value:
            raise InvalidEvent("empty", "the value is empty")
        try:
            found = _statuses(json.loads(value.decode(errors="replace"), strict=False), now)
        except InvalidEvent:
            raise
        except (ValueError, RecursionError):
            raise InvalidEvent("undecodable", "the value is not JSON, as an OpenLineage event is") from None
    except InvalidEvent as fault:
        return [fault.with_traceback(None)]
    return [make_storable(event, value) for event in found]  # which hides secrets, and then keeps no original
