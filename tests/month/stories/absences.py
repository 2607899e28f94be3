"""Starts that are missed, with and without a pause."""

from tests.month.stories.endings import old_batch, see_to
from tests.month.world import DAY, HOUR, MINUTE, OVERDUE


def _missed(s):
    return s.page(s.slot.at + OVERDUE)


def _made_up(s, page, after=0):
    """The alert may end when the job starts, and must once it has succeeded."""
    ending = s.rng.choice(["started late", "next night", "acknowledged"])
    if ending == "acknowledged":
        s.acknowledge(page, after)
    elif ending == "started late":
        start = max(page.due.until, after) + s.minutes(10, 45, 105)
        s.end(page, start, s.usual(start))
    else:
        s.next_slot()
        s.end(page, s.start, s.usual())


def starts_a_little_late(s):
    s.usual(s.start + 10 * MINUTE)


def has_nothing_to_do(s):
    s.run(s.start, "SKIPPED", 1, read=0)


def never_starts(s):
    page = _missed(s)
    if s.chance(0.3):
        s.next_slot()
    _made_up(s, page, s.slot.at + OVERDUE)


def stops_for_good(s):
    s.needs(s.first > s.world.end - 3 * DAY and s.job.owner not in s.world.holidays)
    _missed(s)
    s.index, s.for_good = len(s.pipeline.slots) - 1, True


def misses_another_start_after_an_acknowledgement(s):
    s.needs(s.comes_before_next_slot(s.acknowledge(_missed(s))))
    s.next_slot()
    _made_up(s, _missed(s))


def only_a_backfill_starts(s):
    run = s.run(s.start + s.minutes(0, 5, 30), batch_id=old_batch(s))
    _made_up(s, _missed(s), run.end)


def only_an_import_starts(s):
    s.needs(s.pipeline.good_nights >= 2)
    _made_up(s, _missed(s), s.run(s.start + s.minutes(0, 30), run_kind="IMPORT").end)


def fails_and_misses_the_next_start(s):
    page = s.page(s.run(s.start, "FAILED").end + s.grace)
    batch = s.slot.batch
    s.next_slot()
    if s.chance():
        s.acknowledge(page, s.slot.at + OVERDUE)
    else:
        s.end(page, s.run(s.noticed(page, s.slot.at + OVERDUE), batch_id=batch).end)
        s.usual(s.last - 2 * MINUTE)


def interrupted_and_misses_the_next_start(s):
    s.run(s.start, "ABORTED", code=130)
    s.next_slot()
    _made_up(s, _missed(s))


def maintenance(s):
    s.pause(s.slot.at - 30 * MINUTE, s.slot.at + 2 * HOUR)


def misses_the_start_after_maintenance(s):
    maintenance(s)
    s.next_slot()
    _made_up(s, _missed(s))


def fails_in_maintenance_and_is_mended(s):
    maintenance(s)
    s.run(s.run(s.start, "FAILED").end + HOUR)


def fails_in_maintenance_and_is_left(s):
    maintenance(s)
    s.run(s.start, s.rng.choice(["FAILED", None]))
    see_to(s, s.page(s.last, s.world.heard(s.start) + 30 * MINUTE))


def fails_on_a_holiday(s):
    holiday, batch = s.world.holidays.get(s.job.owner), s.slot.batch
    s.needs(holiday and holiday.since < s.start < holiday.until - HOUR)
    s.knows_of_holiday = True
    s.run(s.start, "FAILED")
    while not s.comes_before_next_slot(holiday.until):
        s.next_slot()
    see_to(s, s.page(holiday.until), batch_id=batch)


STORIES = [
    starts_a_little_late,
    has_nothing_to_do,
    never_starts,
    stops_for_good,
    misses_another_start_after_an_acknowledgement,
    only_a_backfill_starts,
    only_an_import_starts,
    fails_and_misses_the_next_start,
    interrupted_and_misses_the_next_start,
    maintenance,
    misses_the_start_after_maintenance,
    fails_in_maintenance_and_is_mended,
    fails_in_maintenance_and_is_left,
    fails_on_a_holiday,
]
