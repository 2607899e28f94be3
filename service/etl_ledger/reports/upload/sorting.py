"""Whether only some of the file's columns were sorted.

That spoils the whole file: a row can get another's correction and show no other sign of it.
"""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field

from etl_ledger.errors import LedgerError
from etl_ledger.reports.upload import cells
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.comparing import MOVED, Compared
from etl_ledger.reports.upload.dates import WrittenDate
from etl_ledger.reports.upload.file_rows import NOT_SORTED
from etl_ledger.reports.upload.numbers import WrittenNumber

_Rank = tuple[int, float, str]

# Each changed cell loses a value and gains one. A loss and a gain of the same value make a move.
_TABLE = "CREATE TABLE changes (name TEXT, value TEXT, lost INTEGER, lost_unexpectedly INTEGER, gained INTEGER)"
_MOVES = """
    SELECT name, sum(lost), sum(min(lost, gained)), sum(unexpected), sum(min(unexpected, gained)), sum(gained > 0)
    FROM (
        SELECT name, sum(lost) AS lost, sum(lost_unexpectedly) AS unexpected, sum(gained) AS gained
        FROM changes GROUP BY name, value
    )
    GROUP BY name
"""


def _rank(cell: Cell) -> _Rank:
    """About where a spreadsheet's sort puts it."""
    found = cell.written
    if isinstance(found, WrittenNumber):
        return 0, float(min(found.values().values())), ""
    if isinstance(found, WrittenDate):
        return 1, max((day.toordinal() for day in found.readings.values()), default=0), ""
    return 2, 0, cell.text[:200].casefold()


@dataclass
class _Order:
    """Which ways some cells go, down the file. Blank ones go last in either direction, so they show nothing."""

    last: _Rank | None = None
    rises: set[bool] = field(default_factory=set)

    def add(self, cell: Cell) -> None:
        if cell.text:
            rank = _rank(cell)
            if self.last and rank != self.last:
                self.rises.add(rank > self.last)
            self.last = rank


class Moves:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._db.execute(_TABLE)
        self._before: defaultdict[str, _Order] = defaultdict(_Order)
        self._after: defaultdict[str, _Order] = defaultdict(_Order)
        self._parted_from_id = 0

    def add(self, row: Compared) -> None:
        self._parted_from_id += row.is_moved
        for one in (*row.differences, *row.extra):
            stored = Cell(one.stored or "")
            if one.respelling or (old := cells.gist(stored)) == (new := cells.gist(one.cell)):
                continue
            unexpected = not one.blamed or one.column in row.key_columns
            self._db.execute(
                "INSERT INTO changes VALUES (?, ?, 1, ?, 0), (?, ?, 0, 0, 1)",
                (one.column, old, unexpected, one.column, new),
            )
            self._before[one.column].add(stored)
            self._after[one.column].add(one.cell)

    def check(self) -> None:
        if self._parted_from_id >= 2:
            raise LedgerError(f"several rows have another record's _id, as when only some columns are sorted; {MOVED}")
        if (name := self._sorted_column()) is not None:
            raise LedgerError(
                f"the values of column {name[:100]!r} have changed places, as when only some columns are sorted, so "
                f"any row may hold another's correction; {MOVED}. If you meant these changes, add an empty column "
                f"named {NOT_SORTED}"
            )

    def _sorted_column(self) -> str | None:
        """A sort keeps a column's values, but for those that were corrected, and errors say which those may be."""
        for name, changed, moved, unexpected, moved_unexpectedly, distinct in self._db.execute(_MOVES):
            # Two wrong values may be swapped on purpose.
            all_moved = moved == changed and (unexpected or distinct > 2)
            good_ones_moved = moved_unexpectedly >= 2 and moved_unexpectedly * 2 > unexpected
            before, after = self._before[name].rises, self._after[name].rises
            put_in_order = moved >= 2 and distinct > 2 and len(after) == 1 and before != after
            if all_moved or good_ones_moved or put_in_order:
                return str(name)
        return None
