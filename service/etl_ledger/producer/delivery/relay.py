"""How a forked worker reports into its parent's run.

A pool's workers are killed without notice, so they cannot queue anything. Each event is appended to a
temporary file at once, and the process that opened the run sends and counts it.
"""

import mmap
import os
import tempfile
import threading
from collections.abc import Iterator

import msgspec

Keyed = tuple[str | None, bool]  # for a reject that asked for a key: its dataset, and whether it got one
Entry = tuple[bytes, str | None, str | None, Keyed | None]  # the event; and a reject's step and disposition


class Relay:
    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile() as named:
            # Appending makes each write land whole, whoever else is writing.
            self._fd = os.open(named.name, os.O_RDWR | os.O_APPEND)
        self._closed = mmap.mmap(-1, 1)
        self._read = 0
        self._reading = threading.RLock()

    def put(self, entry: Entry) -> bool:
        """False if the parent may not see it, and the worker must send it itself."""
        body = msgspec.msgpack.encode(entry)
        try:
            whole = not self._closed[0] and os.write(self._fd, len(body).to_bytes(4) + body) == len(body) + 4
        except OSError:
            whole = False
        if not whole:  # the parent cannot read past a partly written entry
            self._closed[0] = 1
        return not self._closed[0]

    def take(self) -> Iterator[Entry]:
        with self._reading:
            while len(head := os.pread(self._fd, 4, self._read)) == 4:
                body = os.pread(self._fd, int.from_bytes(head), self._read + 4)
                try:
                    entry = msgspec.msgpack.decode(body, type=Entry)
                except ValueError:  # it is still being written
                    return
                self._read += 4 + len(body)
                yield entry

    def stop_taking(self) -> None:
        self._closed[0] = 1

    def __del__(self) -> None:
        if hasattr(self, "_closed"):
            os.close(self._fd)
