"""A command and all that it starts, as one thing to start and to stop."""

import errno
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

GRACE_SECONDS = 10.0


def terminal_group() -> int | None:
    """The process group in the foreground of our terminal, if we have a terminal."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def first_line(program: str) -> bytes:
    """Of a script, as it is named on a command line; empty for anything else."""
    path = shutil.which(program) or program
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return b"" if b"\0" in (line := file.readline(4096)) else line
    return b""


class ProcessGroup:
    """The command gets a group of its own, except on a terminal.

    There it stays in ours, or it could neither read the terminal nor get Ctrl-C and Ctrl-Z, and its descendants are
    signalled one by one.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], *, pipe_stderr: bool) -> None:
        """Raises OSError."""
        self._own_group = terminal_group() is None
        self._descendants: set[int] = set()

        def start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
            stderr, group = subprocess.PIPE if pipe_stderr else None, 0 if self._own_group else None
            return subprocess.Popen(arguments, env=environment, stderr=stderr, close_fds=False, process_group=group)

        try:
            self.leader = start(command)
        except OSError as error:
            path = shutil.which(command[0])
            if error.errno != errno.ENOEXEC or not path or (os.path.getsize(path) and not first_line(path)):
                raise
            self.leader = start(["/bin/sh", path, *command[1:]])  # a script with no #! line, as cron runs it
        # A supervisor's SIGKILL to our group no longer reaches the command, and we cannot pass it on. This does.
        watch = ["/bin/sh", "-c", 'read -r _ || kill -s KILL -- "-$0"', str(self.leader.pid)]
        quiet = subprocess.DEVNULL
        self._watcher = None
        if self._own_group:
            self._watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)

    def signal_all(self, number: int) -> bool:
        """Whether any process was there to get it."""
        if self._own_group:
            return _signal(-self.leader.pid, number)
        roots = self._descendants | ({self.leader.pid} if self.leader.returncode is None else set())
        self._descendants = {pid for pid in _with_descendants(roots) if _signal(pid, number)}
        return bool(self._descendants)

    def wait_for_rest(self) -> None:
        """After the command has been stopped: what it started has a while to end too, and is then killed."""
        deadline = time.monotonic() + GRACE_SECONDS
        while self.signal_all(0):
            if time.monotonic() > deadline:
                self.signal_all(signal.SIGKILL)
                return
            with suppress(ChildProcessError):  # as a container's first process, we inherit its orphans
                os.waitpid(-self.leader.pid, os.WNOHANG)
            time.sleep(0.05)

    def release(self) -> None:
        """What the command has left running on purpose may go on."""
        if self._watcher:
            self._watcher.communicate(b"\n")


def _signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _with_descendants(roots: set[int]) -> list[int]:
    children: defaultdict[int, list[int]] = defaultdict(list)
    with suppress(OSError):
        listing = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, check=False).stdout
        for line in listing.splitlines():
            pid, parent = map(int, line.split())
            children[parent].append(pid)
    found = sorted(roots)
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child not in roots]
    return found
