"""A run and its steps, as a job sees them."""

import itertools
import logging
import os
import secrets
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any, Self

from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import COUNTS, JobStatus, Reject
from etl_ledger.events.parts import Part
from etl_ledger.events.truncate import encode_within, middle_cut
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.producer import arguments
from etl_ledger.producer.delivery import signals
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.producer.delivery.relay import Entry, Keyed, Relay
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.producer.redaction.redactor import Redactor, redactors_following
from etl_ledger.producer.roster import Roster, remove_abandoned
from etl_ledger.producer.scope import End, Scope
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 60.0
SILENCE_LIMIT_SECONDS = 600
MAX_MESSAGE = 4000
MAX_TRACE = 50_000
_TICK_SECONDS = 1.0


def new_run_id() -> str:
    """A version 7 UUID, which sorts by time."""
    number = time.time_ns() // 10**6 << 80 | 7 << 76 | secrets.randbits(12) << 64 | 2 << 62 | secrets.randbits(62)
    return str(uuid.UUID(int=number))


class Step(Scope):
    """A stage of a run, with a status of its own. A step that fails makes its run fail, unless it is run again."""

    def __init__(self, run: "Run", name: str) -> None:
        super().__init__()
        # With no name, its start and end would be taken for the run's own.
        self.run, self.name = run, arguments.name(name, "a step's name") or "unnamed"

    def __enter__(self) -> Self:
        self._pid, self._rejected_before = os.getpid(), self.run._rejected[self.name]
        self.run._send_status(self.run._status(End("STARTED"), step=self.name))
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if os.getpid() == self._pid:
            self.run._collect()
            rejected = self.run._rejected[self.name] - self._rejected_before
            end = self._ending(error)
            self.run.step_statuses[self.name] = end.status
            # Another task may run a step of the same name on other rows, which would look like a retry.
            self.run._incomplete |= end.status == "ABORTED"
            event = self.run._status(end, step=self.name, rows_rejected=rejected, **self._own_counts())
            self.run._send_status(event, end.errors, Part(self.run._part_id) if self.run._joined else None)


class Run(Scope):
    """One execution of a job. Make it with `Ledger.run`, and use it in a `with` block."""

    def __init__(
        self,
        settings: ProducerSettings,
        job: str,
        run_id: str,
        batch_id: str | None,
        declared: dict[str, Any],
        redactor: Redactor | None,
        heartbeat_seconds: float,
        joined: bool,
    ) -> None:
        super().__init__()
        self.run, self.name = self, None
        self.job, self.run_id, self.batch_id = job, run_id, batch_id
        self._settings, self._redactor, self._joined, self._declared = settings, redactor, joined, declared
        self._heartbeat_seconds = heartbeat_seconds
        # Other processes report into this run too, so its own rejects are not the run's total unless it gives totals.
        self.shared = joined
        self._rejected: Counter[str | None] = Counter()  # by step
        self._flagged = 0
        self._keyed: set[Keyed] = set()
        self._checks: set[str] = set(filter(None, [declared["checked_dataset"]]))
        self._partly_checked: set[str] = set()  # datasets with bad rows that a load did not look at again
        self._incomplete = False  # some rows went unchecked
        self._part_id = secrets.token_hex(8)
        self._is_part = joined
        self._roster = Roster(settings, job, run_id)
        self.step_statuses: dict[str | None, str] = {}  # how each step last ended
        self._relay: Relay | None = None
        self._parent: Run | None = None
        self._over = threading.Event()
        self._become_own()
        self._forked = self._settled = False
        self._publisher = publisher_for(settings)
        _runs.add(self)

    def _become_own(self) -> None:
        self._lock = threading.RLock()
        self._next_id = map(f"{secrets.token_hex(6)}-{{:06x}}".format, itertools.count()).__next__

    def step(self, name: str) -> Step:
        return Step(self, name)

    def child(self, job: str, **options: Any) -> "Run":
        """A run of another job that this one starts, in the same batch. It takes what `Ledger.run` takes."""
        from etl_ledger.producer.ledger import Ledger

        ledger = Ledger(self._settings, redact=self._redactor.columns if self._redactor else ())
        inherited: dict[str, Any] = {"batch_id": self.batch_id, "owner": self._declared["owner"]}
        run = ledger.run(job, parent=(self.job, self.run_id), **(inherited | options))
        run._parent = self
        if run._redactor and self._redactor:
            run._redactor.inherit(self._redactor)
        return run

    def checked(self, dataset: str) -> None:
        """Say that this run checks all of the job's rows for `dataset`, so its success resolves the others."""
        name = arguments.name(dataset, "dataset")
        if name in self._partly_checked:
            log.warning("etl-ledger: this run resolves no keys of %s: call run.checked before load_staged", name)
            return
        self._checks.update(filter(None, [name]))
        self._send_status(self._status(End("RUNNING"), checked_dataset=name))

    def __enter__(self) -> Self:
        if self._joined:
            self._roster.record(self._part())
        else:
            if self._parent is None:
                remove_abandoned()
            self._roster.open()
        self._report(End("RUNNING" if self._joined else "STARTED"))
        self._exits = ExitStack()
        self._exits.enter_context(signals.sigterm_raises())
        threading.Thread(target=self._beat, name="etl-ledger-heartbeat", daemon=True).start()
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        with self._exits:
            if self._forked:
                return
            self._over.set()
            try:
                if self._relay:
                    self._relay.stop_taking()
                self._collect()
                self._report_end(self._ending(error))
                if self._redactor and error is not None:
                    self._redactor.follow(error)
                    stderr_notice.attach(error)
            finally:
                self._settled = True
                parent = self._parent
                if parent is None or parent._settled or parent._forked:  # or else the parent's end will
                    self._publisher.flush_or_spool()

    def _report_end(self, end: End) -> None:
        # If every key was absent, as with a misspelt column, no bad record has been seen again, and none is mended.
        keyless = {dataset for dataset, _ in self._keyed.copy() if (dataset, True) not in self._keyed}
        no_keys = bool(keyless & self._checks if self._checks else keyless)  # another part may declare the check
        # The run of a part that had no work to do may still succeed.
        self._incomplete |= no_keys or (self._joined and bool(self._checks) and end.status == "SKIPPED")
        # So may one whose step failed, if another part has run a step of that name since.
        self._incomplete |= self._joined and "FAILED" in self.step_statuses.values()
        if not self._joined:
            self._report(end, ended=True, others=self._roster.close())
            return
        self._roster.record(self._part(ended=True))
        # Whoever started a joined run says how it ends, but a failure in here is the run's failure.
        self._report(End("RUNNING") if end.status == "SUCCEEDED" else end, ended=True)

    def _part(self, *, ended: bool = False, joined: int = 0) -> Part:
        """What this process has done itself. What the run's opener gives to `count` is the whole run's."""
        totals = () if self._joined else self._given_as_totals
        counts = {name: count for name, count in self._own_counts().items() if name not in totals}
        rejected = sum(self._rejected.copy().values())
        return Part(
            self._part_id,
            **counts,
            rows_rejected=rejected if rejected or self._counts or not self.shared else None,
            rows_flagged=self._flagged,
            opener=not self._joined,
            ended=ended,
            incomplete=self._incomplete,
            joined=joined,
        )

    def _report(self, end: End, *, ended: bool = False, others: Sequence[Part] = ()) -> None:
        """A status of the run itself. Each repeats the declarations, so that any one of them is enough."""
        with self._lock:  # a heartbeat must not be dated after the end
            if self._over.is_set() and not ended:
                return
            part, counts = self._part(ended=ended, joined=len(others)), self._own_counts()
            for name in COUNTS:
                if shares := [share for one in (part, *others) if (share := getattr(one, name)) is not None]:
                    counts[name] = min(max(counts.get(name, 0), sum(shares)), MAX_COUNT)
            # Most clean runs have nothing to say as a part.
            said = [part.rows_flagged, part.incomplete, part.joined, *(getattr(part, name) for name in COUNTS)]
            self._is_part |= any(said)
            event = self._status(end, **self._declared, **counts)
        self._send_status(event, end.errors, part if self._is_part else None)

    def _status(self, end: End, **fields: Any) -> JobStatus:
        identity = {"event_id": self._next_id(), "job": self.job, "run_id": self.run_id, "batch_id": self.batch_id}
        fields |= identity | end._asdict()
        del fields["errors"]
        return JobStatus(occurred_at=datetime.now(UTC), **fields)

    def _beat(self) -> None:
        beat_at = time.monotonic() + self._heartbeat_seconds
        self._publisher.tick()
        while not self._over.wait(min(_TICK_SECONDS, self._heartbeat_seconds)):
            self._collect()
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + self._heartbeat_seconds
                self._report(End("RUNNING"))
            self._publisher.tick()

    def _send_status(self, event: JobStatus, errors: Sequence[BaseException] = (), part: Part | None = None) -> None:
        """Every status leaves through here. It is cut last, since half of a secret would not be recognised."""
        hide_secrets(event)
        for redactor in dict.fromkeys(filter(None, [self._redactor, *redactors_following(errors)])):
            redactor.redact_status(event, errors)
        event.message = event.message and middle_cut(event.message, MAX_MESSAGE)
        event.stack_trace = event.stack_trace and middle_cut(event.stack_trace, MAX_TRACE)
        if part:  # first, since an event that is too large loses its last attributes
            event.attributes = part.as_attributes() | event.attributes
        self._send((encode_within(event, self._publisher.max_bytes), None, None, None))

    def _send_reject(self, event: Reject, keyed: Keyed | None) -> None:
        self._send((encode_within(event, self._publisher.max_bytes), event.step, event.disposition, keyed))

    def _send(self, entry: Entry) -> None:
        self._tally(entry)
        if not (self._forked or self._settled):
            self._publisher.send(entry[0], self.job)
        elif not (self._forked and self._relay and self._relay.put(entry)):
            own = publisher_for(self._settings)  # nobody else is left to see it delivered
            own.send(entry[0], self.job)
            own.flush_or_spool()

    def _tally(self, entry: Entry) -> None:
        _, step, disposition, keyed = entry
        with self._lock:
            if disposition == "REJECTED":
                self._rejected[step] += 1
            elif disposition == "FLAGGED":
                self._flagged += 1
            else:
                return
            if keyed:
                self._keyed.add(keyed)

    def _collect(self) -> None:
        if self._relay and not self._forked:
            for entry in self._relay.take():
                self._tally(entry)
                self._publisher.send(entry[0], self.job)


_runs: "weakref.WeakSet[Run]" = weakref.WeakSet()


def _before_fork() -> None:
    for run in list(_runs):
        if not (run._relay or run._over.is_set()):
            with suppress(OSError):
                run._relay = Relay()


def _after_fork() -> None:
    for run in list(_runs):
        run._forked = True
        run._become_own()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
