"""The way out for one run's events: it redacts statuses, counts rejects, and hands both to the publisher.

In a forked worker it writes them to the relay instead, and the process that opened the run sends and counts them.
"""

import itertools
import os
import secrets
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from etl_ledger.events.contributions import Contribution
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import Disposition, JobStatus, Reject, Status
from etl_ledger.events.truncate import encode_within, middle_cut
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.producer.delivery.relay import Entry, Keyed, Relay
from etl_ledger.producer.delivery.remote import Destination
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.producer.redaction.redactor import Redactor, redactors_following
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.settings import ProducerSettings

MAX_MESSAGE = 4000
MAX_TRACE = 50_000


class State(NamedTuple):
    """The status of a run or a step, with the details of a failure."""

    status: Status
    message: str | None = None
    status_code: int | None = None
    sql_state: str | None = None
    stack_trace: str | None = None
    errors: tuple[BaseException, ...] = ()  # not sent: redaction looks for values in their stack frames


class Reporter:
    """A run and its steps share one."""

    def __init__(
        self,
        settings: ProducerSettings,
        job: str,
        run_id: str,
        batch_id: str | None,
        redactor: Redactor,
        taken: TakenRows | None,
    ) -> None:
        self.settings, self._redactor, self._taken = settings, redactor, taken
        self._hidden: frozenset[str] = frozenset()
        self.job, self.run_id, self.batch_id = job, run_id, batch_id
        self.rejected: Counter[str | None] = Counter()  # by step
        self.flagged = 0
        self.ending = threading.Event()  # set once the run's block has been left
        self.forked = False  # whether this is a forked worker's copy
        self._closed = False
        self._keyed: set[Keyed] = set()
        self._relay: Relay | None = None
        self._publisher = publisher_for(settings)
        self._reset_for_this_process()
        _reporters.add(self)

    @property
    def redactor(self) -> Redactor | None:
        """None while there is nothing to redact. A repair learns of columns with each page of its rows."""
        if self._taken and (hidden := self._taken.hidden) != self._hidden:
            with self.lock:
                stderr_notice.give()
                self._redactor.also(hidden)
                self._hidden = hidden
        return self._redactor if self._redactor.columns else None

    def become_child_of(self, parent: "Reporter") -> None:
        if parent.redactor or parent._taken:
            self._redactor.inherit(parent._redactor)

    def _reset_for_this_process(self) -> None:
        """A forked worker may inherit the lock while it is held, and must not repeat its parent's event ids."""
        self.lock = threading.RLock()
        self.next_id = map(f"{secrets.token_hex(6)}-{{:06x}}".format, itertools.count()).__next__

    def status_event(self, state: State, **fields: Any) -> JobStatus:
        return JobStatus(
            event_id=self.next_id(),
            occurred_at=datetime.now(UTC),
            job=self.job,
            run_id=self.run_id,
            batch_id=self.batch_id,
            status=state.status,
            message=state.message,
            status_code=state.status_code,
            sql_state=state.sql_state,
            stack_trace=state.stack_trace,
            **fields,
        )

    def send_status(
        self,
        event: JobStatus,
        errors: tuple[BaseException, ...] = (),
        contribution: Contribution | None = None,
        hints: Mapping[str, str] | None = None,
    ) -> None:
        """Texts are truncated after redaction, which would not recognise half of a secret.

        The contribution and the hints are added after it, since a redacted value may be a part of their numbers.
        """
        hide_secrets(event)
        for redactor in dict.fromkeys(filter(None, [self.redactor, *redactors_following(errors)])):
            redactor.redact_status(event, errors)
        event.message = event.message and middle_cut(event.message, MAX_MESSAGE)
        event.stack_trace = event.stack_trace and middle_cut(event.stack_trace, MAX_TRACE)
        own = {**(hints or {}), **(contribution.as_attributes() if contribution else {})}
        event.attributes = own | event.attributes | own  # first, since an event that is too large loses its last ones
        self._send((encode_within(event, self._publisher.max_bytes), None, None, None))

    def send_reject(self, event: Reject, keyed: Keyed | None) -> None:
        self._send((encode_within(event, self._publisher.max_bytes), event.step, event.disposition, keyed))

    def destination(self) -> Destination:
        return Destination.of(self.settings, self._publisher.max_bytes)

    def count_elsewhere(
        self, step: str | None, disposition: Disposition, count: int, keyed: Collection[Keyed] = ()
    ) -> None:
        """Count rejects that other machines were to send to the `destination`."""
        if self.forked and self._relay:  # an entry with no event is only counted
            for one in itertools.islice(itertools.cycle([*keyed] or [None]), count):
                self._relay.put((b"", step, disposition, one))
        with self.lock:
            if disposition == "REJECTED":
                self.rejected[step] += count
            elif disposition == "FLAGGED":
                self.flagged += count
            self._keyed.update(keyed)

    def _send(self, entry: Entry) -> None:
        self._tally(entry)
        if not (self.forked or self._closed):
            self._publisher.send(entry[0], self.job)
        elif not (self.forked and self._relay and self._relay.put(entry)):
            # The run has ended or the relay is closed, so nothing will flush this event later.
            publisher = publisher_for(self.settings)
            publisher.send(entry[0], self.job)
            publisher.flush_or_spool()

    def _tally(self, entry: Entry) -> None:
        _, step, disposition, keyed = entry
        with self.lock:
            if disposition == "REJECTED":
                self.rejected[step] += 1
            elif disposition == "FLAGGED":
                self.flagged += 1
            else:
                return
            if keyed:
                self._keyed.add(keyed)

    def datasets_without_keys(self) -> set[str | None]:
        """The datasets for which rejects asked for a key and none got one, as when the column is misspelt."""
        return {dataset for dataset, _ in self._keyed.copy() if (dataset, True) not in self._keyed}

    def collect_from_workers(self, *, last: bool = False) -> None:
        """Send and count what forked workers have reported. After the `last` time, they send their own events."""
        if self._relay and not self.forked:
            if last:
                self._relay.stop_taking()
            for entry in self._relay.take():
                self._tally(entry)
                if entry[0]:
                    self._publisher.send(entry[0], self.job)

    def tick(self) -> None:
        self.collect_from_workers()
        self._publisher.tick()

    def flush(self) -> None:
        """For a run that cannot go on until the service has its events."""
        self._publisher.flush()

    def close(self, parent: "Reporter | None") -> None:
        """Wait for delivery, unless a parent run is open in this process and will do that when it ends."""
        self._closed = True
        if parent is None or parent._closed or parent.forked:
            self._publisher.flush_or_spool()

    def before_fork(self) -> None:
        if not (self._relay or self.ending.is_set()):
            with suppress(OSError):
                self._relay = Relay()

    def after_fork_in_child(self) -> None:
        self.forked = True
        self._reset_for_this_process()


_reporters: "weakref.WeakSet[Reporter]" = weakref.WeakSet()


def _before_fork() -> None:
    for reporter in list(_reporters):
        reporter.before_fork()


def _after_fork_in_child() -> None:
    for reporter in list(_reporters):
        reporter.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
