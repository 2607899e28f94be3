"""A run and its steps, as a job sees them."""

import itertools
import math
import os
import re
import secrets
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any, Self

from etl_ledger.events import rows
from etl_ledger.events.fit import encode_within, middle_cut
from etl_ledger.events.model import Disposition, Event, JobStatus, Reject, Status
from etl_ledger.events.sql_values import without_sql_values
from etl_ledger.events.validity import MAX_COUNT, check
from etl_ledger.producer import failure, rejects, signals
from etl_ledger.producer.publisher import publisher_for
from etl_ledger.producer.redaction import Redactor, scrub
from etl_ledger.producer.rejects import ErrorSpec, KeySpec
from etl_ledger.producer.relay import Relay
from etl_ledger.settings import ProducerSettings

HEARTBEAT_SECONDS = 60.0
SILENCE_LIMIT_SECONDS = 600
_TICK_SECONDS = 1.0


def new_run_id() -> str:
    """A version 7 UUID, which sorts by time."""
    number = time.time_ns() // 10**6 << 80 | 7 << 76 | secrets.randbits(12) << 64 | 2 << 62 | secrets.randbits(62)
    return str(uuid.UUID(int=number))


class _Scope:
    """What a run and a step have in common: rejects, counts and an end."""

    run: "Run"
    name: str | None  # the step's

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._end: dict[str, Any] = {"status": "SUCCEEDED"}

    def reject(
        self,
        row: Any = None,
        *,
        key: KeySpec = None,
        code: Any = None,
        field: str | None = None,
        message: Any = None,
        errors: Iterable[ErrorSpec] | None = None,
        dataset: str | None = None,
        source: Any = None,
        source_position: Any = None,
        transformation: str | None = None,
        raw: bytes | str | None = None,
        attributes: Mapping[str, Any] | None = None,
        disposition: Disposition = "REJECTED",
    ) -> None:
        """Report a row that was withheld. `key` names its key columns, or maps them to their values."""
        run, text = self.run, rows.as_text
        listed = [rejects.row_error(code, field, message)] if (code, field, message) != (None,) * 3 else []
        if errors is not None:
            listed += rejects.row_errors([errors] if isinstance(errors, str | Mapping) else errors)
        event = Reject(
            event_id=run._next_id(),
            occurred_at=datetime.now(UTC),
            job=run.job,
            run_id=run.run_id,
            batch_id=run.batch_id,
            step=self.name,
            attributes=_texts(attributes) if attributes else {},
            transformation=text(transformation),
            dataset=text(dataset),
            source=text(source),
            source_position=text(source_position),
            raw=raw.encode(errors="surrogatepass") if isinstance(raw, str) else raw,
            errors=listed,
            disposition=disposition,
        )
        rejects.fill(event, row, key, run._redactor)
        run._send(event, counted=disposition == "REJECTED")

    def flag(self, row: Any = None, **details: Any) -> None:
        """Report a row that was loaded despite its errors. It takes what `reject` takes."""
        self.reject(row, disposition="FLAGGED", **details)

    def resolve(self, key: Mapping[str, Any], *, dataset: str | None = None) -> None:
        """Say that a key which was rejected before is now fine."""
        self.reject(key=key, dataset=dataset, disposition="RESOLVED")

    def reject_frame(self, frame: Any, **details: Any) -> None:
        """Reject each row of a pandas or Polars frame. A detail may be a function of the row."""
        for row in rejects.frame_rows(frame):
            self.reject(row, **{name: value(row) if callable(value) else value for name, value in details.items()})

    def count(self, *, read: int | None = None, written: int | None = None, filtered: int | None = None) -> None:
        """Give the totals so far. Rejects are counted for you."""
        given = {"rows_read": read, "rows_written": written, "rows_filtered": filtered}
        self._counts.update(_known(given))

    def add(self, *, read: int | None = None, written: int | None = None, filtered: int | None = None) -> None:
        """Add to the totals."""
        given = {"rows_read": read, "rows_written": written, "rows_filtered": filtered}
        with self.run._lock:
            self._counts.update({name: self._counts.get(name, 0) + count for name, count in _known(given).items()})

    def skip(self, message: str | None = None) -> None:
        """End as SKIPPED, "no work to do", when the block ends."""
        self.end_as("SKIPPED", message)

    def fail(self, message: str, **details: Any) -> None:
        """End as FAILED when the block ends, without raising. It takes what `end_as` takes."""
        self.end_as("FAILED", message, **details)

    def end_as(
        self,
        status: Status,
        message: str | None = None,
        *,
        status_code: int | None = None,
        sql_state: str | None = None,
        stack_trace: str | None = None,
    ) -> None:
        """Say how the block ends, unless it raises."""
        secrets_ = redactor.secrets_near([]) if (redactor := self.run._redactor) else ()
        texts = {"message": (message, failure.MAX_MESSAGE), "stack_trace": (stack_trace, failure.MAX_TRACE)}
        code = rows.as_text(status_code)
        self._end = {"status": status, "sql_state": rows.as_text(sql_state)}
        if code and re.fullmatch(r"-?[0-9]{1,18}", code):
            self._end["status_code"] = int(code)
        elif code:  # such as ORA-00001
            texts["message"] = (f"{code}: {message}", failure.MAX_MESSAGE)
        for name, (text, most) in texts.items():
            self._end[name] = text and middle_cut(scrub(without_sql_values(str(text)), secrets_), most)

    @property
    def status(self) -> str:
        """How it would end if its block ended now without raising."""
        failed_step = self.name is None and "FAILED" in self.run.step_statuses.values()
        return "FAILED" if failed_step and self._end["status"] == "SUCCEEDED" else str(self._end["status"])

    def _ending(self, error: BaseException | None) -> dict[str, Any]:
        if isinstance(error, SystemExit) and signals.terminated.is_set():
            return {"status": "ABORTED", "message": "stopped by SIGTERM", "status_code": 143}
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return self._end
        code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None
        stopped = signals.terminated.is_set() or not isinstance(error, Exception | SystemExit)
        described = failure.describe(error, self.run._redactor)._asdict()
        return {"status": "ABORTED" if stopped else "FAILED", "status_code": code, **described}

    def _totals(self, rejected: int | None) -> dict[str, Any]:
        return {n: c if 0 <= c <= MAX_COUNT else None for n, c in self._counts.copy().items()} | {
            "rows_rejected": rejected
        }


def _known(counts: Mapping[str, Any]) -> dict[str, int]:
    """NaN, as a sum over an empty frame may give, is unknown."""
    return {name: int(count) for name, count in counts.items() if count is not None and math.isfinite(count)}


def _texts(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {str(name): text for name, value in attributes.items() if (text := rows.as_text(value)) is not None}


class Step(_Scope):
    """A part of a run, with a status of its own. A step that fails makes its run fail, unless it is run again."""

    def __init__(self, run: "Run", name: str) -> None:
        super().__init__()
        self.run, self.name = run, name

    def __enter__(self) -> Self:
        self._pid, self._rejected_before = os.getpid(), self.run._rejected[self.name]
        self.run._send_first(self.run._status("STARTED", step=self.name))
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if os.getpid() == self._pid:
            self.run._collect()
            totals = self._totals(self.run._rejected[self.name] - self._rejected_before)
            end = self._ending(error)
            self.run.step_statuses[self.name] = end["status"]
            self.run._send(self.run._status(step=self.name, **end, **totals))


class Run(_Scope):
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
        self._settings, self._redactor, self._joined = settings, redactor, joined
        self._declared = declared | {"attributes": _texts(declared.get("attributes") or {})}
        self._heartbeat_seconds = heartbeat_seconds
        # Other processes report into this run too, so its own rejects are not the run's total unless it gives totals.
        self.shared = joined
        self._rejected: Counter[str | None] = Counter()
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
        return run

    def checked(self, dataset: str) -> None:
        """Say that this run checks all of the job's rows for `dataset`, so its success resolves the others."""
        self._send(self._status("RUNNING", checked_dataset=dataset))

    def __enter__(self) -> Self:
        self._send_first(self._report("RUNNING" if self._joined else "STARTED"))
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
                end = self._ending(error)
                # Whoever started a joined run says how it ends, but a failure in here is the run's failure.
                beat = self._joined and end["status"] == "SUCCEEDED"
                self._send(self._report("RUNNING") if beat else self._report(**end))
            finally:
                self._settled = True
                parent = self._parent
                if parent is None or parent._settled or parent._forked:  # or else the parent's end will
                    self._publisher.settle()

    def _status(self, status: Status, **fields: Any) -> JobStatus:
        identity = {"event_id": self._next_id(), "job": self.job, "run_id": self.run_id, "batch_id": self.batch_id}
        return JobStatus(status=status, occurred_at=datetime.now(UTC), **identity, **fields)  # type: ignore[arg-type]

    def _report(self, status: Status, **fields: Any) -> JobStatus:
        """A status of the run itself. Each repeats the declarations, so that any one of them is enough."""
        rejected = sum(self._rejected.copy().values())
        silent = self.shared and not self._counts
        return self._status(status, **self._declared, **self._totals(None if silent else rejected), **fields)

    def _beat(self) -> None:
        beat_at = time.monotonic() + self._heartbeat_seconds
        self._publisher.tick()
        while not self._over.wait(min(_TICK_SECONDS, self._heartbeat_seconds)):
            self._collect()
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + self._heartbeat_seconds
                self._send(self._report("RUNNING"))
            self._publisher.tick()

    def _send_first(self, event: JobStatus) -> None:
        """A name that would make every event a dead letter is the programmer's mistake, and raises."""
        check(event, event.occurred_at)
        self._send(event)

    def _send(self, event: Event, counted: bool = False) -> None:
        value = encode_within(event, self._publisher.max_bytes)
        if counted:
            with self._lock:
                self._rejected[event.step] += 1
        if not (self._forked or self._settled):
            self._publisher.send(value, self.job)
        elif not (self._forked and self._relay and self._relay.put((value, counted, event.step))):
            own = publisher_for(self._settings)  # nobody else is left to see it delivered
            own.send(value, self.job)
            own.settle()

    def _collect(self) -> None:
        if self._relay and not self._forked:
            for value, counted, step in self._relay.take():
                with self._lock:
                    self._rejected[step] += counted
                self._publisher.send(value, self.job)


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
