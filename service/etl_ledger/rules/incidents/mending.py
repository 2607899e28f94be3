"""Which later run puts a finding right."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

from etl_ledger.events.coverage import Coverage
from etl_ledger.rules.incidents.attempt import Attempt, AttemptKey
from etl_ledger.rules.incidents.kinds import NOT_LOADED, Kind
from etl_ledger.rules.incidents.model import Finding, Job
from etl_ledger.rules.incidents.usual import Usual
from etl_ledger.rules.statuses import RunStatus

STREAM_RECOVERS_AFTER = timedelta(days=1)
LONGEST_DELIVERY = timedelta(minutes=10)  # an event that is older on arrival has been in a spool


def began_after(attempt: Attempt, finding: Finding) -> bool:
    if attempt.run_id == finding.run_id:
        return attempt.since > finding.since
    if not (finding.ended_at and finding.end_arrived_at):
        return False
    if attempt.clock_wrong or finding.clock_wrong:  # their times cannot be compared: go by the order of arrival
        arrived_later = attempt.first_arrived_at > finding.end_arrived_at
        return arrived_later and attempt.started_at > finding.ended_at - LONGEST_DELIVERY
    return attempt.began_at >= finding.ended_at


def line_of_work(job: Job, one: Attempt | Finding) -> tuple[str | None, ...]:
    """Runs that may stand in for each other."""
    return (None if makes_up_for_earlier(job, one) else one.batch_id, one.part, one.run_kind)


def makes_up_for_earlier(job: Job, one: Attempt | Finding) -> bool:
    """Whatever their batch. A failed repair's rows go to the next."""
    return bool(job.cumulative) or one.run_kind == "REPAIR"


def _is_backfill(attempt: Attempt, finding: Finding) -> bool:
    return bool(attempt.batch_time and finding.batch_time and attempt.batch_time < finding.batch_time)


def is_retry(attempt: Attempt, finding: Finding) -> bool:
    """Of two in one line of work: whether the attempt does the finding's work again."""
    return began_after(attempt, finding) and not _is_backfill(attempt, finding)


def mend(job: Job, usual: Usual, findings: Iterable[Finding], not_loaded: Collection[AttemptKey]) -> None:
    """Mark the findings that a success has put right. `not_loaded` are attempts that only say that they succeeded."""
    successes = [attempt for attempt in job.attempts if attempt.status is RunStatus.SUCCEEDED]
    # A stream never succeeds. It has recovered when it has run for a long time again.
    is_stream = all(attempt.run_kind == "REPAIR" for attempt in successes)
    streams = [a for a in job.attempts if is_stream and not a.batch_id and a.duration >= STREAM_RECOVERS_AFTER]
    loaded = (attempt for attempt in successes if attempt.key not in not_loaded)
    by_line = defaultdict(list)
    for attempt in (*loaded, *streams, *_repairs_with_nothing_left(job)):
        by_line[line_of_work(job, attempt)].append(attempt)
    for finding in findings:
        if finding.mended_at or not finding.run_id:
            continue
        if finding.kind in NOT_LOADED:
            menders = (attempt for attempt in by_line.get(line_of_work(job, finding), ()) if is_retry(attempt, finding))
        else:
            menders = (attempt for attempt in successes if _has_newer_figures(attempt, finding, usual))
        if mender := next((attempt for attempt in menders if _completes(job, attempt, finding)), None):
            mended_at = mender.began_at + STREAM_RECOVERS_AFTER if mender in streams else mender.ended_at
            finding.mended_at, finding.mended_by = max(mended_at, finding.at), mender.run_id


def _repairs_with_nothing_left(job: Job) -> Iterator[Attempt]:
    """Those that found no rows waiting, while no other held any. An earlier repair has then left nothing to do."""
    repairs = [attempt for attempt in job.attempts if attempt.run_kind == "REPAIR"]
    holders = [attempt for attempt in repairs if attempt.status is not RunStatus.SKIPPED]

    def holds_rows(other: Attempt, skipped: Attempt) -> bool:
        goes_on = other.status is RunStatus.RUNNING or (other.lost_at or other.ended_at) > skipped.began_at
        return other.part == skipped.part and other.began_at < skipped.ended_at and goes_on

    for attempt in repairs:
        if attempt.status is RunStatus.SKIPPED and not any(holds_rows(other, attempt) for other in holders):
            yield attempt


def _completes(job: Job, success: Attempt, finding: Finding) -> bool:
    """Where runs say what they have covered: whether, by this success, all that went wrong has been done again."""
    own = job.coverages.get(finding.attempt, ())
    if finding.kind in (Kind.REJECT_RATIO, Kind.REJECT_COUNT):
        owed = [(one, one.warned) for one in own if one.warned]
    else:
        owed = [(one, one.failed) for one in own if not one.succeeded and finding.kind in NOT_LOADED]
    if not owed or success.key not in job.coverages:
        return True
    # A retry that failed at one node may have done the others.
    line = line_of_work(job, success)
    between = (a for a in job.attempts if a.began_at <= success.began_at and line_of_work(job, a) == line)
    since = [one for attempt in between if is_retry(attempt, finding) for one in job.coverages.get(attempt.key, ())]
    return all(_is_done_again(first, nodes, since) for first, nodes in owed)


def _is_done_again(first: Coverage, nodes: frozenset[str], since: Iterable[Coverage]) -> bool:
    """Node by node where both name their nodes, and otherwise by the command."""
    for later in since:
        if later.trial and not first.trial:
            continue
        if nodes and later.left is not None:
            if not (nodes := nodes & later.left):
                return True
        elif later.succeeded and (later.covers_all or first.command in (None, later.command)):
            return True
    return False


def _has_newer_figures(attempt: Attempt, finding: Finding, usual: Usual) -> bool:
    """A run that loaded its rows is not run again, so the next run replaces its figures, good or bad."""
    same_share = attempt.part == finding.part or attempt.batch_id != finding.batch_id
    return same_share and attempt.run_kind in (finding.run_kind, usual.run_kind) and is_retry(attempt, finding)
