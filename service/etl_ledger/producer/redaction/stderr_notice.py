"""How a job that redacts tells `etl-ledger run` not to report its standard error.

Python prints a traceback with every value in it. The notice goes by standard error itself, so it arrives wherever
that does: through a shell, sudo, ssh or a container.
"""

import os
from contextlib import suppress
from functools import cache

NOTICE = "etl-ledger: this job redacts, so `etl-ledger run` does not report its standard error"
# It is no setting, so its name is outside theirs. `etl-ledger run` sets it while it keeps standard error.
LISTENING = "_ETL_LEDGER_KEEPS_STDERR"


def give() -> None:
    """Write the notice, before anything can fail. `etl-ledger run` removes it from the output."""
    if os.environ.get(LISTENING):
        _write()


@cache
def _write() -> None:
    with suppress(OSError):
        os.write(2, f"{NOTICE}\n".encode())


def attach(error: BaseException) -> None:
    """For a job that got none of the environment of `etl-ledger run`, as under sudo: its traceback says it."""
    with suppress(Exception):  # an exception may be frozen
        if not os.environ.get(LISTENING) and NOTICE not in getattr(error, "__notes__", ()):
            error.add_note(NOTICE)
