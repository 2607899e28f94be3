"""The folder in which dbt leaves its files, which other invocations write to as well."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from etl_ledger.adapters.dbt import manifest, results
from etl_ledger.adapters.dbt.manifest import Manifest
from etl_ledger.adapters.dbt.results import FRESHNESS, Results
from etl_ledger.errors import LedgerError

PARSE_CACHE = "partial_parse.msgpack"
_RUN_RESULTS, _SOURCES, _MANIFEST = "run_results.json", "sources.json", "manifest.json"
# dbt copies each variable with this prefix into its files, so ours marks the files of the invocation that we started.
_CUSTOM_PREFIX, _MARK = "DBT_ENV_CUSTOM_ENV_", "ETL_LEDGER_INVOCATION"
_IN_PROJECT_FILE = re.compile(r"""^target-path: *(?:"([^"\n]*)"|'([^'\n]*)'|([^#\n]*))""", re.MULTILINE)


def _option(arguments: Sequence[str], *names: str) -> str | None:
    """As in dbt, the last one holds."""
    found = None
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def _setting(arguments: Sequence[str], name: str) -> str | None:
    variable = name.upper().replace("-", "_")
    return _option(arguments, f"--{name}") or os.getenv(f"DBT_ENGINE_{variable}") or os.getenv(f"DBT_{variable}")


def _usual_folder(arguments: Sequence[str]) -> Path | None:
    """None where there is no project, or only dbt can work the path out."""
    given, here = _setting(arguments, "project-dir"), Path.cwd()
    for project in [here / given] if given else [here, *here.parents]:
        with suppress(OSError):
            found = _IN_PROJECT_FILE.search((project / "dbt_project.yml").read_text("utf-8-sig", errors="replace"))
            path = _setting(arguments, "target-path") or (found and "".join(found.groups("")).strip()) or "target"
            return None if "{{" in path else project / path
    return None


def manifest_beside(path: Path, invocation_id: str) -> Manifest | None:
    with suppress(OSError):
        return manifest.read((path.parent / _MANIFEST).read_bytes(), invocation_id)
    return None


@dataclass(frozen=True)
class Target:
    folder: Path | None
    arguments: Sequence[str]  # dbt's, with what makes it write to that folder
    mark: str

    @property
    def environment(self) -> dict[str, str]:
        return {_CUSTOM_PREFIX + _MARK: self.mark}

    def results(self, command: str | None) -> Results | None:
        """None unless this invocation wrote them, to the end."""
        if not self.folder:
            return None
        path = self.folder / _RUN_RESULTS
        if command == FRESHNESS:
            path = Path(_option(self.arguments, "--output", "-o") or self.folder / _SOURCES)
        with suppress(OSError, LedgerError):
            found = results.read(path.read_bytes())
            return found if found.custom_environment.get(_MARK) == self.mark else None
        return None

    def manifest(self, own: Results) -> Manifest | None:
        return manifest_beside(self.folder / _MANIFEST, own.invocation_id) if self.folder else None


@contextmanager
def claimed(arguments: Sequence[str]) -> Iterator[Target]:
    """The project's usual folder, or one inside it while another `etl-ledger dbt` has that."""
    usual, mark = _usual_folder(arguments), secrets.token_hex(16)
    with ExitStack() as held:
        if not usual or _lock(usual, held):
            yield Target(usual, arguments, mark)
            return
        own = Path(held.enter_context(tempfile.TemporaryDirectory(dir=usual, ignore_cleanup_errors=True)))
        copy_files(usual, own, [PARSE_CACHE, _RUN_RESULTS])  # `dbt retry` reads the second
        target = Target(own, [*arguments, "--target-path", str(own)], mark)
        yield target
        if _lock(usual, held):  # the last to end leaves its files for `dbt retry`, as it would without us
            copy_files(own, usual, [_SOURCES, _MANIFEST, *([_RUN_RESULTS] if target.results(None) else [])])


def copy_files(source: Path, destination: Path, names: Sequence[str]) -> None:
    for name in names:
        with suppress(OSError):
            shutil.copy2(source / name, destination)


def _lock(folder: Path, held: ExitStack) -> bool:
    """False only if another process has it. On a file system with no locks the mark still tells the files apart."""
    import fcntl

    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
