"""Runs under one root, whose jobs may have different owners."""

from tests.month.stories.endings import see_to
from tests.month.world import DAY, MINUTE, OVERDUE, SILENCE, Span

FAILS = {"end": "FAILED"}
WAITS = 15 * MINUTE  # for a running parent


def _child(s, depth=None):
    return s.rng.choice([job for job in s.pipeline.jobs[1:] if depth in (None, len(job.ancestors))])


def _owners(jobs):
    return sorted({job.owner for job in jobs})


def _see_to_all(s, failed, pages):
    """All is run again, or only the root is and the others acknowledge, or each owner acknowledges."""
    if s.first > s.world.end - 3 * DAY and s.chance(0.3):  # or nobody does anything
        s.for_good = True
        return
    ending = s.rng.choice(["all", "root", "none"])
    start = max(s.noticed(page, s.last) for page in pages)
    again = {} if ending == "none" else s.family(start, jobs=[s.job] if ending == "root" else None)
    for page in pages:
        own = [job for job in failed if job.owner == page.owner]
        if all(job in again for job in own):
            s.end(page, max(again[job].end for job in own))
        else:
            s.acknowledge(page, start + 10 * MINUTE)
    s.carry_on(s.last)


def driver_fails_before_its_children_start(s):
    page = s.page(s.run(s.start, "FAILED", 20).end + s.grace)
    if s.chance():
        s.acknowledge(page)
    else:
        s.end(page, s.usual(s.noticed(page)))


def driver_is_slow_to_start_its_children(s):
    root = s.run(s.start, takes=40 * MINUTE)
    runs = {s.job: root}
    for job in s.pipeline.jobs[1:]:
        runs[job] = s.run(s.start + 30 * MINUTE + len(job.ancestors), job=job, under=runs[job.parent])


def child_fails_its_ancestors(s):
    child = _child(s)
    failed = [child, *child.ancestors]
    runs = s.family(s.start, dict.fromkeys(failed, FAILS))
    due = runs[child].end + s.grace, runs[s.job].end + s.grace
    _see_to_all(s, failed, [s.page(*due, owner) for owner in _owners(failed)])


def child_fails_under_a_parent_that_succeeds(s):
    child = _child(s, depth=1)
    runs = s.family(s.start, {child: FAILS, s.job: {"takes": 10 * MINUTE}})
    see_to(s, s.page(runs[s.job].end, owner=child.owner), job=child)


def child_fails_under_a_parent_that_goes_on(s):
    child = _child(s, depth=1)
    runs = s.family(s.start, {child: FAILS, s.job: {"takes": 45 * MINUTE}})
    see_to(s, s.page(runs[child].end + WAITS, owner=child.owner), job=child)


def parent_runs_its_child_again(s):
    child = _child(s, depth=1)
    runs = s.family(s.start, {child: FAILS, s.job: {"takes": 20 * MINUTE}})
    s.run(runs[child].end + 5 * MINUTE, job=child, under=runs[s.job])


def whole_family_is_retried(s):
    child = _child(s)
    root = s.family(s.start, dict.fromkeys([child, *child.ancestors], FAILS))[s.job]
    s.family(root.end + 30, {s.job: {"run_id": root.run_id}} if s.chance() else {})


def grandchild_and_root_fail(s):
    grandchild = _child(s, depth=2)
    runs = s.family(s.start, {grandchild: FAILS, s.job: FAILS})
    due, failed = (runs[grandchild].end + s.grace, runs[s.job].end + s.grace), [grandchild, s.job]
    _see_to_all(s, failed, [s.page(*due, owner) for owner in _owners(failed)])


def childs_failure_arrives_after_its_parents(s):
    child = _child(s, depth=1)
    runs = s.family(s.start, {child: FAILS | {"end_late": 10 * MINUTE}, s.job: FAILS})
    pages = [s.page(runs[s.job].end + s.grace)]
    if child.owner != s.job.owner:
        pages.append(s.page(s.last, owner=child.owner))
    _see_to_all(s, [child, s.job], pages)


def familys_host_dies(s):
    runs = s.family(s.start, end=None)
    pages = [s.page_for_silence(runs[s.job], owner, wait=s.grace) for owner in _owners(runs)]
    _see_to_all(s, list(runs), pages)


def whole_family_is_retried_and_fails_again(s):
    child = _child(s)
    failed = [child, *child.ancestors]
    root = s.family(s.start, dict.fromkeys(failed, FAILS))[s.job]
    runs = s.family(root.end + 30, dict.fromkeys(failed, FAILS))
    due = runs[child].end + s.grace, runs[s.job].end + s.grace
    _see_to_all(s, failed, [s.page(*due, owner) for owner in _owners(failed)])


def parents_events_arrive_after_its_childs_failure(s):
    child, sent = _child(s, depth=1), s.start + 12 * MINUTE
    runs = s.family(s.start, {child: FAILS, s.job: FAILS | {"spooled": Span(s.start, sent)}})
    pages = [s.page(runs[child].end + s.grace, sent, child.owner)]
    if child.owner != s.job.owner:
        pages.append(s.page(sent))
    _see_to_all(s, [child, s.job], pages)


def child_is_killed_and_fails_its_parent(s):
    child = _child(s, depth=1)
    runs = s.family(s.start, {child: {"end": None}, s.job: FAILS})
    pages = [s.page(runs[s.job].end + s.grace)]
    if child.owner != s.job.owner:
        pages.append(s.page_for_silence(runs[child], child.owner))
    s.last = s.world.heard(runs[child].end) + SILENCE
    _see_to_all(s, [child, s.job], pages)


def parent_does_not_start_a_child(s):
    child = s.pipeline.jobs[-1]
    s.needs(child.declares["schedule"])
    s.family(s.start, jobs=s.pipeline.jobs[:-1])
    s.acknowledge(s.page(s.slot.at + OVERDUE, owner=child.owner))


STORIES = [
    driver_fails_before_its_children_start,
    driver_is_slow_to_start_its_children,
    child_fails_its_ancestors,
    child_fails_under_a_parent_that_succeeds,
    child_fails_under_a_parent_that_goes_on,
    parent_runs_its_child_again,
    whole_family_is_retried,
    grandchild_and_root_fail,
    childs_failure_arrives_after_its_parents,
    familys_host_dies,
    whole_family_is_retried_and_fails_again,
    parents_events_arrive_after_its_childs_failure,
    child_is_killed_and_fails_its_parent,
    parent_does_not_start_a_child,
]
