"""What became of a person's action on bad records, in words. They quote no row."""

from etl_ledger.reports.formatting import counted
from etl_ledger.rules.record_actions import Action

PAST = {
    "resolve": "resolved",
    "ignore": "ignored",
    "unignore": "unignored",
    "reopen": "reopened",
    "assign": "assigned",
    "unassign": "unassigned",
}
_UNCHANGED = {
    "resolve": "resolved already",
    "ignore": "ignored already",
    "unignore": "not ignored, or ignored only by cause",
    "reopen": "not resolved",
    "assign": "theirs already",
    "unassign": "assigned to nobody",
}


def sentence(action: Action, decided: int, unchanged: int, stale: int) -> str:
    parts = []
    if decided:
        parts.append(f"{PAST[action].capitalize()} {counted(decided, 'record')}.")
    if unchanged:
        parts.append(f"{counted(unchanged, 'record')} {'was' if unchanged == 1 else 'were'} {_UNCHANGED[action]}.")
    if stale:
        what = "has changed since you looked, and was" if stale == 1 else "have changed since you looked, and were"
        parts.append(f"{counted(stale, 'record')} {what} not {PAST[action]}. Look again.")
    return " ".join(parts) or "No record matches any more."


def cause_ignored(until: str, records: int) -> str:
    return f"The cause is ignored until {until}. That made {counted(records, 'record')} quiet."


def cause_ended(records: int) -> str:
    return f"The cause is no longer ignored. That opened {counted(records, 'record')} again."
