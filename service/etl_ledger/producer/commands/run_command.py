"""Any command as a run. Its output, its signals and its exit code pass through."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import FrameType

from etl_ledger.events.hiding import without_secrets
from etl_ledger.producer.commands.exported import exported
from etl_ledger.producer.commands.process_group import ProcessGroup, first_line, terminal_group
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.producer.run import Run
from etl_ledger.rules.incidents.attempt import CTRL_C

TAIL_LENGTH = 16_384
# Far more is kept than reported, since the words that mark a row's values may come long before their end.
_KEPT_BYTES = 2**20
_NOTICE = stderr_notice.NOTICE.encode()
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_STOPPING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


class _Tee(threading.Thread):
    """Copies the command's standard error to ours, and keeps its end."""

    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        super().__init__(daemon=True)
        assert child.stderr
        self._child, self._pipe, self._tail = child, child.stderr, bytearray()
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
            with suppress(OSError):
                sys.stderr.buffer.write(chunk)
                sys.stderr.buffer.flush()
        # Something that the command left running still holds the pipe, and would die of SIGPIPE without a reader.
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=self._pipe, stdout=2)

    def tail(self) -> str:
        """Call it once the thread has ended."""
        text = "" if self.redacts else _COLOURS.sub("", self._tail.decode(errors="replace"))
        # A line that has lost its start may have lost the words that mark it as holding a row's values.
        text = without_secrets(text.partition("\n")[2] if self._cut else text).strip()
        end = text[-TAIL_LENGTH:]
        return end.partition("\n")[2] if len(text) > TAIL_LENGTH and "\n" in end else end


def run_command(run: Run, command: Sequence[str], success_codes: Collection[int], *, keep_stderr: bool) -> int:
    """Give the command's exit code, or the negative of the signal that killed it."""
    environment = os.environ | exported(run)
    if keep_stderr:
        environment[stderr_notice.LISTENING] = "1"
    received: list[int] = []
    group: ProcessGroup | None = None

    def pass_on(number: int, _: FrameType | None) -> None:
        received.append(number)
        # The terminal sends Ctrl-C to the command as well, and a second one often means "stop at once".
        if group and not (_signal_name(number) in ("SIGINT", "SIGQUIT") and terminal_group() == os.getpgrp()):
            _send(group, number)

    run.contribution.shared = True
    with run:
        for name in _PASSED_ON:
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, pass_on)
        try:
            started = ProcessGroup(command, environment, pipe_stderr=keep_stderr)
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell has it
            message = f"cannot run {command[0]}: {_why_not(command, error)}"
            print(f"etl-ledger: {message}", file=sys.stderr)
            run.fail(message, status_code=code)
            return code
        early, group = received.copy(), started
        for number in early:
            _send(group, number)
        if tee := _Tee(group.leader) if keep_stderr else None:
            tee.start()
        code = group.leader.wait()
        # A command that carries on after a signal, and succeeds, has not been stopped by it.
        if signal.SIGTERM in received or (code not in success_codes and _any_stopping(received)):
            group.wait_for_rest()
        group.release()
        if tee:
            tee.join()
        if code in success_codes:
            run.end_as("SUCCEEDED", status_code=code)
        else:
            _report_failure(run, command, code, {n for n in (*received, -code) if _any_stopping([n])}, tee)
    return code


def _any_stopping(numbers: Sequence[int]) -> bool:
    return any(_signal_name(number) in _STOPPING for number in numbers)


def _send(group: ProcessGroup, number: int) -> None:
    """SIGUSR1 means something to the command alone, and would kill a process that does not expect it."""
    if _any_stopping([number]):
        group.signal_all(number)
    else:
        group.leader.send_signal(number)


def _line_endings(command: Sequence[str]) -> str | None:
    """A shell takes the carriage return for a part of each line's last word, and its errors do not say so."""
    scripts = [word for word in command[1:] if not word.startswith("-")][:1]
    for script in [command[0], *(scripts if os.path.basename(command[0]) in _SHELLS else ())]:
        line = first_line(script)
        if line.endswith(b"\r\n"):
            return f"{script} has Windows line endings (CRLF); convert it, as with dos2unix"
    return None


def _why_not(command: Sequence[str], error: OSError) -> str | None:
    line = first_line(command[0])
    if isinstance(error, FileNotFoundError) and line.startswith(b"#!") and shutil.which(command[0]):
        interpreter = line[2:].decode(errors="replace").strip().partition(" ")[0]
        return _line_endings(command) or f"its interpreter {interpreter} does not exist"
    return error.strerror


def _status_code(code: int, stopped_by: set[int]) -> int:
    """A run that is ABORTED with CTRL_C does not page, so that code stands for SIGINT and for no other signal."""
    if stopped_by == {signal.SIGINT}:
        return CTRL_C
    own = code if code >= 0 else 128 - code
    return 128 + max(stopped_by - {signal.SIGINT}) if stopped_by and own == CTRL_C else own


def _report_failure(run: Run, command: Sequence[str], code: int, stopped_by: set[int], tee: _Tee | None) -> None:
    how = f"killed by {_signal_name(-code)}" if code < 0 else f"exit code {code}"
    tail = tee.tail() if tee else ""
    lines = tail.splitlines()
    telling = next((line for line in reversed(lines) if re.search(r"(?i)error\b|exception\b|fatal", line)), None)
    said = (telling or (lines[-1] if lines else "")).strip()[:1000]
    if tee and tee.redacts:
        said = "its standard error is left out, since the job redacts"
    if not stopped_by and (cause := _line_endings(command)):
        print(f"etl-ledger: {cause}", file=sys.stderr)
        said = f"{cause}: {said}" if said else cause
    run.end_as(
        "ABORTED" if stopped_by else "FAILED",
        f"{how}: {said}" if said else how,
        status_code=_status_code(code, stopped_by),
        stack_trace=tail or None,
    )


def exit_as(code: int) -> None:
    """End this process as the command ended, so that whoever started us sees no difference."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core dump must not overwrite the command's
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)
