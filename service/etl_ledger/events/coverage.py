"""Which of a job's nodes one command has done, where each command may do others. Any status event may carry it."""

from hashlib import sha256

import msgspec

from etl_ledger.events.json_attribute import json_attribute
from etl_ledger.events.model import JobStatus

ATTRIBUTE = "etl_ledger.coverage"


class Coverage(msgspec.Struct, omit_defaults=True):
    id: str  # of the invocation. A run may have several, and the latest event of each holds
    command: str | None = None  # None if any success stands in for it
    succeeded: bool = False
    covers_all: bool = False  # it stands in for any other command
    trial: bool = False  # it did not work on the real rows
    failed: frozenset[str] = frozenset()
    warned: frozenset[str] = frozenset()  # whose failures count towards the job's limits
    # The project's nodes that did not succeed here, or None if they are unknown. So a deleted node is never left.
    left: frozenset[str] | None = None

    def as_attributes(self) -> dict[str, str]:
        return {ATTRIBUTE: msgspec.json.encode(self, order="deterministic").decode()}


def short_name(node: str) -> str:
    """One event must hold all of a large project's."""
    return sha256(node.encode(errors="replace")).hexdigest()[:10]


def coverage_of(event: JobStatus) -> Coverage | None:
    return json_attribute(event, ATTRIBUTE, Coverage)
