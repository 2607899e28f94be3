"""What dbt prints, and writes to dbt.log, in text or as JSON. Its result files leave out some failures."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import time
from typing import NamedTuple

from etl_ledger.adapters.dbt.results import FRESHNESS, WORKING_COMMANDS

# The time, and in the log's format the level and the thread.
_PREFIX = re.compile(r"(?:\x1b\[0m)?\d\d:\d\d:\d\d(?:\.\d+ \[[a-z ]+\](?: \[[^\]]*\]:)? |  ?)")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FATAL = "Encountered an error"
_OF_A_NODE = re.compile(r"\s*(?:\w+ ){1,2}Error in ")

_BEGAN = re.compile(r"running dbt with arguments \{")
_COMMAND_LINE = re.compile(r"""'invocation_command': ["']dbt (.*?)["'](?:, '|\}$)""")
_TARGET_PATH = re.compile(r"'target_path': '([^']*)'")
_WROTE = re.compile(r"Wrote artifact (?:RunExecutionResult|RunResultsArtifact|FreshnessResult) to (.*)")
_ENDED = re.compile(r"Command `[^`]*` (succeeded|failed) at ")
# The line that begins an invocation's part of a text log, and any line of a JSON one. Both have the time in UTC.
_HEADING = re.compile(r"=+ (?:\S+ )?(?P<time>\d\d:\d\d:\d\d\.\d+)\S* \| (?P<id>[\w-]+) =+")
_JSON_LINE = re.compile(r'\{".*"invocation_id": "(?P<id>[\w-]+)".*"ts": "[\d-]+T(?P<time>\d\d:\d\d:\d\d(?:\.\d+)?)')
_INTERRUPTED = "Exited because of keyboard interrupt"

# Those of dbt's options that may come before its command and take a value, which could be `test`.
_TAKE_A_VALUE = ("--target", "-t", "--profile", "--state", "--defer-state", "--log-path", "--record-timing-info", "-r")
_OTHER_COMMANDS = ("clean", "compile", "debug", "deps", "docs", "init", "list", "ls", "parse", "show")


def command_in(arguments: Iterable[str]) -> str | None:
    """The command among dbt's arguments, if it is one that we know."""
    previous = ""
    for word in arguments:
        if previous not in _TAKE_A_VALUE:
            if word in ("source", "snapshot-freshness"):
                return FRESHNESS
            if word in WORKING_COMMANDS or word in _OTHER_COMMANDS:
                return word
        previous = word
    return None


def names_a_trial(arguments: Iterable[str]) -> bool:
    return any(word.partition("=")[0] in ("--empty", "--sample") for word in arguments)


def messages(lines: Iterable[str]) -> Iterator[str]:
    """Each message with all of its lines, and without its time."""
    message: list[str] = []
    for line in lines:
        line, first = line.rstrip("\r\n"), None
        if prefix := _PREFIX.match(line):
            first = line[prefix.end() :]
        elif line.startswith('{"'):
            with suppress(ValueError, LookupError, RecursionError):
                first = str(json.loads(line)["info"]["msg"])
        if first is not None and message:
            yield _COLOURS.sub("", "\n".join(message))
            message = []
        message.append(line if first is None else first)
    if message:
        yield _COLOURS.sub("", "\n".join(message))


def error_in(said: Iterable[str]) -> str | None:
    """The error that stopped dbt, or else the first of a node."""
    of_a_node = None
    for message in said:
        if message.startswith(_FATAL) and (error := message.removeprefix(f"{_FATAL}:").strip()):
            return error
        if not of_a_node and _OF_A_NODE.match(message):
            of_a_node = message.strip()
    return of_a_node


class Later(NamedTuple):
    """An invocation that should have written a result file again."""

    command: str
    trial: bool
    id: str | None
    began: time | None
    failed: bool = False
    interrupted: bool = False
    error: str | None = None


class Aftermath(NamedTuple):
    """What the log says of the invocation that last wrote a result file, and of later ones."""

    failed: bool = False
    interrupted: bool = False
    error: str | None = None
    later: Later | None = None  # the last


def aftermath(log: Iterable[str], is_the_file: Callable[[str], bool], *, freshness: bool) -> Aftermath | None:
    """None if the log does not say that the file was written, as that of dbt before 1.9 never does."""
    found: Aftermath | None = None
    ended, error = False, None
    target_path = own_target_path = None
    later: Later | None = None  # while its part of the log is being read
    heading: tuple[str | None, time | None] = None, None

    def lines() -> Iterator[str]:
        nonlocal heading
        for line in log:
            if begins := _HEADING.match(line) or ("MainReportVersion" in line and _JSON_LINE.match(line)):
                with suppress(ValueError):
                    heading = begins["id"], time.fromisoformat(begins["time"])
            yield line

    for message in messages(lines()):
        if _BEGAN.match(message):
            target_path = (given := _TARGET_PATH.search(message)) and given[1]
            words = (line := _COMMAND_LINE.search(message)) and line[1].split()
            command, error = command_in(words or ()), None
            writes = command in WORKING_COMMANDS and (command == FRESHNESS) == freshness
            later = None
            if found and command and writes and target_path == own_target_path:
                later = Later(command, names_a_trial(words or ()), *heading)
                found, ended = found._replace(later=later), True
            heading = None, None
        elif (wrote := _WROTE.match(message)) and is_the_file(wrote[1]):
            found, ended, own_target_path = Aftermath(error=error), False, target_path
            later = None
        elif found and later:
            error = error or error_in([message])
            failed = later.failed or bool((end := _ENDED.match(message)) and end[1] == "failed")
            interrupted = later.interrupted or message.startswith(_INTERRUPTED)
            later = later._replace(failed=failed, interrupted=interrupted, error=error)
            found = found._replace(later=later)
        elif not (found and not ended):
            error = error or error_in([message])
        elif end := _ENDED.match(message):
            found, ended = found._replace(failed=end[1] == "failed"), True
        elif message.startswith(_INTERRUPTED):
            found = found._replace(interrupted=True)
        else:
            found = found._replace(error=found.error or error_in([message]))
    return found
