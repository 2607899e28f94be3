"""OpenLineage run events as job statuses."""

import json
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from typing import Any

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


def _at(value: Any, *path: str) -> Any:
    """Facets are free-form, so any part of a path may be missing or of another type."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _job_name(job: Any) -> str | None:
    namespace, name = _text(_at(job, "namespace")), _text(_at(job, "name"))
    return f"{namespace}/{name}" if namespace and name else None


def _rows(datasets: Any, *paths: tuple[str, ...]) -> int | None:
    each = (next((n for path in paths if type(n := _at(d, *path)) is int), None) for d in _items(datasets))
    counts = [count for count in each if count is not None]
    return sum(counts) if counts else None


def _tags(event: Any) -> Iterator[tuple[str, Any]]:
    """Later ones win. Airflow's own tags are single words, written as name:value or name=value."""
    for part in ("job", "run"):
        for tag in _items(_at(event, part, "facets", "tags", "tags")):
            name, value = str(_at(tag, "key")), _at(tag, "value")
            for mark in "=:":
                if mark in name:
                    name, _, value = name.partition(mark)
                    break
            yield name.strip().lower().removeprefix("etl_ledger.").removeprefix("etl_ledger_"), value
        if isinstance(facet := _at(event, part, "facets", "etl_ledger"), dict):
            yield from facet.items()


def _error(facets: Any) -> dict[str, str | None]:
    standard, spark = _at(facets, "errorMessage"), _at(facets, "spark.exception")
    spark = _at(spark, "exception") or spark
    trace = _at(standard, "stackTrace") or _at(spark, "stackTrace")
    if isinstance(trace, list):  # Spark's is the JVM's frames, as objects
        parts = ("className", "methodName", "fileName", "lineNumber")
        trace = "\n".join("at {}.{}({}:{})".format(*(_at(frame, part) for part in parts)) for frame in trace)
    return {"message": _text(_at(standard, "message") or _at(spark, "message")), "stack_trace": _text(trace)}


def to_status(event: Any) -> Event | None:
    """None for an event that is about no run. Its id is a digest of it, so that a repeat adds nothing."""
    if not isinstance(event, dict) or "eventTime" not in event:
        raise InvalidEvent("invalid", "eventTime is missing, so it is not an OpenLineage event")
    if event.get("run") is None:
        return None
    job, run_id = _job_name(event.get("job")), _text(_at(event, "run", "runId"))
    if not (job and run_id):
        raise InvalidEvent("invalid", "run.runId is missing" if job else "job.namespace or job.name is missing")
    status = _STATUSES.get(str(event.get("eventType")).upper(), "UNKNOWN")
    facets = _at(event, "run", "facets")
    parent = _at(facets, "parent") or _at(facets, "parentRun")
    owners = _items(_at(event, "job", "facets", "ownership", "owners"))
    map_index = _at(facets, "airflow", "taskInstance", "map_index")  # -1 for a task that is not mapped
    fields = {
        "event_id": sha256(json.dumps(event, sort_keys=True).encode()).hexdigest()[:32],
        "occurred_at": event["eventTime"],
        "job": job,
        "run_id": run_id,
        "status": status,
        "parent_job": _job_name(_at(parent, "job")),
        "parent_run_id": _text(_at(parent, "run", "runId")),
        "batch_id": _text(_at(facets, "nominalTime", "nominalStartTime")),
        "part": map_index if type(map_index) is int and map_index >= 0 else None,
        "owner": _text(_at(owners[0], "name")) if owners else None,
        "log_url": _text(_at(facets, "airflow", "taskInstance", "log_url")),
        "rows_read": _rows(
            event.get("inputs"),
            ("inputFacets", "inputStatistics", "rowCount"),
            ("inputFacets", "dataQualityMetrics", "rowCount"),
        ),
        "rows_written": _rows(event.get("outputs"), ("outputFacets", "outputStatistics", "rowCount")),
        "attributes": {"producer": _text(event.get("producer"))},
        **_error(facets),
    }
    try:
        from_mapping.build(JobStatus, fields, strict=True)
    except InvalidEvent as fault:
        raise InvalidEvent("invalid", str(fault).replace("occurred_at", "eventTime")) from None
    for name, value in _tags(event):
        if name in _DECLARABLE:
            try:
                from_mapping.build(JobStatus, fields | {name: value}, strict=True)
                fields[name] = value
            except InvalidEvent:  # drop a mistyped limit, and keep the event
                fields["attributes"][f"unread_{name}"] = value
    return hide_secrets(from_mapping.build(JobStatus, fields, strict=True))


def decode(value: bytes | None, now: datetime) -> list[Event | InvalidEvent]:
    """Its status, or the fault that makes it a dead letter. An event about no run gives neither."""
    try:
        if not value:
            raise InvalidEvent("empty", "the value is empty")
        try:
            event = to_status(json.loads(value.decode(errors="replace"), strict=False))
        except InvalidEvent:
            raise
        except (ValueError, RecursionError):
            raise InvalidEvent("undecodable", "the value is not JSON, as an OpenLineage event is") from None
        if event is None:
            return []
        check(event, now)
    except InvalidEvent as fault:
        return [fault.with_traceback(None)]
    return [make_storable(event, value)]
