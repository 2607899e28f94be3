"""How a row, a load and a batch can turn out."""

from dataclasses import dataclass
from typing import NamedTuple

from etl_ledger.errors import LedgerError


class Problem(NamedTuple):
    """One thing wrong with one row. The message may hold the row's values, so it goes only into a reject."""

    code: str
    field: str | None
    message: str


@dataclass
class Loaded:
    """A load's counts. `read` is `written` + `rejected` + `filtered`; flagged rows are among the written."""

    read: int = 0
    written: int = 0
    rejected: int = 0
    flagged: int = 0
    filtered: int = 0
    resolved: int = 0


class Outcome(NamedTuple):
    """What a procedure gives back to the driver, and what a function may."""

    status: int | str | None
    last_step: str | None = None
    error: str | None = None
    sql_state: str | None = None


class LoadFailed(LedgerError):
    """The database failed, and no row is at fault."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class LoadAborted(LedgerError):
    """The load's strategy, limits or count check refused the input, and its transaction was rolled back."""


class BatchFailed(LedgerError):
    """Some of a driver's loads failed. `statuses` has each task's end, as `drive` would have returned it."""

    def __init__(self, message: str, statuses: dict[str, str]) -> None:
        super().__init__(message)
        self.statuses = statuses
