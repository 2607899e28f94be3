"""Where work that is reported inside `etl-ledger run` goes: into that run, or into a child run of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError


class Enclosing(NamedTuple):
    """What `etl-ledger run` has exported to its command. Outside it, any of these may be unset."""

    job: str | None
    run_id: str | None
    batch_id: str | None

    @property
    def is_run(self) -> bool:
        return bool(self.job and self.run_id)


class Nesting(NamedTuple):
    job: str
    joined_run_id: str | None = None  # an existing run that the work reports into; None if it is a new run
    parent_job: str | None = None
    parent_run_id: str | None = None


def nest(enclosing: Enclosing, job: str | None, run_id: str | None, *, run_exists: bool = False) -> Nesting:
    """Work joins the enclosing run unless it names another job or run. Then it is a child of the enclosing run.

    With `run_exists`, a `run_id` names a run that something else starts and ends, and the work joins that one.
    """
    name = job if job is not None else enclosing.job
    if name is None:
        raise LedgerError("name the job; only inside `etl-ledger run` can that be left out")
    if run_id and run_exists:
        return Nesting(name, run_id)
    if not enclosing.is_run:
        return Nesting(name)
    if name == enclosing.job and run_id in (None, enclosing.run_id):
        return Nesting(name, enclosing.run_id)
    return Nesting(name, None, enclosing.job, enclosing.run_id)


def nest_event(enclosing: Enclosing, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON fields of one event, with the job, run, batch and parent that it leaves out filled in."""
    if not enclosing.is_run:
        return dict(fields)
    nesting = nest(enclosing, fields.get("job"), fields.get("run_id"))
    inherited = {"job": nesting.job, "run_id": enclosing.run_id, "batch_id": enclosing.batch_id}
    if nesting.parent_job and "status" in fields and "parent_job" not in fields:
        inherited |= {"parent_job": nesting.parent_job, "parent_run_id": nesting.parent_run_id}
    return {**inherited, **fields}
