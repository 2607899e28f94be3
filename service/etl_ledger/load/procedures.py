"""A PostgreSQL procedure or function as a driver's load."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from sqlalchemy import Connection, text

from etl_ledger.errors import LedgerError
from etl_ledger.events.sql_values import without_sql_values
from etl_ledger.load.dialects.database import driver_of, is_sqlite, quoted, split
from etl_ledger.load.outcomes import Outcome

log = logging.getLogger(__name__)

_SIGNATURE = """SELECT prokind = 'p', pronargs, CAST(proargmodes AS text[]), prorettype = CAST('void' AS regtype)
    FROM pg_proc WHERE oid = to_regproc(:name)"""


@dataclass(frozen=True)
class Procedure:
    """Its first argument is the load id. Its outputs are those of `Outcome`, in that order, or the first few.

    Say `commits` for one that runs COMMIT itself, and so cannot be called inside a transaction.
    """

    name: str
    _: KW_ONLY
    commits: bool = False

    def call(self, conn: Connection, load_id: str) -> Outcome | None:
        """None from one that has no outputs, and fails only by raising."""
        if is_sqlite(conn):
            raise LedgerError(f"SQLite has no procedures: give a Python function in place of {self.name}")
        name = quoted(*split(self.name))
        if not (signature := conn.execute(text(_SIGNATURE), {"name": name}).first()):
            raise LedgerError(f"there must be exactly one procedure or function {self.name!r}; mind its letter case")
        is_procedure, inputs, modes, void = signature
        modes = modes or ["i"] * inputs
        if not modes or modes[0] not in "ib":
            raise LedgerError(f"{self.name} must take the load id as its first argument")
        # CALL wants a placeholder for each output. Inputs after the last of them are left to their defaults.
        passed = [mode for mode in modes[1:] if is_procedure or mode != "o"]
        passed = passed[: max((place + 1 for place, mode in enumerate(passed) if mode in "ob"), default=0)]
        if "i" in passed:
            raise LedgerError(f"{self.name} must take only the load id before its outputs: call it from a function")
        call = f"{name.replace('%', '%%')}(%s{', NULL' * len(passed)})"
        with _notices_logged(driver_of(conn), self.name), closing(driver_of(conn).cursor()) as cursor:
            cursor.execute(f"CALL {call}" if is_procedure else f"SELECT * FROM {call}", (load_id,))
            if void or not cursor.description:
                return None
            outputs = (cursor.fetchone() or (None,))[modes[0] == "b" :]
        if not outputs:
            return None
        return Outcome(outputs[0], *(None if value is None else str(value) for value in outputs[1:4]))


@contextmanager
def _notices_logged(driver: Any, name: str) -> Iterator[None]:
    def tell(severity: str, message: str) -> None:
        level = logging.WARNING if severity == "WARNING" else logging.INFO
        log.log(level, "%s: %s", name, without_sql_values(message))

    def handler(notice: Any) -> None:
        tell(notice.severity_nonlocalized, notice.message_primary or "")

    if hasattr(driver, "add_notice_handler"):
        driver.add_notice_handler(handler)
        try:
            yield
        finally:
            driver.remove_notice_handler(handler)
        return
    before, driver.notices = driver.notices, deque()  # psycopg2 trims a list to the last 50
    try:
        yield
    finally:
        notices, driver.notices = driver.notices, before
        for notice in notices:
            severity, _, message = notice.partition("\n")[0].partition(":")
            tell(severity, message.strip())
