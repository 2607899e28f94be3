"""A repair, as a job sees it."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from etl_ledger.errors import LedgerError
from etl_ledger.events.contributions import Contribution
from etl_ledger.events.hints import REPAIRED_THROUGH
from etl_ledger.producer.repair import row_text
from etl_ledger.producer.repair.client import Client, Item, Page
from etl_ledger.producer.repair.folder import private_folder
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.reporter import State
from etl_ledger.producer.run import Run

log = logging.getLogger(__name__)


@dataclass
class _Reading:
    """Positions, in one reading of the rows."""

    given: int = 0
    through: int = 0  # a job is through with a row once it asks for the next


class Repair(Run):
    """Make it with `Ledger.repair`. It holds its rows until its `with` block ends."""

    taken: TakenRows

    def __init__(self, *arguments: Any, client: Client, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.taken.job = self.job
        self._client = client
        self._first: Page | None = None
        self._last_position: int | None = None  # once it is known
        self._reading = _Reading()
        self._files = ExitStack()
        self.why_empty: str | None = None

    def __enter__(self) -> Self:
        if self._reporter.ending.is_set():
            raise LedgerError("a repair runs once: call Ledger().repair(...) again for the next")
        super().__enter__()
        try:
            self.folder = self._files.enter_context(private_folder())
            self.taken.create(self.folder)
            self._first = first = self._take(0)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        if not first.items:
            self.why_empty = self._explain(first)
            self.skip(self.why_empty)
            level = logging.WARNING if first.held or first.elsewhere or first.behind else logging.INFO
            log.log(level, "etl-ledger: %s", self.why_empty)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with self._files:
            self._first = None
            super().__exit__(kind, error, trace)

    @property
    def has_rows(self) -> bool:
        return bool(self.taken.count)

    def _explain(self, page: Page) -> str:
        if page.behind:
            return "the service is behind Kafka, so the rows wait for the next repair"
        said = [f"no rows of {self.job} are waiting for {_named(self.taken.dataset)}"]
        if page.held:
            said.append(f"other repairs hold {page.held:,}, and a killed one keeps its rows until it is LOST")
        said += [f"{other.rows:,} wait for {_named(other.dataset)}" for other in page.elsewhere[:10]]
        return "; ".join(said)

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows that were sent back, with their corrections. Each call gives them from the first."""
        return map(self._values, self.rows_as_json())

    def _values(self, text: bytes) -> dict[str, Any]:
        row = row_text.values(text)
        if redactor := self._reporter.redactor:
            redactor.remember_row(row)
        return row

    def rows_as_json(self) -> Iterator[bytes]:
        if self._first is None or self._reporter.forked:
            raise LedgerError("read a repair's rows inside its `with` block, and in the process that opened it")
        self._reading = reading = _Reading()
        self.taken.last_handled = 0
        items = self._first.items
        while items:
            for item in items:
                reading.given = item.position
                yield bytes(item.row)
                reading.through = item.position
            items = self._items_after(reading.through)

    def _items_after(self, position: int) -> list[Item]:
        """A second reading must not get rows that were sent back after the first had ended."""
        last = self._last_position
        items = [] if position == last else self._take(position).items
        if last is None and not items:
            self._last_position = position
        return [item for item in items if last is None or item.position <= last]

    def _take(self, after: int) -> Page:
        page = self._client.take(self.job, self.run_id, self.taken.dataset, after, flush=self._reporter.flush)
        self.taken.add(page.items)
        return page

    def _final_state(self, error: BaseException | None) -> State:
        end = super()._final_state(error)
        if end.status == "SUCCEEDED" and not self.has_rows and not self.contribution.has_failed_step:
            return State("SKIPPED", self.why_empty)  # though a load of no rows has succeeded
        return end

    def _hints(self, end: State, others: Sequence[Contribution]) -> dict[str, str]:
        reading = self._reading
        through = reading.given if reading.given == self.taken.last_handled else reading.through
        if self.contribution.incomplete or self.taken.in_doubt or any(o.incomplete or not o.ended for o in others):
            through, why = 0, "a part of it failed, was stopped, or may not have reported all of its rejects"
        else:
            why = "the job did not read run.rows() to the end"
        if end.status == "SUCCEEDED" and through < self.taken.count:
            left = f"the rows after the first {through:,}" if through else "its rows"
            log.warning("etl-ledger: this repair leaves %s for the next, since %s", left, why)
        return {REPAIRED_THROUGH: str(through)}


def _named(dataset: str | None) -> str:
    return "no dataset" if dataset is None else f"the dataset {dataset!r}"
