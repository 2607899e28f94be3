"""What becomes of a page for a run that went wrong."""

from tests.month.world import DAY, MINUTE


def see_to(s, page, after=0, **work):
    """Someone acknowledges it or runs the work again, or the schedule does, or nobody ever does."""
    work = {"batch_id": s.slot.batch} | work
    after, ending = max(after, page.due.since), s.rng.random()
    if s.batches_stand_alone and s.chance(0.3 if s.first > s.world.end - 2 * DAY else 0.02):
        s.for_good = True
    elif not s.batches_stand_alone and ending < 0.5:
        s.needs(s.comes_before_next_slot(s.last))
        s.next_slot()
        s.end(page, s.usual())
    elif ending < 0.2:  # the scheduler runs it again, whether or not anyone was paged
        s.end(page, s.run(after + s.minutes(10, 30, 60), **work).end)
    elif ending < 0.4:
        s.end(page, s.run(s.noticed(page, after), **work).end)
    elif ending < 0.55:  # the first rerun fails too, which is no news
        again = s.run(s.noticed(page, after), "FAILED", **work)
        s.end(page, s.run(again.end + s.minutes(10, 90), **work).end)
    elif ending < 0.7:  # but it is news after an acknowledgement
        again = s.run(s.acknowledge(page, after) + 10 * MINUTE, "FAILED", **work)
        s.acknowledge(s.page(again.end + s.grace, owner=page.owner))
    else:
        s.acknowledge(page, after)
    if s.batches_stand_alone:
        s.carry_on(s.last)


def old_batch(s):
    s.needs(s.pipeline.dated)
    return f"2025-11-{s.rng.randint(10, 30)}{s.slot.batch[10:]}"
