"""A cause is the code and field of an error. People filter bad records by it, and may ignore it for a time."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from etl_ledger.events.model import RowError

NONE = "(none)"  # in a filter: what has no code, or no dataset, and so on
# A code or field names a rule. One that is longer is a message by mistake, and is counted by its start.
MAX_CAUSE_LENGTH = 200

Causes = tuple[tuple[str | None, str | None], ...]  # code and field of each error


def short(name: str | None) -> str | None:
    return name[:MAX_CAUSE_LENGTH] if name else None


def causes_of(errors: Iterable[RowError]) -> Causes:
    return tuple(dict.fromkeys((short(error["code"]), short(error["field"])) for error in errors)) or ((None, None),)


def _quoted(name: str | None) -> str:
    return msgspec.json.encode(name).decode()


def as_text(causes: Causes) -> str:
    """For record_rows.causes. JSON has no bare tab or line break, so `text_to_find` can match nothing else."""
    return "".join(f"\n{_quoted(code)}\t{_quoted(field)}" for code, field in causes) + "\n"


def from_text(text: str) -> Causes:
    pairs = (line.split("\t") for line in text.strip("\n").split("\n"))
    return tuple((msgspec.json.decode(code), msgspec.json.decode(field)) for code, field in pairs)


def text_to_find(code: str | None, field: str | None) -> str:
    """What `as_text` contains if one of its causes passes this filter."""
    own_code, own_field = (_quoted(None if name == NONE else short(name)) for name in (code, field))
    return (f"\n{own_code}" if code else "") + "\t" + (f"{own_field}\n" if field else "")


class Ignored(NamedTuple):
    """A cause that someone has ignored. Its dataset, code and field are a filter: None stands for any."""

    job: str
    dataset: str | None
    code: str | None
    field: str | None
    until: datetime

    def covers(self, job: str, dataset: str | None, code: str | None, field: str | None) -> bool:
        pairs = ((self.dataset, dataset), (self.code, code), (self.field, field))
        return job == self.job and all(own in (None, name or NONE) for own, name in pairs)


def quiet_until(ignored: Iterable[Ignored], job: str, dataset: str | None, causes: Causes) -> datetime | None:
    """When the first of a row's causes comes back. None if it has a cause that nobody has ignored."""
    ends = []
    for cause in causes:
        if not (own := [one.until for one in ignored if one.covers(job, dataset, *cause)]):
            return None
        ends.append(max(own))
    return min(ends, default=None)
