"""What a person may do to a bad record, and whether it is still as they saw it."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import blake2b
from typing import Any, Literal, get_args

from etl_ledger.rules.causes import Causes
from etl_ledger.rules.record_state import RecordState

Verdict = Literal["resolve", "ignore", "unignore", "reopen"]  # these change its state
Assignment = Literal["assign", "unassign"]
Action = Literal[Verdict, Assignment]

VERDICTS, ASSIGNMENTS, ACTIONS = get_args(Verdict), get_args(Assignment), get_args(Action)

_PART = 8  # characters of `seen`


def usual_state(action: Action) -> RecordState:
    """Of the records that it is meant for, where a filter names none."""
    return {"unignore": RecordState.IGNORED, "reopen": RecordState.RESOLVED}.get(action, RecordState.OPEN)


def changes(action: Action, assignee: str | None, record: Mapping[str, Any]) -> bool:
    """An action that would change nothing is left out, so that sending it twice does no harm."""
    ignored_itself = record["state"] == RecordState.IGNORED and not record["by_cause"]
    changing: dict[str, bool] = {
        "resolve": record["state"] != RecordState.RESOLVED,
        "ignore": not ignored_itself,
        "unignore": ignored_itself,
        "reopen": record["state"] == RecordState.RESOLVED,
    }
    return changing.get(action, bool(record["assignee"] != assignee))


def seen(state: str, reopened_at: datetime | None, causes: Causes, times_seen: int, assignee: str | None) -> str:
    """Stands for what a record shows, in three parts: what is wrong, how often it was rejected, and whose it is."""
    wrong = (state, reopened_at and reopened_at.timestamp(), sorted(map(repr, causes)))
    parts = (repr(part).encode() for part in (wrong, times_seen, assignee))
    return "".join(blake2b(part, digest_size=_PART // 2).hexdigest() for part in parts)


def is_stale(action: Action, then: str, now: str) -> bool:
    """The same error again stops only `resolve`, or nobody could ignore a key that a stream keeps rejecting."""
    part = slice(2 * _PART, None) if action in ASSIGNMENTS else slice(_PART * (2 if action == "resolve" else 1))
    return then[part] != now[part]
