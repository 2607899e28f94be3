"""Events that Kafka has not taken, on disk.

A file is a MessagePack array of events in single-object encoding. It is written whole and then named, so
it needs no lock: at worst two processes send it, and the service stores each event once.
"""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from etl_ledger.events.avro import HEADERS
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

FILE_BYTES = 2**20
_SUFFIX = ".spool"


class Spool:
    def __init__(self, settings: ProducerSettings) -> None:
        # The topics name the environment: a development run must not send production's events.
        topics = sha256(f"{settings.rejects_topic} {settings.status_topic}".encode()).hexdigest()[:12]
        self.folder = settings.spool_dir / topics
        self.spooled = 0
        self.lost = 0
        self._held: list[bytes] = []
        self._size = 0
        self._lock = threading.RLock()

    def add(self, value: bytes) -> None:
        with self._lock:
            self._held.append(value)
            self._size += len(value)
            if self._size >= FILE_BYTES:
                self.sync()

    def sync(self) -> None:
        """Put on disk what is held."""
        with self._lock:
            if not self._held:
                return
            try:
                self._write(msgspec.msgpack.encode(self._held))
                self.spooled += len(self._held)
            except OSError as error:
                if not self.lost:
                    log.error(
                        "etl-ledger: EVENTS ARE BEING LOST: Kafka does not take them, and %s cannot be written"
                        " (%s); set ETL_LEDGER_SPOOL_DIR",
                        self.folder,
                        error.strerror,
                    )
                self.lost += len(self._held)
            self._held, self._size = [], 0

    def _write(self, content: bytes) -> None:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = self.folder / f"{time.time_ns()}-{secrets.token_hex(4)}.partial"
        try:
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.rename(partial.with_suffix(_SUFFIX))
        except OSError:
            partial.unlink(missing_ok=True)
            raise

    def files(self) -> list[Path]:
        """Oldest first."""
        try:
            return sorted(self.folder.glob(f"*{_SUFFIX}"))
        except OSError:
            return []

    def files_for_other_topics(self) -> int:
        return sum(path.parent != self.folder for path in self.folder.parent.glob(f"*/*{_SUFFIX}"))

    def drain(self, deliver: Callable[[list[bytes]], None]) -> int:
        """Give each file's events to `deliver`, delete it if that returns, and say how many they were."""
        sent = 0
        while files := self.files():
            for path in files:
                with suppress(FileNotFoundError):  # another process has sent it
                    if values := _read(path):
                        deliver(values)
                        sent += len(values)
                        path.unlink()
        return sent


def _read(path: Path) -> list[bytes]:
    with suppress(ValueError):
        values = msgspec.msgpack.decode(path.read_bytes(), type=list[bytes])
        if values and all(value.startswith(tuple(HEADERS.values())) for value in values):
            return values
    aside = path.rename(path.with_suffix(".unreadable"))
    log.error("etl-ledger: %s is damaged, or from a newer etl-ledger; it is kept, and not sent", aside)
    return []
