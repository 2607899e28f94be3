"""What a run and a step have in common: rejects, counts and an end. None of it raises into the job."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import Disposition, Status
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.producer import arguments, failure, frames, rejects
from etl_ledger.producer.delivery import signals
from etl_ledger.producer.frames import failure_cases
from etl_ledger.producer.frames.details import RowDetails, known_details
from etl_ledger.producer.own_contribution import OwnContribution
from etl_ledger.producer.rejects import KeySpec
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.reporter import Reporter, State
from etl_ledger.producer.row_errors import ErrorSpec
from etl_ledger.rules.incidents.attempt import CTRL_C
from etl_ledger.rules.statuses import REPORTED_FAILURES


class Scope:
    def __init__(
        self, reporter: Reporter, contribution: OwnContribution, name: str | None, taken: TakenRows | None
    ) -> None:
        self._reporter, self.contribution = reporter, contribution
        self.name = name  # the step's; None for a run
        self.taken = taken  # the rows of the repair that it is, or is a part of
        self._base = rejects.Origin(reporter.job, reporter.run_id, reporter.batch_id, name, reporter.redactor, taken)
        self._counts: dict[str, int] = {}
        self._given_as_totals: set[str] = set()
        self._end = State("SUCCEEDED")

    @property
    def _origin(self) -> rejects.Origin:
        return self._base._replace(redactor=self._reporter.redactor) if self.taken else self._base

    def reject(
        self,
        row: Any = None,
        *,
        key: KeySpec = None,
        code: Any = None,
        field: str | None = None,
        message: Any = None,
        errors: ErrorSpec | Iterable[Any] | None = None,
        dataset: str | None = None,
        source: Any = None,
        source_position: Any = None,
        transformation: str | None = None,
        raw: Any = None,
        attributes: Mapping[str, Any] | None = None,
        disposition: Disposition = "REJECTED",
    ) -> None:
        """Report a row that was withheld. `key` names its key columns, or maps them to their values."""
        if type(row) is not dict and _is_frame(row):
            given = {name: value for name, value in locals().items() if name in rejects.DETAILS and value is not None}
            self.reject_frame(row, **given)
            return
        reporter = self._reporter
        details = (key, code, field, message, errors, dataset, source, source_position, transformation, raw, attributes)
        built = rejects.build(self._origin, reporter.next_id(), datetime.now(UTC), row, *details, disposition)
        reporter.send_reject(*built)

    def flag(self, row: Any = None, **details: Any) -> None:
        """Report a row that was loaded despite its errors. It takes what `reject` takes."""
        details["disposition"] = "FLAGGED"
        self.reject(row, **details)

    def resolve(self, key: Mapping[str, Any], *, dataset: str | None = None) -> None:
        """Say that a key which was rejected before is now fine."""
        self.reject(key=key, dataset=dataset, disposition="RESOLVED")

    def key_as_sent(self, row: dict[str, Any], key: dict[str, str | None]) -> dict[str, str | None]:
        """The key that this row's reject would have, after redaction. It sends nothing."""
        origin = self._origin
        return rejects.build(origin, "", datetime.now(UTC), row, key)[0].key if origin.redactor else key

    def reject_frame(self, frame: Any, *, failures: Any = None, **details: Any) -> None:
        """Reject each row of a pandas, Polars, Arrow, DuckDB or Spark frame. A detail may be a function of the row.

        With `failures`, which is pandera's error or its `failure_cases`, only the rows that failed are rejected.
        """
        try:
            if failures is not None:
                self._reject_failures(failures, frame, details)
            elif failure_cases.is_failures(frame):
                self._reject_failures(frame, None, details)
            elif frames.is_spark_frame(frame):
                from etl_ledger.producer.frames import spark_driver  # here, since it imports PySpark

                if not spark_driver.publish(frame, known_details(details), self._origin, self._reporter):
                    self.contribution.incomplete = True
            else:
                each = RowDetails(details, frame)
                for position, row in enumerate(frames.rows_in(frame)):
                    self.reject(row, **each.of(row, position))
        except Exception as error:  # a lazy frame runs only now
            warn_once(f"reject_frame failed with {type(error).__name__}, so some rows of its frame are not reported")
            self.contribution.incomplete = True

    def _reject_failures(self, failures: Any, frame: Any, details: Mapping[str, Any]) -> None:
        found, each = failure_cases.read(failures, frame), RowDetails(details, frame)
        # A table of cases does not name the index, so nothing says whether a label is a value to redact.
        hidden = self._origin.redactor and frame is None and not isinstance(failures, Exception)
        for position, row in found.rows.items():
            label = None if hidden else found.labels[position]
            self.reject(row, **each.with_errors(row, position, found.errors[position], label))
        if found.of_frame:
            self.fail(f"the frame fails its schema: {'; '.join(dict.fromkeys(found.of_frame))}")
        if found.unchecked:
            warn_once(f"{found.unchecked}, so the run resolves no key; validators.valid_rows finds every bad row")
        self.contribution.incomplete |= bool(found.unchecked or found.of_frame)

    def count(self, *, read: int | None = None, written: int | None = None, filtered: int | None = None) -> None:
        """Give the totals so far. Rejects are counted for you."""
        known = _known(read, written, filtered)
        with self._reporter.lock:
            self._counts.update(known)
            self._given_as_totals.update(known)

    def add(self, *, read: int | None = None, written: int | None = None, filtered: int | None = None) -> None:
        """Add to the totals."""
        known = _known(read, written, filtered)
        with self._reporter.lock:
            self._counts.update({name: self._counts.get(name, 0) + count for name, count in known.items()})

    def skip(self, message: str | None = None) -> None:
        """End as SKIPPED, "no work to do", when the block ends."""
        self.end_as("SKIPPED", message)

    def fail(self, message: Any = None, **details: Any) -> None:
        """End as FAILED when the block ends, without raising. It takes what `end_as` takes."""
        self.end_as("FAILED", message, **details)

    def end_as(
        self,
        status: Status,
        message: Any = None,
        *,
        status_code: int | None = None,
        sql_state: str | None = None,
        stack_trace: str | None = None,
    ) -> None:
        """Say how the block ends, unless it raises. `message` may be an exception."""
        end = _raised(message) if isinstance(message, BaseException) else State("FAILED", rows.as_text(message))
        words = [end.message]
        if not (known := arguments.end(status)):
            warn_once("end_as takes SUCCEEDED, FAILED, ABORTED or SKIPPED; any other status is reported as FAILED")
            words.insert(0, rows.as_text(status))
        code = rows.as_text(status_code)
        is_number = code and re.fullmatch(r"-?[0-9]{1,18}", code)
        if not is_number:  # such as ORA-00001
            words.insert(0, code)
        lines = rows.plain(stack_trace)
        if isinstance(lines, list) and all(isinstance(line, str) for line in lines):  # as the traceback module gives
            stack_trace = "".join(lines)
        self._end = State(
            known or "FAILED",
            ": ".join(filter(None, words)) or end.message,
            int(code) if code and is_number else None,
            rows.as_text(sql_state) or end.sql_state,
            rows.as_text(stack_trace) or end.stack_trace,
            end.errors,
        )

    @property
    def status(self) -> str:
        """How it would end if its block ended now without raising."""
        return self._end.status

    def _final_state(self, error: BaseException | None) -> State:
        terminated = signals.terminated.is_set()
        # Leaving a generator early is no failure, and nor is a clean stop by the job's own SIGTERM handler.
        # In both cases, though, some rows may not have been checked.
        if terminated or isinstance(error, GeneratorExit):
            self.contribution.incomplete = True
        if terminated and isinstance(error, SystemExit | GeneratorExit):
            return State("ABORTED", "stopped by SIGTERM", 143)
        if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
            return self._end
        if failure.is_schedulers_signal(error):
            self.contribution.incomplete = True
            return _raised(error)._replace(status="SKIPPED", stack_trace=None)
        if signals.is_ctrl_c(error):
            return _raised(error)._replace(status="ABORTED", status_code=CTRL_C)
        exit_code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None
        stopped = terminated or not isinstance(error, Exception | SystemExit)
        status: Status = "ABORTED" if stopped else "FAILED"
        return _raised(error)._replace(status=status, status_code=arguments.whole(exit_code, "the exit code"))

    def _tell_repair(self, end: State) -> None:
        """A repair may succeed although a step or a child run has not, and must then resolve none of its rows."""
        if self.taken and (end.status in REPORTED_FAILURES or self.contribution.incomplete):
            self.taken.doubt()

    def _valid_counts(self) -> dict[str, int]:
        return {name: count for name, count in self._counts.copy().items() if 0 <= count <= MAX_COUNT}


def _raised(error: BaseException) -> State:
    message, sql_state, stack_trace, chain = failure.describe(error)
    return State("FAILED", message, None, sql_state, stack_trace, tuple(chain))


def _known(read: Any, written: Any, filtered: Any) -> dict[str, int]:
    given = {"rows_read": read, "rows_written": written, "rows_filtered": filtered}
    return {name: count for name, value in given.items() if (count := arguments.whole(value, name)) is not None}


def _is_frame(row: Any) -> bool:
    with suppress(Exception):  # any of the row's own methods may raise
        return frames.is_frame(row) or failure_cases.is_failures(row)
    return False
