"""A run and its steps, as a job sees them. scope.py has the methods that both share."""

import logging
import os
import secrets
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from etl_ledger.events.contributions import Contribution
from etl_ledger.producer import arguments
from etl_ledger.producer.declarations import Declarations, PartAndKind
from etl_ledger.producer.delivery import heartbeat, signals
from etl_ledger.producer.own_contribution import OwnContribution, run_totals
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.reporter import Reporter, State
from etl_ledger.producer.roster import Roster, remove_abandoned
from etl_ledger.producer.scope import Scope

log = logging.getLogger(__name__)


def new_run_id() -> str:
    """A version 7 UUID, which sorts by time."""
    number = time.time_ns() // 10**6 << 80 | 7 << 76 | secrets.randbits(12) << 64 | 2 << 62 | secrets.randbits(62)
    return str(uuid.UUID(int=number))


class Step(Scope):
    """A stage of a run, with a status of its own. A step that fails makes its run fail, unless it is run again."""

    def __init__(self, run: "Run", reporter: Reporter, name: str) -> None:
        # With no name, its start and end would be taken for the run's own.
        super().__init__(reporter, run.contribution, arguments.name(name, "a step's name") or "unnamed", run.taken)
        self.run = run

    def __enter__(self) -> Self:
        reporter = self._reporter
        self._pid, self._rejected_before = os.getpid(), reporter.rejected[self.name]
        reporter.send_status(reporter.status_event(State("STARTED"), step=self.name))
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if os.getpid() != self._pid:  # a forked worker is leaving its copy of the block
            return
        reporter = self._reporter
        reporter.collect_from_workers()
        rejected = reporter.rejected[self.name] - self._rejected_before
        end = self._final_state(error)
        self.contribution.step_ended(self.name, end.status)
        self._tell_repair(end)
        event = reporter.status_event(end, step=self.name, rows_rejected=rejected, **self._valid_counts())
        reporter.send_status(
            event, end.errors, Contribution(self.contribution.id) if self.contribution.joined else None
        )


class Run(Scope):
    """One execution of a job. Make it with `Ledger.run`, and use it in a `with` block."""

    def __init__(
        self,
        reporter: Reporter,
        declared: Declarations,
        work: PartAndKind,
        *,
        joined: bool,
        heartbeat_seconds: float,
        new_run: Callable[..., "Run"],
        taken: TakenRows | None,
    ) -> None:
        """`new_run` makes its child runs, and takes what `Ledger.run` takes."""
        super().__init__(reporter, OwnContribution(reporter, declared.checked_dataset, joined=joined), None, taken)
        self.job, self.run_id, self.batch_id = reporter.job, reporter.run_id, reporter.batch_id
        self._declared, self._heartbeat_seconds, self._new_run = declared, heartbeat_seconds, new_run
        self.work = work
        self._roster = Roster(reporter.settings, self.job, self.run_id)
        self._parent: Reporter | None = None

    def step(self, name: str) -> Step:
        return Step(self, self._reporter, name)

    def child(self, job: str, **options: Any) -> "Run":
        """A run of another job that this one starts, in the same batch and part. It takes what `Ledger.run` takes."""
        inherited = {"batch_id": self.batch_id, "owner": self._declared.owner}
        work = PartAndKind.of(options.get("part"), options.get("run_kind")).within(self.work)
        child = self._new_run(job, parent=(self.job, self.run_id), **(inherited | options | work._asdict()))
        child._parent = self._reporter
        child._reporter.become_child_of(self._reporter)
        return child

    def checked(self, dataset: str) -> None:
        """Say that this run checks all of the job's rows for `dataset`, so its success resolves the others."""
        name = arguments.name(dataset, "dataset")
        if self.contribution.checks.declare(name):
            self._reporter.send_status(self._reporter.status_event(State("RUNNING"), checked_dataset=name))
        else:
            log.warning("etl-ledger: this run resolves no keys of %s: call run.checked before load_staged", name)

    @property
    def status(self) -> str:
        """How it would end if its block ended now without raising."""
        own = super().status
        return "FAILED" if own == "SUCCEEDED" and self.contribution.has_failed_step else own

    def __enter__(self) -> Self:
        if self.contribution.joined:
            self._roster.record(self._summary())
        else:
            if self._parent is None:
                remove_abandoned()
            self._roster.open()
        self._report(State("RUNNING" if self.contribution.joined else "STARTED"))
        self._exits = ExitStack()
        self._exits.enter_context(signals.watched())
        heartbeat.start(self._heartbeat_seconds, self._beat, self._reporter.tick, self._reporter.ending)
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        reporter = self._reporter
        with self._exits:
            if reporter.forked:
                return
            reporter.ending.set()
            try:
                reporter.collect_from_workers(last=True)
                self._report_end(self._final_state(error))
                if reporter.redactor and error is not None:
                    reporter.redactor.follow(error)
                    stderr_notice.attach(error)
            finally:
                reporter.close(self._parent)
                if self.taken and self._parent is None:
                    self.taken.close()

    def _beat(self) -> None:
        self._report(State("RUNNING"))

    def _report_end(self, end: State) -> None:
        self.contribution.ended(end.status)
        self._tell_repair(end)
        if self.contribution.joined:
            self._roster.record(self._summary(ended=True))
            # Only the process that opened the run reports its success, but a failure in any process is the run's.
            self._report(State("RUNNING") if end.status == "SUCCEEDED" else end, ended=True)
        else:
            self._report(end, ended=True, others=self._roster.close())

    def _hints(self, end: State, others: Sequence[Contribution]) -> dict[str, str]:
        """What its end says beyond its fields. See events/hints.py."""
        return {}

    def _summary(self, *, ended: bool = False, others: int = 0) -> Contribution:
        # What the opener gives to `count` is the total of the whole run, not its own share.
        totals = () if self.contribution.joined else self._given_as_totals
        own = {name: count for name, count in self._valid_counts().items() if name not in totals}
        return self.contribution.summary(own, any_counts=bool(self._counts), ended=ended, others=others)

    def _report(self, state: State, *, ended: bool = False, others: Sequence[Contribution] = ()) -> None:
        """Send a status of the run itself, with its declarations and its counts so far."""
        reporter = self._reporter
        with reporter.lock:  # a heartbeat must not be dated after the end
            if reporter.ending.is_set() and not ended:
                return
            summary = self._summary(ended=ended, others=len(others))
            totals = run_totals(self._valid_counts(), [summary, *others])
            sent = summary if self.contribution.worth_sending(summary) else None
            event = reporter.status_event(state, **self._declared.as_status_fields(), **totals)
        reporter.send_status(event, state.errors, sent, self._hints(state, others) if ended else None)
