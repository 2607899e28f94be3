"""The compared rows, kept on disk until the whole file is known."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping

from etl_ledger.reports.upload.comparing import Compared
from etl_ledger.reports.upload.sorting import Moves
from etl_ledger.store import keys

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE compared (number INTEGER PRIMARY KEY, record_id BLOB, body BLOB);
    CREATE TABLE outcomes (number INTEGER PRIMARY KEY, record_id BLOB, place TEXT, digest BLOB);
    CREATE INDEX outcomes_by_record ON outcomes (record_id, digest);
"""


class Scratch:
    def __init__(self) -> None:
        # With no name, it is a private file that SQLite unlinks at once. A server may change threads between rows.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)
        self.moves = Moves(self._db)

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[Compared]) -> None:
        for row in rows:
            record_id = None if row.is_outdated else row.record_id
            self._db.execute("INSERT INTO compared VALUES (NULL, ?, ?)", (record_id, pickle.dumps(row)))
            self.moves.add(row)

    def rows(self, *, only_repeated: bool = False) -> Iterator[tuple[int, Compared]]:
        repeated = "WHERE record_id IN (SELECT record_id FROM compared GROUP BY record_id HAVING count(*) > 1)"
        query = f"SELECT number, body FROM compared {repeated if only_repeated else ''} ORDER BY number"
        return ((number, pickle.loads(body)) for number, body in self._db.execute(query))

    def add_outcome(self, number: int, row: Compared, values: Mapping[str, str | None], refusal: str | None) -> None:
        digest = keys.digest({name: value and str(value) for name, value in values.items()}, bool(refusal))
        self._db.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?)", (number, row.record_id, row.place, digest))

    def repeat_of(self, number: int) -> tuple[str, bool] | None:
        """The place of a row of the same record that asks for something else, or that came first; and which it is."""
        own = self._db.execute("SELECT record_id, digest FROM outcomes WHERE number = ?", (number,)).fetchone()
        for sign in "<>=" if own else "":
            query = f"SELECT number, place FROM outcomes WHERE record_id = ? AND digest {sign} ? LIMIT 1"
            if (other := self._db.execute(query, own).fetchone()) and other[0] != number:
                return other[1], sign != "="
        return None
