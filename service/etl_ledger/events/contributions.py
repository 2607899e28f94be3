"""A run that several processes report into. Each says in an attribute what it has done itself."""

from typing import Annotated

import msgspec

from etl_ledger.events.json_attribute import json_attribute
from etl_ledger.events.model import JobStatus
from etl_ledger.events.validity import MAX_COUNT

ATTRIBUTE = "etl_ledger.contribution"

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]


class Contribution(msgspec.Struct, omit_defaults=True):
    """Only a process's newest report counts, so each has all of its counts so far."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=100, pattern=r"\A[A-Za-z0-9_.:-]+\Z")]
    rows_read: Count | None = None
    rows_written: Count | None = None
    rows_rejected: Count | None = None
    rows_filtered: Count | None = None
    rows_flagged: Count = 0
    opener: bool = False  # it started the run, and did not join it
    ended: bool = False
    incomplete: bool = False  # it left rows unchecked, so the run resolves no key
    joined: Count = 0  # how many other contributions it knows of, which may not have been heard from yet

    def as_attributes(self) -> dict[str, str]:
        return {ATTRIBUTE: msgspec.json.encode(self).decode()}


def contribution_of(event: JobStatus) -> Contribution | None:
    """On a step's end it only names the process, and the counts are the event's own."""
    return json_attribute(event, ATTRIBUTE, Contribution)
