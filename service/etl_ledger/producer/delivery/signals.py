"""SIGTERM as an exception, so that a run can end as ABORTED."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

terminated = threading.Event()


class _Handler:
    """Overlapping runs, as in asyncio tasks, share one handler, since they may end in any order."""

    def __init__(self, previous: Any) -> None:
        self.previous, self.runs, self.pid = previous, 0, os.getpid()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.runs:
            terminated.set()
        if callable(self.previous):
            self.previous(number, frame)
        elif self.runs and os.getpid() == self.pid:
            raise SystemExit(128 + number)
        else:  # a forked worker dies as it would have, and so does a job whose runs have ended
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


_in_use: set[_Handler] = set()


@contextmanager
def sigterm_raises() -> Iterator[None]:
    """A handler of the job's own is still called, and decides for itself whether the job stops."""
    current = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or current in (signal.SIG_IGN, None):
        yield
        return
    handler = current if isinstance(current, _Handler) else _Handler(current)
    if handler.pid != os.getpid():  # a forked worker opens a run of its own
        handler = _Handler(handler.previous)
    handler.runs += 1
    _in_use.add(handler)
    signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        handler.runs -= 1
        if not handler.runs:
            _in_use.discard(handler)
            # A generator may be closed in another thread, which cannot set a handler.
            in_place = signal.getsignal(signal.SIGTERM) == handler
            if in_place and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler.previous)
        if not _in_use:
            terminated.clear()


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Put off SIGTERM and Ctrl-C until the block ends. The list that it gives holds those that have come."""
    received: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    for number in previous:
        signal.signal(number, lambda came, _: received.append(came))
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for came in received:
            signal.raise_signal(came)
