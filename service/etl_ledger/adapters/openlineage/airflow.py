"""What the events of Airflow's DAG runs and tasks mean. docs/airflow.md says the same for users."""

from collections.abc import Iterable
from typing import Any

from etl_ledger.adapters.openlineage.facets import Fields, at, job_type, own_facet, owners, step_name, text
from etl_ledger.events import hints
from etl_ledger.rules.incidents.attempt import CTRL_C

# A DAG run's batch is the first of these that it has. One that a person or an asset triggers may have only the last.
BATCH_DATES = ("data_interval_start", "logical_date", "run_after")

_STATUSES = {"success": "SUCCEEDED", "failed": "FAILED"} | dict.fromkeys(
    ("skipped", "upstream_failed", "removed"), "SKIPPED"
)
_NOT_RUN = {"skipped": "Airflow skipped it", "upstream_failed": "not run, since a task upstream of it failed"}
_FAILED_BY_HAND = "state was manually set to `failed`"
_NO_OWNER = "airflow"
_OF_THE_DAG = ("schedule", "max_duration_seconds")  # its tags are on each of its tasks' events too
_MOST_NAMED = 10


def is_from_airflow(event: Any) -> bool:
    return job_type(event)[0] == "AIRFLOW"


def statuses(event: Any, fields: Fields, declared: Fields) -> list[Fields]:
    """Changes `fields` and `declared`, and gives the fields of the steps that go with them."""
    facets = at(event, "run", "facets")
    is_dag = job_type(event)[1] == "DAG"
    about = at(facets, "airflowDagRun" if is_dag else "airflow")
    fields["batch_id"] = fields["batch_id"] or _first(at(about, "dagRun", name) for name in BATCH_DATES)
    # Airflow lists all of a DAG's owners, in no order.
    fields["owner"] = min(owners(event), key=lambda name: (name == _NO_OWNER, name), default=None)
    fields["attributes"][hints.SCHEDULERS_END] = hints.YES
    if fields["status"] == "FAILED" and _FAILED_BY_HAND in (fields["message"] or ""):
        fields |= {"status": "ABORTED", "status_code": CTRL_C, "message": "someone marked it as failed in Airflow"}
    if is_dag:
        _set_schedule(at(about, "dag", "timetable"), fields, declared)
        return _from_task_states(at(facets, "airflowState"), fields)
    _set_task(event, about, fields, declared)
    return []


def _first(values: Iterable[Any]) -> str | None:
    return next(filter(None, map(text, values)), None)


def _set_task(event: Any, about: Any, fields: Fields, declared: Fields) -> None:
    own = own_facet(event, "job") | own_facet(event, "run")
    for name in set(_OF_THE_DAG) - own.keys():
        declared.pop(name, None)
    fields["schedule"] = ""  # whether it runs at all is for its DAG to decide
    if fields["status"] == "SUCCEEDED" and not (about or owners(event)):  # no worker has sent it, but the API
        fields["attributes"][hints.OVERRULES] = hints.YES
    instance = at(about, "taskInstance")
    fields["log_url"] = text(at(instance, "log_url"))
    if type(index := at(instance, "map_index")) is int and index >= 0:
        fields["part"] = f"{declared.pop('part')}/{index}" if declared.get("part") else index
    tried, retries = at(instance, "try_number"), at(about, "task", "retries")
    if type(tried) is int and type(retries) is int and retries > 0:
        # A task that has been cleared gets its retries anew, and no event says how many of those are left.
        cleared = tried > retries + 1 or at(about, "dagRun", "clear_number")
        if tried <= retries or cleared:
            fields["attributes"][hints.RETRY_EXPECTED] = hints.YES


def _set_schedule(timetable: Any, fields: Fields, declared: Fields) -> None:
    to_page = str(declared.get("schedule")).lower() == "timetable"
    if "schedule" in declared and not to_page:
        return
    declared.pop("schedule", None)
    if isinstance(timetable, dict):
        fields["schedule"] = _cron(timetable.get("timetable") or timetable)  # the former where assets start it too
        if not (to_page and fields["schedule"]):
            fields["attributes"][hints.SCHEDULE_INFERRED] = hints.YES


def _cron(timetable: Any) -> str:
    """Empty for one that no cron expression describes, such as an interval or an asset."""
    expression, zone = text(at(timetable, "expression")), at(timetable, "timezone")
    if not expression or len(expression.split()) not in (1, 5):
        return ""
    if type(zone) is int:  # seconds ahead of UTC. The names of such zones have the opposite sign.
        return f"CRON_TZ=Etc/GMT{-zone // 3600:+} {expression}" if zone % 3600 == 0 else ""
    return expression if zone in (None, "UTC") else f"CRON_TZ={zone} {expression}"


def _from_task_states(facet: Any, fields: Fields) -> list[Fields]:
    """A DAG run's end has the state of each task, also of those that never sent an event of their own."""
    if not isinstance(states := at(facet, "tasksState"), dict):
        return []
    states = {task: str(state) for task, state in states.items()}
    children = {f"{fields['job']}.{task}": _STATUSES.get(state, "RUNNING") for task, state in states.items()}
    fields["attributes"][hints.CHILDREN] = hints.children_text(children)
    if fields["status"] == "FAILED":
        fields["message"] = _why_it_failed(fields["message"], states)
    same = {name: fields[name] for name in ("occurred_at", "job", "run_id")}
    return [
        same | {"step": step_name(task), "status": "SKIPPED", "message": _NOT_RUN[state]}
        for task, state in states.items()
        if state in _NOT_RUN and not at(facet, "tasksDuration", task)
    ]


def _why_it_failed(reason: str | None, states: dict[str, str]) -> str:
    failed, not_run = (_named(states, state) for state in ("failed", "upstream_failed"))
    if reason in (None, "task_failure"):
        reason = f"{failed} failed" if failed else "a task failed"  # of a mapped task it has only one index's state
    elif reason == "timed_out":
        reason = "it passed its dagrun_timeout"
    return f"{reason}, so {not_run} did not run" if not_run else reason


def _named(states: dict[str, str], wanted: str) -> str:
    tasks = [task for task, state in states.items() if state == wanted]
    more = f" and {len(tasks) - _MOST_NAMED:,} more" if len(tasks) > _MOST_NAMED else ""
    return f"the {'task' if len(tasks) == 1 else 'tasks'} {', '.join(tasks[:_MOST_NAMED])}{more}" if tasks else ""
