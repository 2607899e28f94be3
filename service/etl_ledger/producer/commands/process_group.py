"""A command and all that it starts, as one thing to start and to stop."""

import errno
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

GRACE_SECONDS = 10.0


def terminal_group() -> int | None:
    """The process group in the foreground of our terminal, if we have a terminal."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def first_line(program: str) -> bytes:
    """The first line of a script, found as a shell would find it. Empty if it is not a text file."""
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

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], **streams: int | None) -> None:
        """`streams` are Popen's `stdin`, `stdout` and `stderr`. Raises OSError."""
        self._own_group = terminal_group() is None
        self._descendants: set[int] = set()
        self._watcher: subprocess.Popen[bytes] | None = None
        with ExitStack() as founding:
            if self._own_group:
                # A placeholder process creates the group, so that the watcher is ready before the command starts.
                self._id = founding.enter_context(_shell("read -r _")).pid
                # We cannot forward a SIGKILL. This shell kills the command's group if we die and its input closes.
                self._watcher = _shell('read -r own; read -r _ || kill -s KILL -- "-$0" ${own:+"-$own"}', str(self._id))
            try:
                self.leader = self._start(command, environment, streams)
            except OSError:
                self.release()
                raise
        if self._watcher and self._watcher.stdin:
            os.write(self._watcher.stdin.fileno(), b"%d\n" % self.leader.pid)

    def _start(self, command: Sequence[str], env: Mapping[str, str], streams: Any) -> "subprocess.Popen[bytes]":
        def start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
            group = self._id if self._own_group else None
            return subprocess.Popen(arguments, env=env, close_fds=False, process_group=group, **streams)

        try:
            return start(command)
        except OSError as error:
            path = shutil.which(command[0])
            if error.errno != errno.ENOEXEC or not path or (os.path.getsize(path) and not first_line(path)):
                raise
            return start(["/bin/sh", path, *command[1:]])  # a script with no #! line, as cron runs it

    def signal_all(self, number: int) -> bool:
        """Whether any process was there to get it."""
        if self._own_group:
            # The command may have left for a group of its own, as `timeout` does.
            return any([_signal(-self._id, number), _signal(-self.leader.pid, number)])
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
            for group in (self._id, self.leader.pid) if self._own_group else ():
                with suppress(ChildProcessError):  # as a container's first process, we inherit its orphans
                    os.waitpid(-group, os.WNOHANG)
            time.sleep(0.05)

    def release(self) -> None:
        """Dismiss the watcher, so that what the command has left running on purpose is not killed."""
        if self._watcher:
            self._watcher.communicate(b"\n\n")


def _shell(*arguments: str) -> "subprocess.Popen[bytes]":
    """A script in a group of its own, which reads from us."""
    command, quiet = ["/bin/sh", "-c", *arguments], subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)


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
