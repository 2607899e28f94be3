"""Events that Kafka has not taken, on disk.

A file is a MessagePack array of events in single-object encoding. It is written whole and then renamed, so
it needs no lock: at worst two processes send it, and the service stores each event once.

There is a folder for each pair of topics, and in it one for each list of brokers. Files directly in the
topics' folder are from the first release, which did not record their brokers.
"""

import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from etl_ledger.events.codec import avro
from etl_ledger.kafka.config import client_config
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

FILE_BYTES = 2**20
_SUFFIX = ".spool"
_BROKERS_FILE = "brokers"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def brokers_of(settings: ProducerSettings) -> str:
    """The same however the list is ordered or spelt."""
    listed = (
        part.strip().lower().rpartition("://")[2] for part in client_config(settings)["bootstrap.servers"].split(",")
    )
    return ",".join(sorted({name if re.search(r":\d+$", name) else f"{name}:9092" for name in listed if name}))


def _files(folder: Path) -> list[Path]:
    """Oldest first."""
    try:
        return sorted(folder.glob(f"*{_SUFFIX}"))
    except OSError:
        return []


class Spool:
    def __init__(self, settings: ProducerSettings) -> None:
        # A development run must not send production's events to its own cluster.
        self.brokers = brokers_of(settings)
        self.topics_folder = settings.spool_dir / _digest(f"{settings.rejects_topic} {settings.status_topic}")
        self.folder = self.topics_folder / _digest(self.brokers)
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
        """Write the buffered events to a file."""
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
        for folder in (self.topics_folder.parent, self.topics_folder, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (label := self.folder / _BROKERS_FILE).exists():
            label.touch(mode=0o600)
            label.write_text(self.brokers, encoding="utf-8")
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
        """Those for its own brokers."""
        return _files(self.folder)

    def others(self) -> dict[Path, str]:
        """The folders with events for the same topics on other brokers, each with those brokers' addresses."""
        found = {}
        with suppress(OSError):
            for folder in (self.topics_folder, *sorted(self.topics_folder.iterdir())):
                if folder != self.folder and _files(folder):
                    found[folder] = "brokers that were not recorded"
                    with suppress(OSError):
                        found[folder] = (folder / _BROKERS_FILE).read_text(encoding="utf-8") or found[folder]
        return found

    def files_for_other_topics(self) -> int:
        everything = self.topics_folder.parent.rglob(f"*{_SUFFIX}")
        return sum(self.topics_folder not in path.parents for path in everything)

    def unreadable_files(self) -> int:
        return len(list(self.topics_folder.rglob("*.unreadable")))

    def drain(self, deliver: Callable[[list[bytes]], None], folder: Path | None = None) -> int:
        """Give each file's events to `deliver`, delete it if that returns, and say how many they were."""
        sent = 0
        while files := _files(folder or self.folder):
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
        if values and all(value.startswith(tuple(avro.VERSIONS)) for value in values):
            return [avro.in_newest_version(value) for value in values]  # a registry is asked for only that one's id
    aside = path.rename(path.with_suffix(".unreadable"))
    log.error("etl-ledger: %s is damaged, or from a newer etl-ledger; it is kept, and not sent", aside)
    return []
