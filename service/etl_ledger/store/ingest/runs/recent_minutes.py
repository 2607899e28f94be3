"""What a run's shown attempt has rejected and read of late, minute by minute, and when it last showed life."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from etl_ledger.rules import clocks
from etl_ledger.rules.incidents.attempt import Attempt, Minute
from etl_ledger.rules.incidents.of_attempt import SURGE_MINUTES
from etl_ledger.rules.run_state import within
from etl_ledger.rules.statuses import REPORTED_FAILURES
from etl_ledger.store.ingest.runs.control import RunChange

_MINUTE = timedelta(minutes=1)


def _minute_of(moment: datetime) -> datetime:
    return moment.replace(second=0, microsecond=0)


def add(attempt: Attempt, previous: Attempt | None, change: RunChange, excused: Iterable[datetime]) -> None:
    """Add a write batch's events. `previous` is the attempt that was shown before it."""
    run = change.after
    if previous and previous.since < attempt.since <= (previous.active_at or previous.since):
        # Its rejects arrived before its start did, and were taken for the previous attempt's.
        attempt.minutes = [minute for minute in previous.minutes if minute.start >= _minute_of(attempt.since)]
        attempt.rejects_excused = sum(minute.excused for minute in attempt.minutes)
    minutes = {minute.start: replace(minute) for minute in attempt.minutes}

    def minute_at(moment: datetime) -> Minute:
        return minutes.setdefault(start := _minute_of(moment), Minute(start))

    oldest = _minute_of(run.last_event_at - SURGE_MINUTES)
    for _, group, times, _ in change.tallies:
        first = bisect_left(times, max(oldest, attempt.since)) if group.disposition == "REJECTED" else len(times)
        while first < len(times):
            minute = minute_at(times[first])
            after = bisect_left(times, minute.start + _MINUTE, first)
            minute.rejected += after - first
            first = after
    for moment in excused:
        if within(moment, *run.window):
            attempt.rejects_excused += 1
            minute_at(moment).excused += 1
    own = [event for event in change.statuses if within(event.occurred_at, *run.window)]
    totals = [(event.occurred_at, event.rows_read) for event in own if event.status == "RUNNING" and not event.step]
    for moment, rows_read in [*totals, (run.last_event_at, run.rows_read)] if totals else ():
        if rows_read is not None:
            minute = minute_at(moment)
            minute.rows_read = max(minute.rows_read or 0, rows_read)

    in_order = [minutes[start] for start in sorted(minutes)]
    read_before = [minute for minute in in_order if minute.start < oldest and minute.rows_read is not None]
    attempt.minutes = [*read_before[-1:], *(minute for minute in in_order if minute.start >= oldest)]
    if run.ended_at:  # only for the sake of a next attempt whose start is late
        attempt.minutes = [minute for minute in attempt.minutes if minute.excused]

    signs = [e.occurred_at for e in own if e.status == "RUNNING" or (e.step and e.status not in REPORTED_FAILURES)]
    signs += [tally.times[-1] for tally in change.tallies if within(tally.times[-1], *run.window)]
    if signs:
        latest = clocks.no_later_than_arrival(max(signs), run.heard_at or max(signs))
        attempt.active_at = max(latest, attempt.active_at or latest)
