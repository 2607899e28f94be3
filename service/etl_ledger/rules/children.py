"""What a scheduler's word on a run means for the runs that it started.

Airflow sends no end for a task that is killed, COMPLETE for one that is skipped, and nothing about the tasks of a DAG
run that someone marks as successful.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from etl_ledger.events.model import Status
from etl_ledger.rules.statuses import FAILURES, REPORTED_FAILURES, RunStatus

_UNENDED = (RunStatus.RUNNING, RunStatus.LOST)
_AT_ONCE = timedelta(seconds=30)


class Parent(NamedTuple):
    status: RunStatus
    owner: str | None
    ended_at: datetime
    overruled: bool  # whether its outcome is a person's
    children: Mapping[str, str]  # the status of each job; of one with several parts, that of any one part


class Child(NamedTuple):
    job: str
    run_id: str
    part: str | None
    owner: str | None
    status: RunStatus
    schedulers_status: str | None  # as against that of a process which has joined it
    marked_at: datetime | None  # when it ended, if a person has made it a success
    first_event_at: datetime
    last_event_at: datetime
    earlier: bool  # started by an earlier run of the parent's work


class Correction(NamedTuple):
    child: Child
    status: Status
    at: datetime
    message: str
    overrules: bool


def corrections(parent: Parent, children: Iterable[Child]) -> Iterator[Correction]:
    tries = sorted(children, key=lambda child: child.first_event_at)
    # A mark on a run that is still going on shows only in its children: they are unfinished, or were marked with it.
    with_it = (parent.ended_at <= child.marked_at <= parent.ended_at + _AT_ONCE for child in tries if child.marked_at)
    if "RUNNING" in parent.children.values() or any(with_it):
        parent = parent._replace(overruled=True)
    last_tries = {(child.job, child.part): child for child in tries}
    for child in tries:
        is_last = child is last_tries[child.job, child.part]
        found = (rule(parent, child, is_last) for rule in (_marked, _skipped, _missing_end))
        if correction := next(filter(None, found), None):
            yield correction


def _skipped(parent: Parent, child: Child, is_last: bool) -> Correction | None:
    if child.part or parent.children.get(child.job) != "SKIPPED" or child.status is RunStatus.SKIPPED:
        return None
    # What has not finished when a DAG run fails is skipped too, and that does not undo the failures of its tries.
    undone = parent.status is RunStatus.SUCCEEDED if child.status in FAILURES else is_last and not child.earlier
    if undone:
        return Correction(child, "SKIPPED", child.last_event_at, "its scheduler skipped it", overrules=True)
    return None


def _marked(parent: Parent, child: Child, is_last: bool) -> Correction | None:
    said = parent.children.get(child.job)
    if not is_last or not (child.status in FAILURES or (said and child.status is RunStatus.RUNNING)):
        return None
    # Beyond its own tasks, nobody's mark ends another owner's page.
    with_parent = (
        parent.overruled and parent.status is RunStatus.SUCCEEDED and (said or child.owner in (None, parent.owner))
    )
    if with_parent or (said == "SUCCEEDED" and not child.part and child.schedulers_status in REPORTED_FAILURES):
        return Correction(child, "SUCCEEDED", child.last_event_at, "it was marked as successful", overrules=True)
    return None


def _missing_end(parent: Parent, child: Child, is_last: bool) -> Correction | None:
    said = parent.children.get(child.job)
    if not said or child.status not in _UNENDED or child.earlier:
        return None
    # A try that another has followed must not look as if it had ended after that one began.
    at = max(parent.ended_at, child.last_event_at) if is_last else child.last_event_at
    if is_last and said == "SUCCEEDED" and (not child.part or parent.status is RunStatus.SUCCEEDED):
        return Correction(child, "SUCCEEDED", at, "it sent no end, and its scheduler says it succeeded", False)
    if parent.status is RunStatus.ABORTED:
        return Correction(child, "SKIPPED", at, "it sent no end, and its parent was stopped", False)
    return Correction(child, "FAILED", at, "it sent no end; it may have been killed, as for lack of memory", False)
