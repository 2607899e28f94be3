"""Why a run ended as it did."""

from typing import Any

from sqlalchemy import Connection

from etl_ledger.reports import formatting, row_values
from etl_ledger.reports.document import Block, Document, Facts, Heading, Table
from etl_ledger.reports.problems import problems
from etl_ledger.rules.statuses import FAILURES
from etl_ledger.settings import Settings
from etl_ledger.store.queries import find_jobs, find_rejects, find_runs
from etl_ledger.store.queries.find_runs import RunFilter
from etl_ledger.store.tables import reject_causes

MAX_CAUSES = 20
MAX_PARTS = 200  # steps, and child runs
SAMPLES = 3

_CAUSE = ("step", "code", "field")


def run_json(run: Any) -> dict[str, Any]:
    return {
        **run._asdict(),
        "duration_seconds": find_jobs.duration(run),
        "rejected": find_jobs.rejected(run),
        "reject_ratio": find_jobs.reject_ratio(run),
        "unaccounted_rows": find_jobs.unaccounted_rows(run),
    }


def explain(conn: Connection, settings: Settings, job: str, run_id: str | None) -> dict[str, Any]:
    run = find_runs.get(conn, job, run_id)
    good = find_runs.last_good_before(conn, run)
    causes = _causes(conn, run, good)
    steps = find_runs.steps(conn, run.job, run.run_id, MAX_PARTS + 1)
    own = RunFilter(parent_job=run.job, parent_run_id=run.run_id)
    children = find_runs.page(conn, own, limit=MAX_PARTS, in_order=True)
    (standing,) = find_jobs.job_health(conn, settings, run.job)
    alerts = dict(problems(standing)) if standing.row.last_run == run.id else {}
    return {
        "run": run_json(run),
        "over_limit": alerts.get("rejects"),
        "balance": _balance(run),
        "steps": [step._asdict() | {"duration_seconds": find_jobs.duration(step)} for step in steps[:MAX_PARTS]],
        "children": [run_json(child) for child in children.items],
        "causes": causes[:MAX_CAUSES],
        "last_good_run_id": good and good.run_id,
        "more": {"steps": len(steps) > MAX_PARTS, "children": bool(children.next), "causes": len(causes) > MAX_CAUSES},
    }


def _causes(conn: Connection, run: Any, good: Any) -> list[dict[str, Any]]:
    g = reject_causes.c
    of_run = (g.job == run.job, g.run_id == run.run_id)
    causes = find_rejects.causes(conn, *of_run, by=(*_CAUSE, "disposition"), limit=10_000)
    before: dict[tuple[Any, ...], int] = {}
    if good and causes:
        earlier = find_rejects.causes(conn, g.job == run.job, g.run_id == good.run_id, by=_CAUSE, limit=10_000)
        before = {tuple(cause[name] for name in _CAUSE): cause["rejects"] for cause in earlier}
    for cause in causes:
        cause["in_last_good_run"] = before.get(tuple(cause[name] for name in _CAUSE), 0) if good else None
        cause["new"] = cause["in_last_good_run"] == 0
    causes.sort(key=lambda cause: not cause["new"])
    for cause in causes[:MAX_CAUSES]:
        cause["samples"] = list(
            map(row_values.reject_json, find_rejects.samples(conn, run.job, run.run_id, cause, SAMPLES))
        )
    return causes


def _balance(run: Any) -> dict[str, Any]:
    """`balanced` is null where the run has not said enough. A failed run has its sum too, though no alert."""
    rejected, missing, left, balanced, _ = find_jobs.balance_of(run)
    if left is None:
        text = "The run did not say how many rows it both read and wrote."
    else:
        parts = f"{run.rows_written:,} written + {rejected:,} rejected"
        parts += f" + {run.rows_filtered:,} filtered" if run.rows_filtered else ""
        if balanced:
            text = f"The counts balance: {run.rows_read:,} read = {parts}."
        elif left < 0:
            text = f"{formatting.counted(-left, 'row')} more than the {run.rows_read:,} read: {parts}."
        elif balanced is False:
            text = f"{formatting.counted(left, 'row')} unaccounted for: {run.rows_read:,} read, {parts}."
        elif run.status == "RUNNING":
            text = f"So far {run.rows_read:,} read, and {parts}."
        else:
            unsaid = "filtered" if run.rows_filtered is None else "rejected"
            text = f"{run.rows_read:,} read, and {parts}. The run did not say whether it {unsaid} the other {left:,}."
    if missing:
        text += f" {missing:,} of the rejects that it declared {'is' if missing == 1 else 'are'} not stored."
    return {"balanced": balanced, "difference": left, "missing_rejects": missing, "text": text}


def evidence(reject: dict[str, Any], cause: dict[str, Any]) -> dict[str, str | None]:
    """What a sample shows of its cause: the field's value, and the error's message."""
    own = (e for e in reject["errors"] if all((e[part] or "").startswith(cause[part] or "") for part in _CAUSE[1:]))
    values = row_values.columns(reject["record"]) if reject["record"] else {}
    value = None
    if cause["field"] in values:
        value = "null" if (given := values[cause["field"]]) is None else formatting.brief(given, 60) or '""'
    return {"value": value, "message": formatting.brief(next((error["message"] for error in own), None))}


def as_document(explained: dict[str, Any], *, trace: bool = False) -> Document:
    run, more = explained["run"], explained["more"]
    silent = f"Nothing has been heard from it since {formatting.clock(run['last_event_at'])}."
    facts = [
        ("Run", run["run_id"] + (f" (attempt {run['attempts']})" if run["attempts"] > 1 else "")),
        (
            "Failed step" if run["status"] in FAILURES else "Last step",
            run["status"] != "SUCCEEDED" and run["last_step"],
        ),
        ("Message", silent if run["status"] == "LOST" else run["message"]),
        ("SQLSTATE", run["sql_state"]),
        ("Exit code", run["status_code"]),
        ("Log", run["log_url"]),
        ("Started", formatting.clock(run["started_at"])),
        ("Took", formatting.duration(run["duration_seconds"])),
        ("Batch", run["batch_id"]),
        ("Owner", run["owner"]),
        ("Parent", run["parent_job"] and f"{run['parent_job']} {run['parent_run_id'] or ''}"),
        ("Rows", explained["balance"]["text"]),
        ("Over limit", explained["over_limit"]),
        ("Acknowledged", run["acknowledged_at"] and f"by {run['acknowledged_by']}: {run['acknowledged_note']}"),
        ("Trace", run["stack_trace"] and (run["stack_trace"] if trace else "add --trace to see it")),
    ]
    blocks: list[Block] = [Facts([(name, value) for name, value in facts if value is not False])]
    for title, name, label in (("Steps", "steps", "step"), ("Child runs", "children", "job")):
        if parts := explained[name]:
            headers = [label, "status", "started", "took", "read", "written", "rejected"]
            blocks += [Heading(title), Table(headers, [_part(part, label) for part in parts])]
            blocks += [f"Only {MAX_PARTS} are shown."] if more[name] else []
    if causes := explained["causes"]:
        headers = ["rows", "last good run", "step", "code", "field", "for example"]
        title = f"Rejects by cause, in all {run['attempts']} attempts" if run["attempts"] > 1 else "Rejects by cause"
        blocks += [Heading(title), Table(headers, [line for cause in causes for line in _cause_lines(cause)])]
        blocks += ["There are more causes; `etl-ledger rejects` lists every row."] if more["causes"] else []
    return Document(f"{run['job']} {run['status']}", blocks)


def _part(part: dict[str, Any], label: str) -> list[str]:
    counts = (formatting.number(part[name]) for name in ("rows_read", "rows_written", "rows_rejected"))
    return [
        part[label],
        part["status"],
        formatting.clock(part["started_at"]),
        formatting.duration(part["duration_seconds"]),
        *counts,
    ]


def _cause_lines(cause: dict[str, Any]) -> list[list[str | None]]:
    code = f"{cause['code'] or ''} (flagged)" if cause["disposition"] == "FLAGGED" else cause["code"]
    before = "NEW" if cause["new"] else formatting.number(cause["in_last_good_run"])
    first = [formatting.number(cause["rejects"]), before, cause["step"], code, cause["field"]]
    examples = []
    for sample in cause["samples"][:2]:
        shown = evidence(sample, cause)
        value = shown["value"] and f"{cause['field']}={shown['value']}"
        examples.append("  ".join(filter(None, [row_values.label(sample), value, shown["message"]])))
    return [[*([None] * 5 if index else first), example] for index, example in enumerate(examples or ["(purged)"])]
