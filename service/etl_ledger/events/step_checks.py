"""A step that tests rows which are already loaded, as a dbt test does. Its end says in an attribute what it found."""

from datetime import datetime
from typing import Annotated

import msgspec

from etl_ledger.events.contributions import Count
from etl_ledger.events.json_attribute import json_attribute
from etl_ledger.events.model import JobStatus
from etl_ledger.events.validity import MAX_NAME_BYTES

ATTRIBUTE = "etl_ledger.check"
# An attribute of a flagged row that is one of such a step's failures.
FAILED_CHECK = "etl_ledger.failed_check"


class StepCheck(msgspec.Struct, omit_defaults=True):
    failures: Count = 0  # they count towards the job's limits, though no row was withheld
    rows: Count | None = None  # of what it tested, for the ratio
    flagged: Count = 0  # how many of the failures were sent as flagged rows
    groups: Count = 0  # where each row that it gives stands for several failures, how many it gave
    # All of this dataset's bad rows were sent, so its other keys are fine as of `since`, however the run ends.
    dataset: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_BYTES)] | None = None
    since: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    def as_attributes(self) -> dict[str, str]:
        return {ATTRIBUTE: msgspec.json.encode(self).decode()}


def without_excused_groups(checks: list[StepCheck], excused: int) -> list[StepCheck]:
    """An ignored key is taken off as one failure, so the rest of its group is taken off here.

    Only the number of ignored keys is known, so each is taken to have a group of the usual size.
    """
    share = min(excused / max(sum(check.flagged for check in checks), 1), 1)

    def rest(check: StepCheck) -> int:
        return round((check.failures - check.groups) * share * check.flagged / check.groups) if check.groups else 0

    return [msgspec.structs.replace(check, failures=check.failures - rest(check)) for check in checks]


def check_of(event: JobStatus) -> StepCheck | None:
    return json_attribute(event, ATTRIBUTE, StepCheck) if event.step else None
