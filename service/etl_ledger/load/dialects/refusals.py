"""Whether an error is a row's fault. Only what is known to be is; anything else fails the load."""

import re
import sqlite3
from collections.abc import Mapping
from typing import Any

from sqlalchemy.exc import DBAPIError, StatementError

from etl_ledger.load.outcomes import Problem

NOT_NULL, FOREIGN_KEY, UNIQUE = "23502", "23503", "23505"
BAD_VALUE, OUT_OF_RANGE, BAD_TIME, NO_SUCH_TIME = "22P02", "22003", "22007", "22008"

# A trigger may RAISE any code. These say that the session, the server or a privilege failed, whoever raises them.
_NO_ROWS_FAULT = ("08", "25", "28", "40", "53", "54", "57", "58", "XX", "2200H", "42501", "55P03")

# What Python raises over a value, as against a file or a network.
VALUE_ERRORS = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)

# SQLite has no SQLSTATE. Its refusals get PostgreSQL's, so that a code means the same on both.
_SQLITE_STATES = {
    1299: NOT_NULL,
    787: FOREIGN_KEY,
    1555: UNIQUE,  # primary key
    2067: UNIQUE,  # unique
    2579: UNIQUE,  # rowid
    275: "23514",  # check
    1811: "P0001",  # trigger
    3091: BAD_VALUE,  # a STRICT table's type
    20: BAD_VALUE,  # not a rowid
    18: "54000",  # too big
}
_COPY_PLACE = re.compile(r"^COPY .+?, line (\d+)(?:, column (.+?): )?", re.MULTILINE)


def _driver_error(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, StatementError) and error.orig else error


def _diagnostic(error: BaseException, name: str) -> str | None:
    return getattr(getattr(_driver_error(error), "diag", None), name, None)


def sql_state(error: BaseException) -> str | None:
    return _diagnostic(error, "sqlstate")


def error_message(error: BaseException) -> str:
    """Without PostgreSQL's detail, which cuts values short, and so would get them past redaction."""
    return _diagnostic(error, "message_primary") or str(_driver_error(error)).strip().partition("\n")[0]


def violated_index(error: BaseException) -> tuple[str, str] | None:
    """The schema and name of the PostgreSQL index in which a key was a duplicate."""
    schema, name = _diagnostic(error, "schema_name"), _diagnostic(error, "constraint_name")
    return (schema, name) if sql_state(error) == UNIQUE and schema and name else None


def copy_line(error: BaseException) -> int | None:
    """The index of the row at which a COPY stopped. Foreign keys are checked afterwards, and give none."""
    place = _COPY_PLACE.search(_diagnostic(error, "context") or "")
    return int(place[1]) - 1 if place else None


def refusal(error: Exception, row: Mapping[str, Any]) -> Problem | None:
    """None if no row is at fault. `row` only helps to name the column."""
    own = _driver_error(error)
    if state := sql_state(own):
        return _by_postgres(own, state, row)
    if code := getattr(own, "sqlite_errorcode", None):
        return _by_sqlite(str(own), _SQLITE_STATES[code]) if code in _SQLITE_STATES else None
    if isinstance(error, StatementError) and not isinstance(error, DBAPIError):  # a column type's own code
        return Problem(BAD_VALUE, None, error_message(own)) if isinstance(own, VALUE_ERRORS) else None
    unbindable = str(own).startswith(("cannot adapt type", "can't adapt type", "Error binding parameter"))
    if unbindable or isinstance(own, VALUE_ERRORS) or type(own).__name__ == "DataError":
        return _by_driver(own, row)
    return None


def _by_postgres(error: BaseException, state: str, row: Mapping[str, Any]) -> Problem | None:
    context, message = _diagnostic(error, "context"), error_message(error)
    at_fault = (
        (state[:2] in ("22", "23", "44") and state != "2200H")  # 2200H: the table's sequence has run out
        or state[:2] == "P0"  # a trigger's plain RAISE, its ASSERT, or its SELECT INTO STRICT
        or (_diagnostic(error, "source_function") == "exec_stmt_raise" and not state.startswith(_NO_ROWS_FAULT))
        or (state == "54000" and message.startswith(("index row", "row is too big")))
        or (state in ("42804", "42846") and not context)  # an INSERT was given a value of another type
    )
    if not at_fault:
        return None
    place = _COPY_PLACE.search(context or "")
    column = place[2] if place and place[2] in row else None
    return Problem(state, _diagnostic(error, "column_name") or column or _diagnostic(error, "constraint_name"), message)


def _by_sqlite(message: str, state: str) -> Problem:
    lead, _, names = message.partition(" constraint failed: ")
    if lead in ("NOT NULL", "UNIQUE", "FOREIGN KEY") and names:
        columns = ", ".join(name.rpartition(".")[2] for name in names.split(", "))
        return Problem(FOREIGN_KEY if lead == "FOREIGN KEY" else state, columns, message)
    return Problem(state, names or None, message)


def _by_driver(error: BaseException, row: Mapping[str, Any]) -> Problem:
    for name, value in row.items():
        if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
            return Problem("22021", name, "the text holds a NUL or is not valid Unicode")
        if isinstance(error, OverflowError) and isinstance(value, int) and not -(2**63) <= value < 2**63:
            return Problem("22003", name, "the number is out of range")
    numbered = isinstance(error, sqlite3.Error) and re.match(r"Error binding parameter (\d+):", str(error))
    by_type = (name for name, value in row.items() if f"type {type(value).__name__!r}" in str(error))
    field = dict(enumerate(row, 1)).get(int(numbered[1])) if numbered else next(by_type, None)
    return Problem(BAD_VALUE, field, error_message(error))
