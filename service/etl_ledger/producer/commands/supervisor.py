"""Run a command so that its output and signals pass through, and say how it ended."""

import os
import re
import select
import signal
import subprocess
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import IO, NamedTuple

from etl_ledger.events.hiding import without_secrets
from etl_ledger.events.model import Status
from etl_ledger.producer.commands.process_group import ProcessGroup, terminal_group
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.rules.incidents.attempt import CTRL_C

TAIL_LENGTH = 16_384
# Far more is kept than reported, since the words that mark a row's values may come long before their end.
_KEPT_BYTES = 2**20
_NOTICE = stderr_notice.NOTICE.encode()
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_STOPPING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _any_stopping(numbers: Sequence[int]) -> bool:
    return any(_signal_name(number) in _STOPPING for number in numbers)


def _send(group: ProcessGroup, number: int) -> None:
    """SIGUSR1 means something to the command alone, and would kill a process that does not expect it."""
    if _any_stopping([number]):
        group.signal_all(number)
    else:
        group.leader.send_signal(number)


class _Tee(threading.Thread):
    """Copies the command's standard output or error to ours, and keeps its end."""

    def __init__(self, child: "subprocess.Popen[bytes]", pipe: IO[bytes], ours: int) -> None:
        super().__init__(daemon=True)
        self._child, self._pipe, self._ours, self._tail = child, pipe, ours, bytearray()
        self._cut = self.redacts = False

    def run(self) -> None:
        after_exit = 0
        while after_exit < 32:  # reads that empty even a full pipe
            ended = self._child.returncode is not None
            after_exit += ended
            if not select.select([self._pipe], [], [], 0 if ended else 0.1)[0]:
                if ended:
                    break
                continue
            if not (chunk := os.read(self._pipe.fileno(), 65_536)):
                return
            if _NOTICE in self._tail[-len(_NOTICE) :] + chunk:
                self.redacts = True
                stderr_notice.give()  # we may be inside another `etl-ledger run`
                chunk = chunk.replace(_NOTICE + b"\n", b"")
            self._tail += chunk
            self._cut |= len(self._tail) > _KEPT_BYTES
            del self._tail[:-_KEPT_BYTES]
            # Not sys.stdout, which would keep what a closed pipe refuses, and change our exit code with it.
            with suppress(OSError), open(self._ours, "wb", closefd=False) as ours:
                ours.write(chunk)
        # Something that the command left running still holds the pipe, and would die of SIGPIPE without a reader.
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=self._pipe, stdout=self._ours)

    def text(self) -> str:
        """Call it once the thread has ended."""
        text = "" if self.redacts else _COLOURS.sub("", self._tail.decode(errors="replace"))
        # A line that has lost its start may have lost the words that mark it as holding a row's values.
        return text.partition("\n")[2] if self._cut else text


def tail(output: str) -> str:
    """As much of a command's output as is reported, without secrets."""
    text = without_secrets(output).strip()
    end = text[-TAIL_LENGTH:]
    return end.partition("\n")[2] if len(text) > TAIL_LENGTH and "\n" in end else end


class Ended(NamedTuple):
    code: int  # the exit code, or the negative of the signal that killed the command
    stopped_by: frozenset[int] = frozenset()
    stdout: str = ""  # the end of each, where it was kept. They may hold secrets.
    stderr: str = ""
    redacts: bool = False  # the command has asked that its standard error is not reported

    @property
    def how(self) -> str:
        return f"killed by {_signal_name(-self.code)}" if self.code < 0 else f"exit code {self.code}"

    @property
    def failure(self) -> Status:
        """The run's status, unless the code means success."""
        return "ABORTED" if self.stopped_by else "FAILED"

    @property
    def status_code(self) -> int:
        """A run that is ABORTED with CTRL_C does not page, so that code stands for SIGINT and for no other signal."""
        if self.stopped_by == {signal.SIGINT}:
            return CTRL_C
        own = self.code if self.code >= 0 else 128 - self.code
        return 128 + max(self.stopped_by - {signal.SIGINT}) if self.stopped_by and own == CTRL_C else own


class Supervisor:
    """From when it is made, this process's signals go to the command that it is running, and stop nothing else."""

    def __init__(self) -> None:
        self._received: list[int] = []
        self._group: ProcessGroup | None = None
        for name in _PASSED_ON:
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, self._pass_on)

    def _pass_on(self, number: int, _: FrameType | None) -> None:
        self._received.append(number)
        # The terminal sends Ctrl-C to the command as well, and a second one often means "stop at once".
        if self._group and not (_signal_name(number) in ("SIGINT", "SIGQUIT") and terminal_group() == os.getpgrp()):
            _send(self._group, number)

    @property
    def told_to_stop(self) -> bool:
        return _any_stopping(self._received)

    def start(self, command: Sequence[str], environment: Mapping[str, str], **streams: int | None) -> ProcessGroup:
        """Raises OSError. Call `wait` next."""
        group = ProcessGroup(command, environment, **streams)
        early, self._group = self._received.copy(), group
        for number in early:
            _send(group, number)
        return group

    def wait(self, group: ProcessGroup, success_codes: Collection[int] = (0,)) -> Ended:
        code = group.leader.wait()
        # A command that carries on after a signal, and succeeds, has not been stopped by it.
        if signal.SIGTERM in self._received or (code not in success_codes and self.told_to_stop):
            group.wait_for_rest()
        group.release()
        self._group = None
        self._received = [number for number in self._received if _any_stopping([number])]
        return Ended(code, frozenset(number for number in (*self._received, -code) if _any_stopping([number])))

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        success_codes: Collection[int] = (0,),
        *,
        keep: Collection[str],
    ) -> Ended:
        """`keep` names the streams, stdout and stderr, whose ends are wanted. Raises OSError."""
        if "stderr" in keep:
            environment = {**environment, stderr_notice.LISTENING: "1"}
        group = self.start(command, environment, **dict.fromkeys(keep, subprocess.PIPE))
        tees = {name: _Tee(group.leader, getattr(group.leader, name), _DESCRIPTORS[name]) for name in keep}
        for tee in tees.values():
            tee.start()
        ended = self.wait(group, success_codes)
        for tee in tees.values():
            tee.join()
        stdout, stderr = (tees[name].text() if name in tees else "" for name in ("stdout", "stderr"))
        return ended._replace(stdout=stdout, stderr=stderr, redacts=any(tee.redacts for tee in tees.values()))
