"""A repair's temporary folder, which only its user can read."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etl_ledger.producer.roster import lock

_PREFIX = "etl-ledger-repair-"
_LOCK = "lock"


@contextmanager
def private_folder() -> Iterator[Path]:
    _remove_abandoned()
    path, pid = Path(tempfile.mkdtemp(prefix=_PREFIX)), os.getpid()
    try:
        with open(path / _LOCK, "wb", 0) as file:
            lock(file.fileno(), wait=True)
            file.write(b"\n")
            yield path
    finally:
        if os.getpid() == pid:  # not a forked worker that is exiting
            shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned() -> None:
    """Those of repairs that were killed. An empty lock file has yet to be locked."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if (path / _LOCK).stat().st_size:
                with open(path / _LOCK, "rb", 0) as file:
                    lock(file.fileno(), wait=False)
                    shutil.rmtree(path)


@contextmanager
def removed_if_killed(path: Path) -> Iterator[None]:
    """A file of rows should not wait for the next repair. This shell's input closes when we die."""
    command, quiet = ["/bin/sh", "-c", 'read -r _ || rm -rf -- "$0"', os.fspath(path)], subprocess.DEVNULL
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
    try:
        yield
    finally:
        watcher.communicate(b"\n")
