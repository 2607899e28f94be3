"""A finding in one plain sentence."""

import re

from msgspec.structs import asdict

from etl_ledger.reports.formatting import ago, counted, duration, percent
from etl_ledger.rules.incidents.kinds import NOT_LOADED, Kind
from etl_ledger.rules.incidents.of_attempt import SURGE_MINUTES
from etl_ledger.rules.statuses import RunStatus
from etl_ledger.store.queries.find_attempts import RunAttempt
from etl_ledger.store.queries.find_incidents import StoredFinding
from etl_ledger.store.queries.results import Run


class DescribedFinding(StoredFinding, frozen=True):
    """A finding, with `text` to say what went wrong."""

    text: str

    @property
    def state(self) -> str:
        if self.mended_at:
            return "mended"
        return "not loaded" if self.kind in NOT_LOADED else "open" if self.stands else "closed"


def described(finding: StoredFinding) -> DescribedFinding:
    return DescribedFinding(**asdict(finding), text=sentence(finding))


def work_text(one: StoredFinding | RunAttempt | Run) -> str:
    """Such as "batch 2026-12-31, part eu". Empty for a load that names neither."""
    names = [one.batch_id and f"batch {one.batch_id}", one.part and f"part {one.part}"]
    return ", ".join(filter(None, [*names, None if one.run_kind == "LOAD" else one.run_kind.lower()]))


def sentence(finding: StoredFinding) -> str:
    text = _about_it(finding)
    return re.sub("^It ", "A repair ", text) if finding.run_id and finding.run_kind == "REPAIR" else text


def _about_it(finding: StoredFinding) -> str:
    figure, bound = finding.figure or 0, finding.bound or 0
    rows, limit = counted(round(abs(figure)), "row"), f"{round(bound):,}"
    match finding.kind:
        case Kind.FAILED:
            return "It was aborted." if finding.status is RunStatus.ABORTED else "It failed."
        case Kind.LOST if finding.status is RunStatus.RUNNING:
            return "It went silent, and is now reporting again."
        case Kind.LOST:
            return "It went silent." if finding.status is RunStatus.SUCCEEDED else "It went silent and never ended."
        case Kind.INTERRUPTED:
            return "Someone stopped it by hand."
        case Kind.ALL_REJECTED:
            return f"It said that it succeeded, but rejected all of its {rows}."
        case Kind.TOO_FEW_ROWS:
            read = "gave no count of rows" if finding.figure is None else f"had only {rows}"
            return f"It said that it succeeded, but {read}; its minimum is {limit}."
        case Kind.TOO_LONG if finding.figure is None:
            return f"It was still running after {duration(bound)}, which is its limit."
        case Kind.TOO_LONG:
            return f"It took {duration(figure)}; its limit is {duration(bound)}."
        case Kind.OVERDUE:
            return f"It was due to start {ago(finding.since)}."
        case Kind.QUIET:
            return f"It declares no schedule, but a start was expected {ago(finding.since)}."
        case Kind.REJECT_RATIO if not finding.rows_read:
            return f"{percent(figure)} of a table's rows failed a test; the job's limit is {percent(bound)}."
        case Kind.REJECT_RATIO:
            count = round(figure * (finding.rows_read or 0))
            return f"It rejected {percent(figure)} of its rows ({count:,}); its limit is {percent(bound)}."
        case Kind.REJECT_COUNT:
            return f"It rejected {rows}; its limit is {limit}."
        case Kind.SURGING:
            return f"It rejected {rows} in {duration(SURGE_MINUTES.total_seconds())}; over {limit} is too many."
        case Kind.UNBALANCED:
            return f"Its counts are out by {rows}."
        case Kind.REJECTS_MISSING:
            return f"It declared {counted(round(figure), 'reject')} that did not arrive."
        case Kind.FEWER_ROWS:
            return f"It had only {rows}; it usually has {limit}."
        case Kind.SKIPPING:
            length = counted(int(figure // 86_400), "day") if figure >= 2 * 86_400 else duration(figure)
            return f"It has found nothing to do for {length}, which is far longer than usual."
        case Kind.SCHEDULE_INVALID:
            return f"It is not watched for lateness: {finding.schedule_error or 'its schedule could not be read.'}"
