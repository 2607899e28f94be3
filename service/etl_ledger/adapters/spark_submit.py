"""Why a Spark driver failed, from the output of spark-submit.

Spark logs much after the failure, and sends a Python driver's standard error to standard output.
"""

import os
import re
from collections.abc import Sequence

_PROGRAM = re.compile(r"spark\d?-submit")
_PYTHON = "Traceback (most recent call last):"
_JVM = 'Exception in thread "main" '
_LOGGED = re.compile(r"^(\d\d/\d\d/\d\d|\d{4}-\d\d-\d\d)[ T]\d\d:|^\{\"ts\"", re.MULTILINE)


def is_in(command: Sequence[str]) -> bool:
    """Also after `env`, `sudo` or `timeout`, and in a shell's command line."""
    return any(_PROGRAM.fullmatch(os.path.basename(word)) for argument in command for word in argument.split())


def exception(stdout: str, stderr: str) -> tuple[str, str] | None:
    """The driver's exception, and its trace. The rest of standard output is left out, since jobs print rows there."""
    starts = [found.start() for found in re.finditer(rf"^{re.escape(_PYTHON)}$", stdout, re.MULTILINE)]
    if starts:
        trace = stdout[starts[-1] :]
        return next((line for line in trace.splitlines()[1:] if not line.startswith(" ")), _PYTHON), trace
    if _JVM in stderr:
        trace = _LOGGED.split(stderr[stderr.rindex(_JVM) :], maxsplit=1)[0]
        return trace.partition("\n")[0].removeprefix(_JVM), trace
    return None
