"""SIGTERM as an exception, so that a run can end as ABORTED; and telling it from Ctrl-C, which does not page."""

import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from etl_ledger.producer.failure import chain

terminated = threading.Event()
_interrupted = threading.Event()
_CAME: dict[int, threading.Event] = {signal.SIGTERM: terminated, signal.SIGINT: _interrupted}


class _Handler:
    """Overlapping runs, as in asyncio tasks, share one handler, since they may end in any order."""

    def __init__(self, previous: Any) -> None:
        self.previous, self.runs = previous, 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.runs:
            _CAME[number].set()
        if callable(self.previous):
            self.previous(number, frame)
        elif self.runs:
            raise SystemExit(128 + number)
        else:  # a job whose runs have ended dies as it would have
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


_in_use: set[_Handler] = set()


@contextmanager
def watched() -> Iterator[None]:
    """SIGTERM raises SystemExit. A handler of the job's own is still called, and decides whether the job stops."""
    # Python's own handler shows itself by its KeyboardInterrupt, and asyncio.run expects to find it in place.
    with (
        _noting(signal.SIGTERM, unless=(signal.SIG_IGN, None)),
        _noting(signal.SIGINT, unless=(signal.SIG_IGN, None, signal.SIG_DFL, signal.default_int_handler)),
    ):
        yield


def is_ctrl_c(error: BaseException) -> bool:
    """Whether Ctrl-C is why this was raised. Where SIGTERM may be, the answer is no."""
    if terminated.is_set():
        return False
    if interrupts := [link for link in chain(error) if isinstance(link, KeyboardInterrupt)]:
        return not any(map(_may_be_sigterm, interrupts))
    # asyncio's handler cancels the main task, and a job's own may exit.
    return _interrupted.is_set() and not isinstance(error, Exception)


def _may_be_sigterm(interrupt: KeyboardInterrupt) -> bool:
    """A handler that the job has set inside the run replaces ours, and may raise KeyboardInterrupt."""
    handler = signal.getsignal(signal.SIGTERM)
    frames = [frame.f_code for frame, _ in traceback.walk_tb(interrupt.__traceback__)]
    return handler is signal.default_int_handler or getattr(handler, "__code__", None) in frames


@contextmanager
def _noting(number: int, unless: tuple[object, ...]) -> Iterator[None]:
    current = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or current in unless:
        yield
        return
    handler = current if isinstance(current, _Handler) else _Handler(current)
    handler.runs += 1
    _in_use.add(handler)
    signal.signal(number, handler)
    try:
        yield
    finally:
        handler.runs -= 1
        if not handler.runs:
            _in_use.discard(handler)
            # A generator may be closed in another thread, which cannot set a handler.
            in_place = signal.getsignal(number) == handler
            if in_place and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler.previous)
        if not _in_use:
            terminated.clear()
            _interrupted.clear()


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


# Python drops a signal that reaches its own handler in a child that has not finished forking. A pool that terminates
# such a worker would wait for it for ever. So SIGTERM is blocked until the child has the job's handler back.
_forking = threading.local()


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if _in_use else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    for number in _CAME:
        if isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.previous)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
