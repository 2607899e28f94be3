"""What every locally started server needs: a port, a cache, and a way to wait."""

import errno
import fcntl
import hashlib
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "etl-ledger"
# Where Debian and .ci/run put programs that are not on PATH. TEST_PATH replaces the list.
_POSTGRES = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
OFF_PATH = os.environ.get("TEST_PATH", os.pathsep.join(map(str, [*_POSTGRES, CACHE / "bin", "/usr/sbin"])))
_PACKAGES = {"helm": "golang-go, to build it as .ci/run does"}

# Below the range from which the system gives ports to outgoing connections, and to servers that ask for any.
_PORTS = range(12_000, 32_000)
_MOST_CLAIMS = 100
_claims = deque()


class Missing(Exception):
    """This machine lacks what the server needs. The message says what to install."""


def free_port():
    """A TCP port that stays free while its server starts or restarts.

    The UDP port of the same number is held as a claim, which tests in other processes respect.
    """
    while True:
        address = ("127.0.0.1", random.SystemRandom().choice(_PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            socket.create_server(address).close()
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _claims.append(claim)
            if len(_claims) > _MOST_CLAIMS:
                _claims.popleft().close()
            return address[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, timeout=60, what=None, pause=0.05):
    """Give the first truthy result of `condition`, or fail."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
    return result


def program(name, package=None):
    path = shutil.which(name) or shutil.which(name, path=OFF_PATH)
    if not path:
        raise Missing(f"{name} is not installed (Debian: {package or _PACKAGES.get(name, name)})")
    return path


def jars(pom):
    """The folder with a pom's dependencies, fetched through Maven once."""
    folder = CACHE / f"jars-{hashlib.sha256(Path(pom).read_bytes()).hexdigest()[:12]}"
    program("java", "default-jdk-headless maven")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "jars.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Maven's own repository is not safe for two processes either
        if not folder.exists():
            _fetch_jars(pom, folder)
    return folder


def _fetch_jars(pom, folder):
    mvn = program("mvn", "maven")
    partial = tempfile.mkdtemp(dir=CACHE)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
    done = subprocess.run([mvn, "-q", "-B", "-f", pom, *goal], capture_output=True, text=True)
    if done.returncode:
        shutil.rmtree(partial)
        raise Missing(f"Maven could not fetch the jars of {pom}: {done.stdout[:400]}")
    os.rename(partial, folder)
