"""What the real tools sent or wrote. `RECORD=1 make tools` writes these files, and `make test` replays them."""

import getpass
import gzip
import os
import re
import socket
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent
# A path on this machine, up to the part that would be the same on any other.
MACHINE_PATH = re.compile(
    rf"(?<![\w.])(?:{re.escape(tempfile.gettempdir())}|/tmp|/root|/home|/Users|{re.escape(str(FOLDER.parents[1]))})"
    r"/[^\s\"'\\:,;)]*"
)


def _anywhere(found):
    path = found.group()
    return "/opt/" + (path.partition("/site-packages/")[2] or "project/" + path.rpartition("/")[2])


def record(name, text):
    """Keep it under that name, without this machine's paths and names, if RECORD is set. A .gz is compressed."""
    if os.environ.get("RECORD"):
        text = MACHINE_PATH.sub(_anywhere, text)
        for own, general in ((socket.gethostname(), "host"), (getpass.getuser(), "etl")):
            text = re.sub(rf'(?<=: ")({re.escape(own)})(?=")|(?<=":")({re.escape(own)})(?=")', general, text)
        path = FOLDER / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode(), mtime=0) if path.suffix == ".gz" else text.encode())


def recorded(name):
    content = (FOLDER / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()
