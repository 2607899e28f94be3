"""An exception as a message, a SQLSTATE and a stack trace that carry no SQL parameters."""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from etl_ledger.events.sql_values import HIDDEN, without_sql_values

_WITH_VALUES = ("message_detail", "message_primary")
# By these an Airflow task says that it has nothing to do, or not yet. By name, since a job need not have Airflow.
_SIGNALS = {"AirflowSkipException", "AirflowRescheduleException", "TaskDeferred", "DownstreamTasksSkipped"}


class Failure(NamedTuple):
    message: str
    sql_state: str | None
    stack_trace: str | None
    chain: list[BaseException]  # the error and its causes


def chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[Any] = [error]
    while waiting:
        if isinstance(link := waiting.pop(0), BaseException) and id(link) not in seen:
            seen.add(id(link))
            yield link
            members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            waiting += [getattr(link, "orig", None), link.__cause__, link.__context__, *members]


def is_schedulers_signal(error: BaseException) -> bool:
    return any(kind.__name__ in _SIGNALS for kind in type(error).__mro__)


def _own_sql_state(error: BaseException) -> str | None:
    """psycopg 3 and asyncpg, psycopg 2, and pyodbc each keep it in their own place."""
    first = error.args[0] if error.args and type(error).__module__ == "pyodbc" else None
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or first
    return state if isinstance(state, str) and len(state) == 5 else None


def sql_state(error: BaseException) -> str | None:
    return next(filter(None, map(_own_sql_state, chain(error))), None)


def said(error: BaseException) -> str:
    """SQLAlchemy's wrapper adds the statement, its parameters and a link, and those are left out."""
    with suppress(Exception):  # any of the error's own methods may raise
        cause = orig if isinstance(orig := getattr(error, "orig", None), BaseException) else error
        return getattr(getattr(cause, "diag", None), "message_primary", None) or str(cause)
    return "<the exception cannot be printed>"


def describe(error: BaseException) -> Failure:
    """Passwords and redacted values are still in it: they are taken out of the finished event."""
    message = f"{type(error).__name__}: {text}" if (text := said(error)) else type(error).__name__
    try:
        links = list(chain(error))
        trace = "".join(traceback.format_exception(error))
        # The driver knows exactly which lines a value with line breaks has taken.
        texts = (getattr(getattr(link, "diag", None), part, None) for link in links for part in _WITH_VALUES)
        later = {line for text in texts if isinstance(text, str) for line in text.splitlines()[1:] if line.strip()}
        return Failure(_without(later, message), sql_state(error), _without(later, trace), links)
    except Exception:
        return Failure(message, None, None, [error])


def _without(lines: set[str], text: str) -> str:
    text = without_sql_values(text)
    if not lines:
        return text
    return "\n".join(HIDDEN if line in lines or line.lstrip(" |") in lines else line for line in text.split("\n"))
