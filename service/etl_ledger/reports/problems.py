"""A job's `problems`: its standing findings, under the seven kinds that the API has always had for them."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from etl_ledger.reports.incidents.wording import sentence
from etl_ledger.rules.incidents.kinds import Kind
from etl_ledger.store.queries.find_incidents import StoredFinding


class ProblemKind(StrEnum):
    FAILED = "failed"
    LOST = "lost"
    OVERDUE = "overdue"
    REJECTS = "rejects"
    UNBALANCED = "unbalanced"
    MISSING = "missing"
    SCHEDULE = "schedule"


FINDING_KINDS = {
    ProblemKind.FAILED: (Kind.FAILED, Kind.INTERRUPTED),
    ProblemKind.LOST: (Kind.LOST,),
    ProblemKind.OVERDUE: (Kind.OVERDUE, Kind.QUIET, Kind.TOO_LONG, Kind.SKIPPING),
    ProblemKind.REJECTS: (Kind.ALL_REJECTED, Kind.REJECT_RATIO, Kind.REJECT_COUNT, Kind.SURGING),
    ProblemKind.UNBALANCED: (Kind.UNBALANCED,),
    ProblemKind.MISSING: (Kind.REJECTS_MISSING, Kind.TOO_FEW_ROWS, Kind.FEWER_ROWS),
    ProblemKind.SCHEDULE: (Kind.SCHEDULE_INVALID,),
}
_PROBLEM_KIND = {kind: problem for problem, kinds in FINDING_KINDS.items() for kind in kinds}


class Problem(Struct, frozen=True):
    """`finding_kind` says more exactly what it is."""

    kind: ProblemKind
    text: str
    finding_kind: Kind
    incident_id: int | None
    run_id: str | None


def problems(findings: Iterable[StoredFinding]) -> list[Problem]:
    return [Problem(_PROBLEM_KIND[f.kind], sentence(f), f.kind, f.incident_id, f.run_id) for f in findings]
