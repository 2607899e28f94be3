"""What is wrong with a job as a whole: a start that did not come, or work that never does."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from etl_ledger.rules.incidents.model import Job, Pause
from etl_ledger.rules.incidents.pauses import paused_until
from etl_ledger.rules.incidents.usual import ENOUGH_SUCCESSES, Usual
from etl_ledger.rules.schedule import next_start
from etl_ledger.rules.statuses import OUTCOMES, RunStatus

# A run that starts this little before its scheduled time, on a clock that is ahead, is that time's run.
EARLY_START = timedelta(seconds=59)
_INSTANT = timedelta(microseconds=1)

ENOUGH_STARTS = 7  # so that a weekday job has had a weekend
_SHORTEST_INFERRED = timedelta(seconds=30)

SKIPS_FROM = 3
SKIPPING_TIMES_USUAL = 3
_LONG_WEEKEND = timedelta(days=4)


class NextStart(NamedTuple):
    due_at: datetime
    late_at: datetime
    declared: bool


def last_start(usual: Usual) -> datetime | None:
    return max((attempt.started_at for attempt in usual.regular), default=None)


def expected_start(
    job: Job, usual: Usual, pauses: Sequence[Pause], acknowledged: datetime | None, grace: timedelta
) -> NextStart | None:
    """The first start that is neither made, nor in a pause, nor among those that someone has acknowledged."""
    last = last_start(usual)
    if last is None or job.retired_at:
        return None
    if job.schedule and not job.schedule_error:
        try:
            last = _last_start_but_for_reruns(job.schedule, usual, grace) or last
            after = max(filter(None, [last + EARLY_START, job.schedule_since, acknowledged]))
            due_at = next_start(job.schedule, after)
            while until := paused_until(pauses, due_at):
                due_at = next_start(job.schedule, until - _INSTANT)
        except ValueError:  # it never comes round again
            return None
        return NextStart(due_at, due_at + grace, declared=job.declares_schedule)
    if job.declares_schedule or not (gaps := _regular_gaps(usual)):
        return None
    due_at = last + max(gaps)
    while until := paused_until(pauses, due_at):
        due_at = until + max(gaps)
    return NextStart(due_at, due_at + max(grace, _middle(gaps) / 10), declared=False)


def _last_start_but_for_reruns(schedule: str, usual: Usual, grace: timedelta) -> datetime | None:
    """Where each scheduled start has had a batch of its own, running last night's again is not tonight's start."""
    starts: dict[datetime | None, list[datetime]] = {}
    for attempt in usual.regular:
        starts.setdefault(attempt.batch_time, []).append(attempt.started_at)
    latest = usual.regular[-1].batch_time
    if not latest or len(starts[latest]) == 1:
        return None
    firsts = sorted(own[0] for batch, own in starts.items() if batch)[-3:]
    if len(firsts) < 3 or any(
        next_start(schedule, next_start(schedule, a + EARLY_START)) <= b + EARLY_START for a, b in pairwise(firsts)
    ):
        return None
    first, *again = starts[latest]
    on_schedule = (start for start in reversed(again) if next_start(schedule, start - grace) <= start + EARLY_START)
    return max([next(on_schedule, first), *(own[-1] for batch, own in starts.items() if batch != latest)])


def _middle(gaps: Sequence[timedelta]) -> timedelta:
    return timedelta(seconds=median(gap.total_seconds() for gap in gaps))


def _regular_gaps(usual: Usual) -> list[timedelta]:
    """The times between its starts, if most of them are alike. The parts and retries of one batch are one start."""
    starts: dict[object, datetime] = {}
    for attempt in usual.regular:
        starts.setdefault(attempt.batch_id or attempt.key, attempt.started_at)
    gaps = [gap for a, b in pairwise(sorted(starts.values())) if (gap := b - a) >= _SHORTEST_INFERRED]
    if len(gaps) < ENOUGH_STARTS - 1:
        return []
    middle = _middle(gaps)
    alike = sum(abs(gap - middle) <= middle / 10 for gap in gaps)
    return gaps if 3 * alike >= 2 * len(gaps) else []


class Skipping(NamedTuple):
    since: datetime  # the end of its last run that had work to do
    length: timedelta


def skipping(job: Job, usual: Usual, known_since: datetime | None) -> Skipping | None:
    """Whether it has found nothing to do for far longer than usual. `known_since` is of such a finding, if any."""
    worked = [attempt.ended_at for attempt in usual.regular if attempt.status in OUTCOMES]
    if len(usual.successes) < ENOUGH_SUCCESSES or not worked:
        return None
    since = max(worked)
    skips = [a for a in usual.regular if a.status is RunStatus.SKIPPED and a.began_at > since]
    if len(skips) < SKIPS_FROM:
        return None
    longest = max(b.began_at - a.began_at for a, b in pairwise(usual.successes))
    # The last successes of a job that often looks for work may all be from one day.
    floor = _LONG_WEEKEND if job.runs_skipped > len(skips) else timedelta(0)
    length = skips[-1].began_at - since
    too_long = length > max(longest * SKIPPING_TIMES_USUAL, floor)
    return Skipping(since, length) if too_long or since == known_since else None
