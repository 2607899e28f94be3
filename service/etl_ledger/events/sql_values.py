"""Keep the row values that database errors quote out of a run's message and trace."""

import re

from etl_ledger.events.model import Event, JobStatus

HIDDEN = "[hidden]"

# SQLAlchemy appends the parameters; PostgreSQL repeats the row in DETAIL, CONTEXT and LINE, and a bad value
# in the message itself; asyncpg, MySQL and SQL Server quote a bad or duplicate value.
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
    r"\binvalid input for query argument \$\d+: ",
    r"\bIncorrect \w+ value: ",
    r"\bconverting the \w+ value ",
    r"\bTruncated value: ",
)
_VALUES = re.compile(f"(?P<lead>{'|'.join(_BEFORE_VALUES)}).*")


def without_sql_values(text: str) -> str:
    return _VALUES.sub(lambda match: match["lead"] + HIDDEN + ("]" if match[0][0] == "[" else ""), text)


def hide_sql_values(event: Event) -> Event:
    if isinstance(event, JobStatus):
        event.message = event.message and without_sql_values(event.message)
        event.stack_trace = event.stack_trace and without_sql_values(event.stack_trace)
    return event
