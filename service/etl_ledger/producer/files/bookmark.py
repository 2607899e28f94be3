"""How much of a file has been imported, kept on this host, so that no row is sent into a second run.

A missing bookmark, or one that does not match, only makes `import` send more. It holds digests and no values.
"""

import ctypes
import hashlib
import os
import struct
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from etl_ledger.adapters.files.table import Line
from etl_ledger.producer.delivery.spool import brokers_of
from etl_ledger.producer.files.input_file import OpenFile
from etl_ledger.settings import ProducerSettings

_KEPT_SECONDS = 400 * 86_400  # long enough for a yearly job
# Linux's statx, for which Python has no call of its own.
_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_OFFSET = -100, 0x800, 256, 80


class Bookmark(msgspec.Struct):
    file_id: str  # of its content and time
    run_id: str
    inode: str | None
    left_out: int  # the rows at its beginning that earlier imports had sent
    rows: int
    digest: str  # of those rows
    digest_but_last: str | None  # if the last one had no line break, and so may have been half written


class RowDigest:
    """Of values, so that it is the same for a workbook or gzip file that has grown, and under other column names."""

    def __init__(self) -> None:
        self.rows = 0
        self._so_far, self._last = hashlib.sha256(), b""

    def passing(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            self.rows += 1
            self._so_far.update(self._last)
            self._last = ascii(line.text if line.columns is None else [*line.columns.values()]).encode()
            yield line

    @property
    def whole(self) -> str:
        digest = self._so_far.copy()
        digest.update(self._last)
        return digest.hexdigest()

    @property
    def but_last(self) -> str:
        return self._so_far.hexdigest()


def inode_of(file: OpenFile) -> str | None:
    """With its time of birth, since a file that is deleted and made again often gets the same number."""
    if not file.has_path:
        return None
    born = getattr(file.stat, "st_birthtime", None)
    with suppress(AttributeError, OSError, TypeError):
        found = ctypes.create_string_buffer(_STATX_BYTES)
        failed = ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(file.given.path), 0, _STATX_BTIME, found)
        if not failed and struct.unpack_from("I", found)[0] & _STATX_BTIME:
            born = struct.unpack_from("qI", found, _BTIME_OFFSET)
    return f"{file.stat.st_ino} {born}"


def _name(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class BookmarkFile:
    """What a development cluster has been sent says nothing of production, so each destination has its own."""

    def __init__(self, settings: ProducerSettings, job: str, *file: str) -> None:
        destination = _name(brokers_of(settings), settings.rejects_topic, settings.status_topic, job)
        self.path = settings.spool_dir / "bookmarks" / destination / _name(*file)

    def read(self) -> Bookmark | None:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=Bookmark)
        except (OSError, ValueError):
            return None

    def write(self, bookmark: Bookmark) -> None:
        """Raises OSError."""
        for folder in reversed(self.path.parents[:3]):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as partial:
            partial.write(msgspec.json.encode(bookmark))
        Path(partial.name).replace(self.path)
        for other in self.path.parent.iterdir():  # a job may name each night's file after its date
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    other.unlink()
