"""Run a layer's loads under one batch id, and on a rerun only those that have not succeeded."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from typing import Any

from sqlalchemy import Column, Connection, DateTime, Engine, MetaData, Table, Text, select

from etl_ledger.errors import LedgerError
from etl_ledger.load.dialects.database import Database, connect, create_if_missing, engine_for, transaction
from etl_ledger.load.dialects.locks import batch_lock
from etl_ledger.load.engine.loader import note_work
from etl_ledger.load.options import Names, names
from etl_ledger.load.outcomes import BatchFailed, Outcome
from etl_ledger.load.procedures import Procedure
from etl_ledger.producer.delivery import signals
from etl_ledger.producer.run import Run
from etl_ledger.rules.statuses import REPORTED_FAILURES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """One load of a batch: a function that takes its child run, or a procedure."""

    job: str
    load: Callable[[Run], Any] | Procedure
    _: KW_ONLY
    after: Names = ()
    success: Collection[int | str] = (0, "SUCCEEDED", "SUCCESS", "OK")
    run_options: Mapping[str, Any] = field(default_factory=dict)  # for the child run, as Ledger.run takes them

    def __post_init__(self) -> None:
        if not (callable(self.load) or isinstance(self.load, Procedure)):
            raise LedgerError(f"give the task {self.job!r} a function that takes a run, or Procedure('name')")
        if isinstance(self.success, str | int):
            raise LedgerError(f"give the task {self.job!r} its success codes as a list")


def drive(run: Run, database: Database, tasks: Iterable[Task], *, schema: str | None = None) -> dict[str, str]:
    """Run each task as a child run, and say how each ended. Raises BatchFailed at the end if any failed.

    An end is SUCCEEDED, SKIPPED, FAILED, BLOCKED (by a failure) or DONE (by an earlier run of the batch).
    """
    if not run.batch_id:
        raise LedgerError("a driver's run needs a batch_id, such as the business date: a rerun is known by it")
    ordered = _in_order(list(tasks))
    done = Table(
        "etl_ledger_batches",
        MetaData(),
        Column("driver", Text, primary_key=True),
        Column("batch_id", Text, primary_key=True),
        Column("job", Text, primary_key=True),
        Column("run_id", Text, nullable=False),
        Column("succeeded_at", DateTime(timezone=True), nullable=False),
        schema=schema,
    )
    share = _share(run)
    batch = {"driver": run.job + share, "batch_id": run.batch_id}

    def record(conn: Connection, child: Run) -> None:
        if run.taken:  # the next repair has other rows, so none of its tasks is done already
            return
        conn.execute(done.insert().values(**batch, job=child.job, run_id=child.run_id, succeeded_at=datetime.now(UTC)))

    ends: dict[str, str] = {}
    with engine_for(database) as engine, connect(engine) as lock, batch_lock(lock, run.job, run.batch_id + share):
        create_if_missing(engine, done)
        with transaction(engine) as conn:
            earlier = set(conn.scalars(select(done.c.job).filter_by(**batch)))
        for task in ordered:
            if task.job in earlier:
                ends[task.job] = "DONE"
            elif unmet := [job for job in names(task.after) if ends[job] in ("FAILED", "BLOCKED")]:
                with run.child(task.job, **task.run_options) as child:
                    child.skip(f"not run, since {', '.join(unmet)} did not succeed")
                ends[task.job] = "BLOCKED"
            else:
                ends[task.job] = _run_task(run, engine, task, record)
    if failed := [job for job, end in ends.items() if end == "FAILED"]:
        blocked = [job for job, end in ends.items() if end == "BLOCKED"]
        message = f"{', '.join(failed)} failed" + (f", so {', '.join(blocked)} did not run" if blocked else "")
        run.fail(message)  # even if the job catches the exception
        raise BatchFailed(message, ends)
    note_work(run, done="SUCCEEDED" in ends.values())
    return ends


def _share(run: Run) -> str:
    """Each part and each kind of run has successes of its own. The table has no column for them."""
    part, kind = run.work
    return (f" [part {part}]" if part else "") + (f" [{kind}]" if kind not in (None, "LOAD") else "")


def _in_order(tasks: list[Task]) -> list[Task]:
    """As they were given, except that each comes after those that it depends on."""
    by_job = {task.job: task for task in tasks}
    if len(by_job) < len(tasks):
        raise LedgerError("give each task a job name of its own")
    for task in tasks:
        if unknown := set(names(task.after)) - by_job.keys():
            raise LedgerError(f"{task.job} comes after {', '.join(sorted(unknown))}, which is not among the tasks")
    sorter = TopologicalSorter({task.job: names(task.after) for task in tasks})
    try:
        sorter.prepare()
    except CycleError as error:
        raise LedgerError(f"the tasks wait for each other: {' -> '.join(error.args[1])}") from None
    ordered: list[Task] = []
    ready: list[str] = []
    while ready := sorted([*ready, *sorter.get_ready()], key=list(by_job).index):
        ordered.append(by_job[ready.pop(0)])
        sorter.done(ordered[-1].job)
    return ordered


def _run_task(run: Run, engine: Engine, task: Task, record: Callable[[Connection, Run], None]) -> str:
    child, why = run.child(task.job, **task.run_options), ""
    try:
        with child:
            if isinstance(task.load, Procedure) and not task.load.commits:
                with transaction(engine) as conn:  # its work and the note of its success commit together
                    outcome = task.load.call(conn, str(run.batch_id))
                    if (status := _judge(outcome, task)) == "SUCCEEDED":
                        record(conn, child)
                    elif status == "FAILED":
                        conn.rollback()
                _report(child, outcome, task)
            else:
                _report(child, _call(child, engine, task.load), task)
                if child.status == "SUCCEEDED":
                    with transaction(engine) as conn:
                        record(conn, child)
        status = child.status
    except Exception as error:  # the child run has the message and the trace, with no row values
        if signals.is_ctrl_c(error):
            raise
        status, why = "FAILED", f" with {type(error).__name__}"
    if status not in REPORTED_FAILURES:
        return status
    log.error("etl-ledger: %s failed%s; see `etl-ledger explain %s %s`", task.job, why, task.job, child.run_id)
    return "FAILED"


def _call(child: Run, engine: Engine, load: Callable[[Run], Any] | Procedure) -> Outcome | None:
    if isinstance(load, Procedure):
        with connect(engine) as conn:
            return load.call(conn.execution_options(isolation_level="AUTOCOMMIT"), str(child.batch_id))
    try:
        returned = load(child)
    except SystemExit as error:  # a script's main() must not end the driver
        if signals.terminated.is_set() or (error.code and signals.is_ctrl_c(error)):
            raise
        if not error.code:
            return None
        return Outcome(error.code) if isinstance(error.code, int) else Outcome("FAILED", error=error.code)
    if hasattr(returned, "__await__") or hasattr(returned, "send"):
        raise LedgerError(f"the task {child.job!r} returned a coroutine or generator, and so has not run")
    if isinstance(returned, bool):
        return None if returned else Outcome("FAILED")
    if isinstance(returned, int | str):
        return Outcome(returned)
    return returned if isinstance(returned, Outcome) else None


def _judge(outcome: Outcome | None, task: Task) -> str:
    if outcome is None or outcome.status is True:
        return "SUCCEEDED"
    word = str(outcome.status).strip().upper()
    if word in {str(code).upper() for code in task.success}:
        return "SUCCEEDED"
    return "SKIPPED" if word == "SKIPPED" else "FAILED"


def _report(child: Run, outcome: Outcome | None, task: Task) -> None:
    if outcome is None or child.status in REPORTED_FAILURES:
        return
    status: Any = _judge(outcome, task)
    word = str(outcome.status).strip()
    code = int(word) if word.removeprefix("-").isdecimal() and len(word) < 19 else None
    message = outcome.error or (f"the load gave the status {word}" if status == "FAILED" else None)
    if outcome.last_step:
        with child.step(outcome.last_step[:100]) as step:
            step.end_as(status, message, status_code=code, sql_state=outcome.sql_state)
    child.end_as(status, message, status_code=code, sql_state=outcome.sql_state)
