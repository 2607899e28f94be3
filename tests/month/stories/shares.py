"""Jobs whose work comes in shares: the parts of a batch, or a batch every 20 minutes."""

from tests.month.stories.endings import see_to
from tests.month.world import HOUR, MINUTE, SILENCE


def one_part_fails(s):
    """Another begins within the grace, and succeeds."""
    failing, *others = s.rng.sample(s.pipeline.parts, len(s.pipeline.parts))
    run = s.run(s.start, "FAILED", part=failing)
    for part, start in zip(others, [run.end + 20, s.start + 25], strict=False):
        s.run(start, part=part)
    see_to(s, s.page(run.end + s.grace), s.last, part=failing)


def one_part_is_killed(s):
    failing, *others = s.pipeline.parts
    run = s.run(s.start, None, part=failing)
    for part in others:
        s.run(s.start + 5 * MINUTE, part=part)
    see_to(s, s.page_for_silence(run), part=failing)


def every_part_fails(s):
    runs = [s.run(s.start, "FAILED", part=part) for part in s.pipeline.parts]
    page = s.page(runs[0].end + s.grace)
    start = s.noticed(page)
    for part in s.pipeline.parts:
        start = s.end(page, s.run(start, part=part).end) + 10 * MINUTE


def batches_fail_in_a_row(s):
    page, batches = s.page(s.run(s.start, "FAILED").end + s.grace), [s.slot.batch]
    for _ in range(s.rng.choice([1, 2, 4])):
        s.next_slot()
        s.needs(s.start - s.last < HOUR / 2)
        s.run(s.start, "FAILED")
        batches.append(s.slot.batch)
    if s.chance():
        s.acknowledge(page, s.last)
    else:
        start = s.noticed(page, s.last)
        for batch in batches:
            start = s.end(page, s.run(start, batch_id=batch).end)
    s.carry_on(s.last)


def one_part_fails_and_another_is_killed(s):
    failing, killed, *others = s.pipeline.parts
    page = s.page(s.run(s.start, "FAILED", part=failing).end + s.grace)
    lost_at = s.world.heard(s.run(s.start, None, part=killed).end) + SILENCE
    s.needs(lost_at < s.start + 50 * MINUTE)  # within the hour
    for part in others:
        s.run(s.start, part=part)
    see_to(s, page, s.run(s.noticed(page, lost_at), part=failing).end, part=killed)


OF_PARTS = [
    one_part_fails,
    one_part_is_killed,
    every_part_fails,
    one_part_fails_and_another_is_killed,
]
OF_FREQUENT_JOBS = [batches_fail_in_a_row]
