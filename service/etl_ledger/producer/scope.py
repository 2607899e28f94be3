"""What a run and a step have in common: rejects, counts and an end. None of it raises into the job."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import Disposition, Reject, Status
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.producer import arguments, failure, frames, rejects
from etl_ledger.producer.delivery import signals
from etl_ledger.producer.own_contribution import OwnContribution
from etl_ledger.producer.rejects import KeySpec
from etl_ledger.producer.reporter import Reporter, State
from etl_ledger.producer.row_errors import ErrorSpec, row_error, row_errors
from etl_ledger.rules.incidents.attempt import CTRL_C


class Scope:
    def __init__(self, reporter: Reporter, contribution: OwnContribution, name: str | None) -> None:
        self._reporter, self.contribution = reporter, contribution
        self.name = name  # the step's; None for a run
        self._counts: dict[str, int] = {}
        self._given_as_totals: set[str] = set()
        self._end = State("SUCCEEDED")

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
            self.reject_frame(row, **{name: value for name, value in locals().items() if name in _DETAILS})
            return
        reporter = self._reporter
        listed = [] if code is None and field is None and message is None else [row_error(code, field, message)]
        if errors is not None:
            listed += row_errors(errors)
        event = Reject(
            event_id=reporter.next_id(),
            occurred_at=datetime.now(UTC),
            job=reporter.job,
            run_id=reporter.run_id,
            batch_id=reporter.batch_id,
            step=self.name,
            attributes={} if attributes is None else arguments.attributes(attributes),
            transformation=None if transformation is None else arguments.name(transformation, "transformation"),
            dataset=None if dataset is None else arguments.name(dataset, "dataset"),
            source=None if source is None else rows.as_text(source),
            source_position=None if source_position is None else rows.as_text(source_position),
            raw=None if raw is None else arguments.raw(raw),
            errors=listed,
            disposition=arguments.disposition(disposition),
        )
        given = (key, code, field, message, errors, dataset, source, source_position, transformation, raw, attributes)
        rejects.fill(event, row, key, reporter.redactor, given)
        asked = key is not None and not (type(key) in (str, list, tuple) and not key)
        reporter.send_reject(event, (event.dataset, bool(event.key)) if asked else None)

    def flag(self, row: Any = None, **details: Any) -> None:
        """Report a row that was loaded despite its errors. It takes what `reject` takes."""
        details["disposition"] = "FLAGGED"
        self.reject(row, **details)

    def resolve(self, key: Mapping[str, Any], *, dataset: str | None = None) -> None:
        """Say that a key which was rejected before is now fine."""
        self.reject(key=key, dataset=dataset, disposition="RESOLVED")

    def reject_frame(self, frame: Any, **details: Any) -> None:
        """Reject each row of a pandas, Polars, Arrow or DuckDB frame. A detail may be a function of the row."""
        for name in details.keys() - _DETAILS:
            warn_once(f"reject_frame takes no {name!r}; the rows are sent without it")
        try:
            readers = {name: _reader(name, value, frame) for name, value in details.items() if name in _DETAILS}
            for row in frames.rows_in(frame):
                self.reject(row, **{name: read(row) for name, read in readers.items()})
        except Exception as error:  # a lazy frame runs only now
            warn_once(f"reject_frame failed with {type(error).__name__}, so some rows of its frame are not reported")
            self.contribution.incomplete = True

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
        if signals.is_ctrl_c(error):
            return _raised(error)._replace(status="ABORTED", status_code=CTRL_C)
        exit_code = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None
        stopped = terminated or not isinstance(error, Exception | SystemExit)
        status: Status = "ABORTED" if stopped else "FAILED"
        return _raised(error)._replace(status=status, status_code=arguments.whole(exit_code, "the exit code"))

    def _valid_counts(self) -> dict[str, int]:
        return {name: count for name, count in self._counts.copy().items() if 0 <= count <= MAX_COUNT}


def _raised(error: BaseException) -> State:
    message, sql_state, stack_trace, chain = failure.describe(error)
    return State("FAILED", message, None, sql_state, stack_trace, tuple(chain))


def _known(read: Any, written: Any, filtered: Any) -> dict[str, int]:
    given = {"rows_read": read, "rows_written": written, "rows_filtered": filtered}
    return {name: count for name, value in given.items() if (count := arguments.whole(value, name)) is not None}


_DETAILS = frozenset(inspect.signature(Scope.reject).parameters) - {"self", "row"}


def _is_frame(row: Any) -> bool:
    with suppress(Exception):  # any of the row's own methods may raise
        return frames.is_frame(row)
    return False


def _reader(name: str, value: Any, frame: Any) -> Callable[[Any], Any]:
    """What gives a detail of `reject_frame` for each row in turn."""
    if callable(value):
        return partial(_called, name, value)
    with suppress(Exception):  # any of the value's own methods may raise
        is_array = hasattr(type(value), "dtype") and len(value.shape) == 1
        if is_array and name not in ("key", "attributes") and (isinstance(frame, dict) or len(value) == len(frame)):
            each = iter(value)
            return lambda _: next(each, None)
    value = arguments.listed(value) if isinstance(value, Iterator) and name in ("key", "errors") else value
    return lambda _: value


def _called(name: str, function: Callable[[Any], Any], row: Any) -> Any:
    try:
        return function(row)
    except Exception as error:
        warn_once(f"the function for reject_frame's {name} raised {type(error).__name__}; the row is sent without it")
        return {} if name == "key" else None  # a key was still asked for
