"""Each tool in a virtual environment of its own, with etl-ledger installed beside it as a user would."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.servers.local import CACHE
from tests.support import ROOT

UV = str(Path(sys.executable).with_name("uv"))


def tool_environment(name, *requirements):
    """Its folder of programs. It is made once, and again when the requirements or our own change."""
    wanted = repr((requirements, str(ROOT))).encode() + (ROOT / "pyproject.toml").read_bytes()
    folder = CACHE / "tools" / f"{name}-{hashlib.sha256(wanted).hexdigest()[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            subprocess.run([UV, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([UV, "pip", "install", "--quiet", "--python", folder, *requirements, "-e", ROOT], check=True)
            (folder / "installed").touch()
    return folder / "bin"


def activated(programs, **variables):
    """This test's environment variables, with that folder first on PATH and no tool's telemetry on."""
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "DO_NOT_TRACK": "1"} | {name: str(value) for name, value in variables.items()}
