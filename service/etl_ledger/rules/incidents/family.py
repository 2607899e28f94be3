"""Runs that start other runs, and jobs that usually do."""

from collections.abc import Mapping

from etl_ledger.events.model import RunKey
from etl_ledger.rules.incidents.attempt import Attempt
from etl_ledger.rules.incidents.model import Ancestor
from etl_ledger.rules.incidents.usual import Usual


def ancestors_of(attempt: Attempt, known: Mapping[RunKey, Ancestor]) -> list[RunKey]:
    """Its parent first, and the root last. The root may be a run that has never reported."""
    found = {(attempt.job, attempt.run_id): None}
    parent = attempt.parent
    while parent and parent not in found:  # a run may name itself or its own child as its parent
        found[parent] = None
        parent = known[parent].parent if parent in known else None
    return list(found)[1:]


def usual_parents(job: str, usuals: Mapping[str, Usual]) -> list[str]:
    """The job that usually starts it, the one that starts that, and so on."""
    found = {job: None}
    parent = usuals[job].parent
    while parent and parent in usuals and parent not in found:
        found[parent] = None
        parent = usuals[parent].parent
    return list(found)[1:]
