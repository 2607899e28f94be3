"""dbt's run_results.json or sources.json as a step for each node."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import JobStatus, Status
from etl_ledger.events.step_checks import StepCheck
from etl_ledger.events.validity import MAX_COUNT

FRESHNESS = "freshness"
# The others, such as `compile` and `docs generate`, load and test nothing, though some write run_results.json.
WORKING_COMMANDS = ("build", "run", "test", "seed", "snapshot", "clone", "run-operation", "retry", FRESHNESS)
NOTHING_SELECTED = "dbt found nothing to run"
STOPPED = "dbt was stopped before it had finished"

# Any other, such as "error", "fail", "runtime error" or "partial success", is a failure.
_NOT_FAILED: dict[str, Status] = {
    **dict.fromkeys(("success", "pass", "warn", "reused"), "SUCCEEDED"),
    **dict.fromkeys(("skipped", "no-op"), "SKIPPED"),
}
_WRITING = ("model.", "seed.", "snapshot.")  # a test's `rows_affected` is the one row that holds its count
_MAX_STEP = 400


@dataclass(frozen=True)
class Node:
    id: str
    word: str  # dbt's status
    message: str | None
    started_at: datetime | None  # a node that errored or was skipped may have none
    ended_at: datetime
    rows_written: int | None
    failures: int | None  # of a data test that gave a verdict
    relation: str | None  # of a test, the table that holds its failing rows

    @property
    def status(self) -> Status:
        return _NOT_FAILED.get(self.word, "FAILED")

    @property
    def step(self) -> str:
        return self.id if len(self.id) <= _MAX_STEP else f"{self.id[: _MAX_STEP - 30]}…{self.id[-30:]}"


@dataclass(frozen=True)
class Results:
    invocation_id: str
    command: str | None
    arguments: Mapping[str, Any]
    custom_environment: Mapping[str, str]  # dbt's DBT_ENV_CUSTOM_ENV_* variables, without that prefix
    generated_at: datetime
    started_at: datetime
    nodes: Sequence[Node]

    @property
    def ended_at(self) -> datetime:
        return max([self.generated_at, *(node.ended_at for node in self.nodes)])

    @property
    def is_trial(self) -> bool:
        """Its nodes saw only some rows, or none."""
        return bool(self.arguments.get("empty") or self.arguments.get("sample"))

    def steps(self, job: str, run_id: str, checks: Mapping[str, StepCheck]) -> Iterator[JobStatus]:
        """Ids and times come from the file, so a repeat adds nothing. `checks` are by node."""
        for number, node in enumerate(self.nodes):
            event_id = f"{self.invocation_id}-{number}"
            own: dict[str, Any] = {"job": job, "run_id": run_id, "step": node.step}
            if node.started_at:
                yield JobStatus(event_id=f"{event_id}-start", occurred_at=node.started_at, status="STARTED", **own)
            yield JobStatus(
                event_id=f"{event_id}-end",
                occurred_at=node.ended_at,
                status=node.status,
                message=node.message,
                rows_written=node.rows_written,
                rows_rejected=checks[node.id].failures if node.id in checks else node.failures,
                attributes={"dbt_status": node.word} | (checks[node.id].as_attributes() if node.id in checks else {}),
                **own,
            )

    @property
    def failure(self) -> str | None:
        return self._first_of([node for node in self.nodes if node.status == "FAILED"], "failed")

    @property
    def warning(self) -> str | None:
        return self._first_of([node for node in self.nodes if node.word == "warn"], "warned")

    def _first_of(self, nodes: Sequence[Node], verb: str) -> str | None:
        if not nodes:
            return None
        first = min(nodes, key=lambda node: node.ended_at)
        return f"{len(nodes)} of {len(self.nodes)} nodes {verb}; {first.step}: {first.message or first.word}"


def read(text: str | bytes) -> Results:
    try:
        return _results(json.loads(text))
    except json.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON ({error.msg}, line {error.lineno}); give dbt's run_results.json") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else "a field has another form"
        raise LedgerError(f"it is not dbt's run_results.json or sources.json: {cause}") from None


def _results(document: Any) -> Results:
    metadata, arguments = document["metadata"], dict(document.get("args") or {})
    generated_at = _time(metadata["generated_at"])
    nodes = [_node(result, generated_at) for result in document["results"]]
    elapsed = timedelta(seconds=float(document.get("elapsed_time") or 0))
    return Results(
        invocation_id=str(metadata["invocation_id"]),
        command=FRESHNESS if "/sources/" in metadata.get("dbt_schema_version", "") else arguments.get("which"),
        arguments=arguments,
        custom_environment=dict(metadata.get("env") or {}),
        generated_at=generated_at,
        started_at=min([generated_at - elapsed, *(node.started_at for node in nodes if node.started_at)]),
        nodes=nodes,
    )


def _node(result: Any, generated_at: datetime) -> Node:
    name, word = result["unique_id"], str(result["status"]).lower()
    marks = (phase.get(part) for phase in result.get("timing") or () for part in ("started_at", "completed_at"))
    times = [_time(mark) for mark in marks if mark]
    message = _staleness(result, word) if "max_loaded_at" in result else result.get("message") or result.get("error")
    written = (result.get("adapter_response") or {}).get("rows_affected") if name.startswith(_WRITING) else None
    has_verdict = name.startswith("test.") and word in ("pass", "warn", "fail")
    return Node(
        id=name,
        word=word,
        message=None if message is None else without_secrets(str(message)),
        started_at=min(times, default=None),
        ended_at=max(times, default=generated_at),
        rows_written=_count(written),
        failures=_count(result.get("failures")) if has_verdict else None,
        relation=result.get("relation_name"),
    )


def _staleness(result: Any, word: str) -> str:
    loaded_at = _time(result["max_loaded_at"])
    said = "it has no rows"  # for which dbt gives the year 1
    if loaded_at.year > 1:
        age = _length(float(result["max_loaded_at_time_ago_in_s"]))
        said = f"its newest row was loaded {age} ago, at {loaded_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    if limit := (result.get("criteria") or {}).get(f"{word}_after"):
        said = f"stale: {said}; its {word}_after is {_counted(limit['count'], limit['period'])}"
    return said


def _length(seconds: float) -> str:
    days, hours, minutes = int(seconds // 86_400), int(seconds // 3600 % 24), int(seconds // 60 % 60)
    if days > 0:
        return f"{_counted(days, 'day')} {_counted(hours, 'hour')}"
    if seconds >= 3600:
        return f"{_counted(hours, 'hour')} {_counted(minutes, 'minute')}"
    return _counted(minutes if seconds > 0 else 0, "minute")


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def _time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)  # dbt's times are UTC


def _count(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value <= MAX_COUNT else None
