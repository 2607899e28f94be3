"""Any command as a run. Its output, its signals and its exit code pass through."""

import os
import re
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import FrameType

from etl_ledger.producer.run import Run
from etl_ledger.settings import PREFIX

TAIL_BYTES = 16_384
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_STOPPING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


class _Tee(threading.Thread):
    """Copies the command's standard error to ours, and keeps its end."""

    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        super().__init__(daemon=True)
        assert child.stderr
        self._child, self._pipe, self._tail = child, child.stderr, b""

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
            self._tail = (self._tail + chunk)[-TAIL_BYTES:]
            with suppress(OSError):
                sys.stderr.buffer.write(chunk)
                sys.stderr.buffer.flush()
        # Something that the command left running still holds the pipe, and would die of SIGPIPE without a reader.
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=self._pipe, stdout=2)

    def tail(self) -> str:
        self.join()
        text = _COLOURS.sub("", self._tail.decode(errors="replace"))
        # A line that has lost its start may have lost the words that mark it as holding a row's values.
        return (text.partition("\n")[2] if len(self._tail) == TAIL_BYTES and "\n" in text[:-1] else text).strip()


def run_command(run: Run, command: Sequence[str], success_codes: Collection[int], *, keep_stderr: bool) -> int:
    """Give the command's exit code, or the negative of the signal that killed it."""
    identity = {"JOB": run.job, "RUN_ID": run.run_id, "BATCH_ID": run.batch_id}
    environment = os.environ | {PREFIX + name: value for name, value in identity.items() if value}
    received: list[int] = []
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: FrameType | None) -> None:
        received.append(number)
        # The terminal sends Ctrl-C to the command as well, and a second one often means "stop at once".
        if children and not (_signal_name(number) in ("SIGINT", "SIGQUIT") and _in_foreground()):
            children[0].send_signal(number)

    run.shared = True
    with run:
        for name in _PASSED_ON:
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, pass_on)
        try:
            stderr = subprocess.PIPE if keep_stderr else None
            child = subprocess.Popen(command, env=environment, stderr=stderr, close_fds=False)
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell has it
            message = f"cannot run {command[0]}: {error.strerror}"
            print(f"etl-ledger: {message}", file=sys.stderr)
            run.fail(message, status_code=code)
            return code
        early = received.copy()
        children.append(child)
        for number in early:
            child.send_signal(number)
        if tee := _Tee(child) if keep_stderr else None:
            tee.start()
        code = child.wait()
        _report_end(run, code, success_codes, received, tee.tail() if tee else "")
    return code


def _report_end(run: Run, code: int, success_codes: Collection[int], received: Sequence[int], tail: str) -> None:
    if code in success_codes:
        run.end_as("SUCCEEDED", status_code=code)
        return
    stopped = any(_signal_name(number) in _STOPPING for number in (*received, -code))
    how = f"killed by {_signal_name(-code)}" if code < 0 else f"exit code {code}"
    lines = tail.splitlines()
    telling = next((line for line in reversed(lines) if re.search(r"(?i)error\b|exception\b|fatal", line)), None)
    said = telling or (lines[-1] if lines else "")
    run.end_as(
        "ABORTED" if stopped else "FAILED",
        f"{how}: {said.strip()[:1000]}" if said else how,
        status_code=code if code >= 0 else 128 - code,
        stack_trace=tail or None,
    )


def exit_as(code: int) -> None:
    """End this process as the command ended, so that whoever started us sees no difference."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core worth having is the command's
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)
