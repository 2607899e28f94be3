"""SIGTERM as an exception, so that a run can end as ABORTED."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

terminated = threading.Event()


@contextmanager
def sigterm_raises() -> Iterator[None]:
    """A handler of the job's own is still called, and decides for itself whether the job stops."""
    previous = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or previous in (signal.SIG_IGN, None):
        yield
        return
    pid = os.getpid()

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        terminated.set()
        if callable(previous):
            previous(number, frame)
        elif os.getpid() == pid:
            raise SystemExit(128 + number)
        else:  # a forked worker dies as it would have
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, previous)
        if getattr(previous, "__name__", "") != on_sigterm.__name__:
            terminated.clear()


@contextmanager
def held() -> Iterator[list[int]]:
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
