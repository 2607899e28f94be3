"""Events that wait in a spool, and hosts whose clocks are wrong."""

from tests.month.stories.endings import see_to
from tests.month.world import HOUR, MINUTE, OVERDUE, Span


def failure_arrives_late(s):
    run = s.run(s.start, "FAILED", end_late=10 * MINUTE)
    see_to(s, s.page(run.end + 10 * MINUTE))


def failure_arrives_before_its_start(s):
    run = s.run(s.start, "FAILED", start_late=s.minutes(6, 12))
    see_to(s, s.page(run.end + s.grace), s.last)


def failure_arrives_after_its_retry_succeeded(s):
    run = s.run(s.start, "FAILED", spooled=Span(s.start, s.start + s.minutes(20, 150)))
    s.run(run.end + 30, **{"run_id": run.run_id} if s.chance() else {})


def failure_and_its_retry_arrive_in_one_spool(s):
    spooled = Span(s.start, s.start + 13 * MINUTE)
    s.run(s.run(s.start, "FAILED", MINUTE, spooled=spooled).end + 5 * MINUTE, spooled=spooled)


def lost_until_its_success_arrives(s):
    run = s.run(s.start, end_late=s.minutes(40, 50))
    s.end(s.page_for_silence(run._replace(end=run.start)), s.last)


def lost_and_then_its_failure_arrives(s):
    run = s.run(s.start, "FAILED", end_late=s.minutes(40, 50))
    see_to(s, s.page_for_silence(run._replace(end=run.start)), s.last)


def overdue_until_its_spool_is_sent(s):
    s.run(s.start, spooled=Span(s.start, s.start + s.minutes(30, 120)))
    s.end(s.page(s.slot.at + OVERDUE), s.last)


def fails_and_an_older_run_sends_a_reject(s):
    older = s.run(s.start, rejected=1)
    s.next_slot()
    run = s.run(s.start, "FAILED")
    s.send(run.end + 10 * MINUTE, s.rng.choice([older.end - 1, s.last]), {"job": s.job.name, "run_id": older.run_id})
    see_to(s, s.page(run.end + s.grace), s.last)


def succeeds_with_a_clock_ahead_and_then_fails(s):
    run = s.run(s.start, ahead=5 * HOUR)
    see_to(s, s.page(s.run(run.end + 30 * MINUTE, "FAILED").end + s.grace))


def succeeds_with_a_clock_ahead_and_misses_the_next_start(s):
    start = s.start
    s.next_slot()
    s.needs(s.start - start < 25 * HOUR)
    s.run(start, ahead=min(s.start - start + 5 * MINUTE, 23 * HOUR), batch_id=s.pipeline.slots[s.index - 1].batch)
    s.acknowledge(s.page(s.slot.at + OVERDUE))


def fails_with_a_clock_ahead(s):
    run = s.run(s.start, "FAILED", ahead=5 * HOUR)
    page = s.page(run.end + s.grace)
    s.end(page, s.run(s.noticed(page)).end)


def killed_with_a_clock_ahead(s):
    see_to(s, s.page_for_silence(s.run(s.start, None, ahead=5 * HOUR)))


def succeeds_with_a_clock_behind(s):
    s.run(s.start, takes=10 * MINUTE, beats=2 * MINUTE, ahead=-HOUR)


def fails_with_a_clock_behind(s):
    run = s.run(s.start, "FAILED", 10 * MINUTE, beats=2 * MINUTE, ahead=-HOUR)
    see_to(s, s.page(run.end, run.end + s.grace), run.end + 10 * MINUTE)


def succeeds_and_then_fails_with_a_clock_behind(s):
    """By their stamps, the success came later."""
    run = s.run(s.usual() + 20 * MINUTE, "FAILED", 10 * MINUTE, beats=2 * MINUTE, ahead=-HOUR)
    see_to(s, s.page(run.end, run.end + s.grace), run.end + 10 * MINUTE)


def is_mended_with_a_clock_behind(s):
    page = s.page(s.run(s.start, "FAILED").end + s.grace)
    s.end(page, s.run(page.due.until + 10 * MINUTE, takes=10 * MINUTE, beats=2 * MINUTE, ahead=-HOUR).end)


def is_retried_on_a_host_with_another_clock(s):
    first, second = s.rng.sample([0, 5 * HOUR], 2)
    s.run(s.run(s.start, "FAILED", ahead=first).end + 30, ahead=second)


def lost_while_it_is_cut_off(s):
    run = s.run(s.start, takes=55 * MINUTE, spooled=Span(s.start + 1, s.start + 42 * MINUTE))
    page = s.page_for_silence(run._replace(end=run.start))
    s.needs(s.world.up(page.due.until) < s.start + 40 * MINUTE)  # or the service may never find it silent
    s.end(page, run.end)


def failure_arrives_after_its_loss_was_acknowledged(s):
    run = s.run(s.start, "FAILED", end_late=3 * HOUR)
    s.needs(s.acknowledge(s.page_for_silence(run._replace(end=run.start))) < run.end + 170 * MINUTE)


STORIES = [
    failure_arrives_late,
    failure_arrives_before_its_start,
    failure_arrives_after_its_retry_succeeded,
    failure_and_its_retry_arrive_in_one_spool,
    lost_until_its_success_arrives,
    lost_and_then_its_failure_arrives,
    overdue_until_its_spool_is_sent,
    fails_and_an_older_run_sends_a_reject,
    succeeds_with_a_clock_ahead_and_then_fails,
    succeeds_with_a_clock_ahead_and_misses_the_next_start,
    fails_with_a_clock_ahead,
    killed_with_a_clock_ahead,
    succeeds_with_a_clock_behind,
    fails_with_a_clock_behind,
    succeeds_and_then_fails_with_a_clock_behind,
    is_mended_with_a_clock_behind,
    is_retried_on_a_host_with_another_clock,
    lost_while_it_is_cut_off,
    failure_arrives_after_its_loss_was_acknowledged,
]
