"""dbt's run_results.json as a run with a step for each node."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import JobStatus, Status

# Any other, such as "error", "fail", "runtime error" or "partial success", is a failure.
_NOT_FAILED: dict[str, Status] = {
    **dict.fromkeys(("success", "pass", "warn", "reused"), "SUCCEEDED"),
    **dict.fromkeys(("skipped", "no-op"), "SKIPPED"),
}
_MAX_STEP = 400


def _time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)  # dbt's times are UTC


def _count(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and value >= 0 else None


def read(text: str, job: str) -> list[JobStatus]:
    """The run's STARTED first and its end last. Ids and times come from the file, so a repeat adds nothing."""
    try:
        return _statuses(json.loads(text), job)
    except json.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON ({error.msg}, line {error.lineno}); give dbt's run_results.json") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else "a field has another form"
        raise LedgerError(f"it is not dbt's run_results.json: {cause}") from None


def _statuses(document: Any, job: str) -> list[JobStatus]:
    metadata, results = document["metadata"], document["results"]
    invocation, ended_at = str(metadata["invocation_id"]), _time(metadata["generated_at"])

    def event(name: str, status: Status, moment: datetime, **fields: Any) -> JobStatus:
        event_id = f"{invocation}-{name}"
        return JobStatus(event_id=event_id, occurred_at=moment, job=job, run_id=invocation, status=status, **fields)

    steps = []
    for number, node in enumerate(results):
        name = node["unique_id"]
        step = name if len(name) <= _MAX_STEP else f"{name[: _MAX_STEP - 30]}…{name[-30:]}"
        marks = (phase.get(part) for phase in node.get("timing") or () for part in ("started_at", "completed_at"))
        times = [_time(mark) for mark in marks if mark]
        if times:  # a node that errored or was skipped has none
            steps.append(event(f"{number}-start", "STARTED", min(times), step=step))
        word = str(node["status"]).lower()
        ending = {
            "message": None if node.get("message") is None else without_secrets(str(node["message"])),
            "rows_written": _count((node.get("adapter_response") or {}).get("rows_affected")),
            "rows_rejected": _count(node.get("failures")),
            "attributes": {"dbt_status": word},
        }
        status = _NOT_FAILED.get(word, "FAILED")
        steps.append(event(f"{number}-end", status, max(times, default=ended_at), step=step, **ending))

    times = [step.occurred_at for step in steps]
    started_at = min([ended_at - timedelta(seconds=float(document.get("elapsed_time") or 0)), *times])
    end = event("end", "SUCCEEDED" if results else "SKIPPED", max([ended_at, *times]))
    if failed := sorted((step for step in steps if step.status == "FAILED"), key=lambda step: step.occurred_at):
        end.status = "FAILED"
        end.message = f"{len(failed)} of {len(results)} nodes failed; {failed[0].step}: {failed[0].message}"
    return [event("start", "STARTED", started_at), *steps, end]
