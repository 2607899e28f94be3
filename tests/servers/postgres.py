"""PostgreSQL's own binaries as a throw-away cluster."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from tests.servers.local import CACHE, OFF_PATH, Missing, free_port

# PostgreSQL and PgBouncer refuse to run as root.
AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


def postgres_program(name):
    initdb = shutil.which("initdb", path=OFF_PATH) or shutil.which("initdb")
    if not initdb:
        raise Missing("PostgreSQL's initdb is not installed (Debian: postgresql)")
    return Path(initdb).resolve().with_name(name)


def conda_postgres(version):
    """The folder of programs of a release that Debian lacks. micromamba fetches it from conda-forge once."""
    # Not in the cache, which may be in a home folder that the server's user cannot enter.
    folder = Path(tempfile.gettempdir(), f"etl-ledger-postgresql-{version}-{os.geteuid()}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "conda.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / "installed").exists() and folder.stat().st_uid == os.geteuid()):
            if not (micromamba := shutil.which("micromamba")):
                raise Missing(f"PostgreSQL {version} comes from conda-forge, and micromamba is not installed")
            shutil.rmtree(folder, ignore_errors=True)
            source = ["--override-channels", "-c", "conda-forge", f"postgresql={version}"]
            done = subprocess.run([micromamba, "create", "-qy", "-p", folder, *source], capture_output=True, text=True)
            if done.returncode:
                raise Missing(f"micromamba could not fetch PostgreSQL {version}: {done.stderr[-400:]}")
            (folder / "installed").touch()
    return folder / "bin"


def server_folder(name):
    folder = Path(tempfile.mkdtemp(prefix=f"etl-ledger-{name}-"))
    if AS_USER:
        shutil.chown(folder, AS_USER["user"])
    return folder


class LocalPostgres:
    def __init__(self, settings=None, programs=None):
        self.programs = programs or postgres_program("initdb").parent
        self.folder = server_folder("postgres")
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "timezone": "Asia/Kolkata",  # not UTC, so that a time that is handled carelessly shows
            **({"fsync": "off"} if settings is None else settings),
        }
        with open(self.folder / "data/postgresql.conf", "a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _run(self, name, *arguments, check=True):
        command = [self.programs / name, "-D", self.folder / "data", *arguments]
        subprocess.run(command, cwd=self.folder, check=check, capture_output=True, **AS_USER)

    def start(self):
        self._run("pg_ctl", "-w", "-l", self.folder / "postgres.log", "start")
        return self

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def close(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop", check=False)
        shutil.rmtree(self.folder)


@contextmanager
def fresh_database(server_url, copy_of=None):
    """The URL of a new database, which is dropped afterwards. It is empty, unless `copy_of` is another's URL."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}" + (f" TEMPLATE {make_url(copy_of).database}" if copy_of else ""))
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
