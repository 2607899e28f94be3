"""Which of a repair's rows a job is holding, after it has been through a list, a frame or a CSV file.

A row is found by a digest of all its values, or else of its key columns. The index is a file, so that it takes no
memory and the repair's other processes can read it. It holds the records' keys, and no other values.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from etl_ledger.events.key_text import key_text
from etl_ledger.events.rows import fold
from etl_ledger.producer.repair import row_text
from etl_ledger.producer.repair.client import Item

# It is no setting, so its name is outside theirs.
VARIABLE = "_ETL_LEDGER_REPAIR"

_TABLES = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = MEMORY;
CREATE TABLE taken (position INTEGER PRIMARY KEY, ticket BLOB, digest BLOB, key TEXT);
CREATE TABLE marks (mark BLOB, position INTEGER, PRIMARY KEY (mark, position)) WITHOUT ROWID;
CREATE TABLE hidden (name TEXT);
"""
_MARKED = """SELECT position, ticket, digest, key FROM marks JOIN taken USING (position)
    WHERE mark = ? AND position > ? ORDER BY position LIMIT ?"""


class RecordKey(dict[str, str | None]):
    """A key as the ledger has it. What had to be redacted in it has been, and must not be hashed again."""


class Taken(NamedTuple):
    position: int
    ticket: bytes
    digest: bytes  # of the row as it was sent back
    key: RecordKey


class TakenRows:
    def __init__(
        self,
        dataset: str | None,
        key_names: Iterable[Sequence[str]] = (),
        folder: str | None = None,
        job: str | None = None,
        hidden: Iterable[str] = (),
    ) -> None:
        """With no folder, as on another machine, it finds no row and knows only the key columns."""
        self.job, self.dataset, self.folder = job, dataset, folder  # the records' job, which a child run's is not
        self.key_names = [tuple(names) for names in key_names]
        self._hidden = frozenset(hidden)
        self._taking_pid: int | None = None
        self.count = 0
        self.last_handled = 0  # the position of the last row that this process has rejected or given to a load
        self._in_doubt = False
        self._connections: dict[int, tuple[threading.Lock, sqlite3.Connection]] = {}  # a fork needs its own

    def __reduce__(self) -> tuple[Any, ...]:
        return TakenRows, (self.dataset, self.key_names)

    @classmethod
    def enclosing(cls) -> "TakenRows | None":
        """As `etl-ledger repair` has exported it."""
        with suppress(KeyError, ValueError, TypeError):
            return cls(*json.loads(os.environ[VARIABLE]))
        return None

    def exported(self) -> dict[str, str]:
        return {VARIABLE: json.dumps([self.dataset, self.key_names, self.folder, self.job, sorted(self.hidden)])}

    def create(self, folder: Path) -> None:
        self.folder, self._taking_pid = str(folder), os.getpid()
        self._connection("rwc")[1].executescript(_TABLES)

    def _connection(self, mode: str = "ro") -> tuple[threading.Lock, sqlite3.Connection]:
        if (pid := os.getpid()) not in self._connections:
            address = f"{Path(self.folder or '', 'taken.db').absolute().as_uri()}?mode={mode}"
            self._connections[pid] = threading.Lock(), sqlite3.connect(address, uri=True, check_same_thread=False)
        return self._connections[pid]

    def close(self) -> None:
        if own := self._connections.pop(os.getpid(), None):
            with own[0]:
                own[1].close()

    def add(self, items: Iterable[Item]) -> None:
        lock, index = self._connection()
        with lock, index:
            for item in (item for item in items if item.position > self.count):
                if (names := tuple(sorted(item.key))) not in self.key_names:
                    self.key_names.append(names)
                if new := set(item.hidden) - self._hidden:
                    self._hidden |= new
                    index.executemany("INSERT INTO hidden VALUES (?)", [(name,) for name in new])
                values, cells = row_text.values(item.row), row_text.cells(item.row)
                own = (item.position, bytes.fromhex(item.ticket), _digest(sorted(cells.items())), json.dumps(item.key))
                index.execute("INSERT INTO taken VALUES (?, ?, ?, ?)", own)
                marks = {mark for row in (values, cells) for mark in _marks(row, [names])}
                index.executemany("INSERT INTO marks VALUES (?, ?)", [(mark, item.position) for mark in marks])
                self.count = item.position

    @property
    def hidden(self) -> frozenset[str]:
        """The columns that the job redacts, and in which a person may have typed the true values."""
        if self._taking_pid not in (None, os.getpid()):  # a forked worker may be given the rows of later pages
            with suppress(sqlite3.Error):
                lock, index = self._connection()
                with lock:
                    self._hidden |= {name for (name,) in index.execute("SELECT name FROM hidden")}
        return self._hidden

    def marks(self, row: Mapping[Any, Any]) -> Iterator[bytes]:
        """What the row may be found by, the surest first."""
        return _marks(row, self.key_names)

    def marked(self, mark: bytes, *, after: int = 0, most: int = 1) -> list[Taken]:
        if not self.folder:
            return []
        try:
            lock, index = self._connection()
            with lock:
                found = index.execute(_MARKED, (mark, after, most)).fetchall()
        except sqlite3.Error:  # the repair has ended, or is on another machine
            return []
        return [Taken(position, ticket, digest, RecordKey(json.loads(key))) for position, ticket, digest, key in found]

    def key_for(self, row: Mapping[Any, Any]) -> RecordKey | list[str] | None:
        """The key of the row's record, even if a key column was corrected; or else its key columns."""
        with suppress(Exception):  # any of the row's own methods may raise
            for mark in self.marks(row):
                if len(found := self.marked(mark, most=2)) == 1:
                    self.last_handled = found[0].position
                    return found[0].key
            present = set(map(fold, row))
            return next((list(names) for names in self.key_names if present.issuperset(map(fold, names))), None)
        return None

    def doubt(self) -> None:
        """Some part of the repair, in any of its processes, has left rows undone, and nothing says which."""
        self._in_doubt = True
        if self.folder:
            with suppress(OSError):
                Path(self.folder, "doubt").touch()

    @property
    def in_doubt(self) -> bool:
        return self._in_doubt or bool(self.folder and os.path.exists(Path(self.folder, "doubt")))


def _marks(row: Mapping[Any, Any], key_names: Iterable[Sequence[str]]) -> Iterator[bytes]:
    """A frame or a CSV file does not keep null, empty and absent apart."""
    texts = {fold(name): text for name, value in row.items() if (text := key_text(value))}
    yield _digest(sorted(texts.items()))
    for names in key_names:
        if any(key := [texts.get(fold(name)) for name in names]):
            yield _digest([names, key])


def _digest(value: Any) -> bytes:
    return blake2b(json.dumps(value).encode(), digest_size=16).digest()
