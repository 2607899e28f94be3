"""An exception as a message, a SQLSTATE and a stack trace that carry no SQL parameters."""

import re
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from etl_ledger.events.fit import middle_cut
from etl_ledger.producer.redaction import Redactor, scrub

MAX_MESSAGE = 4000
MAX_TRACE = 50_000
HIDDEN = "[hidden]"

# SQLAlchemy appends the parameters; PostgreSQL repeats the row in DETAIL, CONTEXT and LINE, and a bad value
# in the message itself; MySQL and SQL Server quote a duplicate key.
_BEFORE_VALUES = (
    r"\[parameters: ",
    r"\bDETAIL: +",
    r"\bCONTEXT: +(?=COPY|unnamed|JSON)",
    r"\bLINE \d+: ",
    r"\binvalid input (?:syntax|value) for [^:\n]{0,200}: ",
    r"\bvalue out of range: (?=\")",
    r"\bvalue (?=\"[^\n]{0,2000}\" is out of range)",
    r"\bDuplicate entry ",
    r"\bduplicate key value is ",
)
_VALUES = re.compile(f"(?P<lead>{'|'.join(_BEFORE_VALUES)}).*")


class Failure(NamedTuple):
    message: str
    sql_state: str | None
    stack_trace: str


def without_sql_values(text: str) -> str:
    return _VALUES.sub(lambda match: match["lead"] + HIDDEN + ("]" if match[0][0] == "[" else ""), text)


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
