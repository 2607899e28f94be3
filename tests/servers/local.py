"""What every locally started server needs: a port, a cache, and a way to wait."""

import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "etl-ledger"


class Missing(Exception):
    """This machine lacks what the server needs. The message says what to install."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, timeout=60, what=None):
    """Give the first truthy result of `condition`, or fail."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(0.05)
    return result


def program(name, package=None):
    path = shutil.which(name) or shutil.which(name, path=f"{CACHE / 'bin'}:/usr/sbin")
    if not path:
        raise Missing(f"{name} is not installed (Debian: {package or name})")
    return path


def jars(pom):
    """The folder with a pom's dependencies, fetched through Maven once."""
    folder = CACHE / f"jars-{hashlib.sha256(Path(pom).read_bytes()).hexdigest()[:12]}"
    program("java", "default-jdk-headless")
    if not folder.exists():
        mvn = program("mvn", "maven")
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(dir=CACHE)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
        done = subprocess.run([mvn, "-q", "-B", "-f", pom, *goal], capture_output=True, text=True)
        if done.returncode:
            shutil.rmtree(partial)
            raise Missing(f"Maven could not fetch the jars of {pom}: {done.stdout[:400]}")
        os.rename(partial, folder)
    return folder
