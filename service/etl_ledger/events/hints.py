"""Attributes of a status by which a scheduler says more than the fields can. docs/events.md describes them."""

from collections.abc import Mapping

import msgspec

SCHEDULERS_END = "etl_ledger.schedulers_end"
OVERRULES = "etl_ledger.overrules"
RETRY_EXPECTED = "etl_ledger.retry_expected"
SCHEDULE_INFERRED = "etl_ledger.schedule_inferred"
CHILDREN = "etl_ledger.children"
# On a repair's end: the position of the last row that it was through with. Without it, all that it took.
REPAIRED_THROUGH = "etl_ledger.repaired_through"

YES = "true"

# Not an attribute, but the start of a step's name. Spark sends no end for some actions, so that says nothing of a run.
SPARK_ACTION = "spark: "


def children_text(statuses: Mapping[str, str]) -> str:
    """The names are values, since the value of a name such as `reset_password` would be hidden."""
    jobs: dict[str, list[str]] = {}
    for job, status in statuses.items():
        jobs.setdefault(status, []).append(job)
    return msgspec.json.encode(jobs).decode()


def children_of(attributes: Mapping[str, str]) -> dict[str, str]:
    """The status of each child job, as its parent's end has it. Nothing if that cannot be read."""
    try:
        jobs = msgspec.json.decode(attributes.get(CHILDREN, "{}"), type=dict[str, list[str]])
    except msgspec.MsgspecError:
        return {}
    return {job: status for status, names in jobs.items() for job in names}
