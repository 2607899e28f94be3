"""How the process that opened a run learns of those that joined it on the same host.

It cannot count on Kafka for that: all that a process has reported may still be in a spool. So it keeps a small
temporary file, to which each process adds a line as it begins and as it ends. The lines hold only counts.
"""

import os
import sys
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from etl_ledger.events.contributions import Contribution
from etl_ledger.settings import ProducerSettings

_PREFIX = "etl-ledger-run-"
# Anyone may make a file in the temporary folder, so a link is not followed and a pipe is not waited for.
_SAFELY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def lock(descriptor: int, *, wait: bool) -> None:
    """The lock shows that the run's opener is alive. Windows needs none, since it cannot delete an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def remove_abandoned() -> None:
    """Delete the roster files of runs that were killed."""
    with suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}{'[0-9a-f]' * 32}"):
            with suppress(OSError), open(os.open(path, os.O_RDONLY | _SAFELY), "rb", 0) as file:
                lock(file.fileno(), wait=False)
                path.unlink()


class Roster:
    """Where there is no temporary folder to write to, it stays empty."""

    def __init__(self, settings: ProducerSettings, job: str, run_id: str) -> None:
        self._name = _PREFIX + sha256(ascii((settings.status_topic, job, run_id)).encode()).hexdigest()[:32]
        self._descriptor: int | None = None

    @property
    def _path(self) -> Path:
        return Path(tempfile.gettempdir(), self._name)

    def open(self) -> None:
        with suppress(OSError):
            self._path.unlink(missing_ok=True)  # an earlier attempt's
            while self._descriptor is None:
                descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
                lock(descriptor, wait=True)
                if os.fstat(descriptor).st_nlink:
                    self._descriptor = descriptor
                else:  # another process has taken it for abandoned, just before the lock
                    os.close(descriptor)

    def record(self, contribution: Contribution) -> None:
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND | _SAFELY), "wb", 0) as file:
            file.write(msgspec.json.encode(contribution) + b"\n")

    def close(self) -> list[Contribution]:
        """Delete the file, and return the last record of each process that has joined."""
        contributions: dict[str, Contribution] = {}
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                with open(descriptor, "rb") as file:
                    for line in file:
                        with suppress(ValueError):  # a full disk may have cut the line short
                            contribution = msgspec.json.decode(line, type=Contribution)
                            contributions[contribution.id] = contribution
                self._path.unlink()
        return list(contributions.values())
