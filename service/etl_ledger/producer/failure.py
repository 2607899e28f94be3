"""An exception as a message, a SQLSTATE and a stack trace that carry no SQL parameters."""

import re
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from etl_ledger.events.fit import middle_cut
from etl_ledger.events.sql_values import HIDDEN, without_sql_values
from etl_ledger.producer.redaction import Redactor, scrub

MAX_MESSAGE = 4000
MAX_TRACE = 50_000


class Failure(NamedTuple):
    message: str
    sql_state: str | None
    stack_trace: str


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[Any] = [error]
    while waiting:
        if isinstance(link := waiting.pop(0), BaseException) and id(link) not in seen:
            seen.add(id(link))
            yield link
            members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            waiting += [getattr(link, "orig", None), link.__cause__, link.__context__, *members]


def _own_sql_state(error: BaseException) -> str | None:
    """psycopg 3 and asyncpg, psycopg 2, and pyodbc each keep it in their own place."""
    first = error.args[0] if error.args and type(error).__module__ == "pyodbc" else None
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or first
    return state if isinstance(state, str) and len(state) == 5 else None


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<the exception cannot be printed>"


def describe(error: BaseException, redactor: Redactor | None = None) -> Failure:
    chain = list(_chain(error))
    # SQLAlchemy's wrapper adds the statement and a link; the trace keeps those, and the message stays short.
    cause = orig if isinstance(orig := getattr(error, "orig", None), BaseException) else error
    primary = getattr(getattr(cause, "diag", None), "message_primary", None)
    said = primary or _text(cause)
    message = f"{type(error).__name__}: {said}" if said else type(error).__name__
    trace = "".join(traceback.format_exception(error))

    # A value may hold line breaks, and then the rest of it is on lines that nothing marks.
    marked = (
        getattr(getattr(link, "diag", None), part, None)
        for link in chain
        for part in ("message_detail", "message_primary")
    )
    later_lines = [line for text in marked if isinstance(text, str) for line in text.splitlines()[1:] if line.strip()]
    secrets = redactor.secrets_near(chain) if redactor else set()

    def clean(text: str, most: int) -> str:
        for line in later_lines:
            text = re.sub(rf"(?m)^([ |]*){re.escape(line)}$", rf"\1{HIDDEN}", text)
        return middle_cut(scrub(without_sql_values(text), secrets), most)

    state = next(filter(None, map(_own_sql_state, chain)), None)
    return Failure(clean(message, MAX_MESSAGE), state, clean(trace, MAX_TRACE))
