"""One job's runs fail, die, hang, or succeed in name only."""

from tests.month.stories.absences import never_starts
from tests.month.stories.endings import old_batch, see_to
from tests.month.world import HOUR, MINUTE


def _attempts(s, ends, last_takes=2 * MINUTE):
    """Each begins well within the grace, under the same run id or a new one."""
    runs, same_id = [s.run(s.start, ends[0])], s.chance()
    for number, end in enumerate(ends[1:], 2):
        ids = {"run_id": runs[0].run_id} if same_id else {}
        takes = last_takes if number == len(ends) else s.minutes(1, 4)
        runs.append(s.run(runs[-1].end + s.grace // 3, end, takes, **ids))
    return runs


def fails(s):
    see_to(s, s.page(s.run(s.start, "FAILED").end + s.grace))


def terminated(s):
    see_to(s, s.page(s.run(s.start, "ABORTED", code=143).end + s.grace))


def interrupted(s):
    run = s.run(s.start, "ABORTED", code=130)
    if s.chance():
        s.run(run.end + 20 * MINUTE)


def interrupted_and_then_fails(s):
    run = s.run(s.start, "ABORTED", code=130)
    see_to(s, s.page(s.run(run.end + 10 * MINUTE, "FAILED").end + s.grace))


def retry_succeeds(s):
    _attempts(s, ["FAILED"] * s.rng.choice([1, 2]) + ["SUCCEEDED"], 8 * MINUTE)


def retry_fails(s):
    see_to(s, s.page(_attempts(s, ["FAILED"] * 2)[-1].end + s.grace))


def fourth_attempt_succeeds(s):
    *_, third, fourth = _attempts(s, ["FAILED"] * 3 + ["SUCCEEDED"], 9 * MINUTE)
    s.end(s.page(third.end, third.end + s.grace), fourth.end)


def retry_comes_too_late(s):
    run = s.run(s.start, "FAILED")
    s.end(s.page(run.end + s.grace), s.run(run.end + s.grace + 2 * MINUTE, run_id=run.run_id).end)


def retry_is_killed(s):
    see_to(s, s.page_for_silence(_attempts(s, ["FAILED", None])[-1]))


def killed(s):
    see_to(s, s.page_for_silence(s.run(s.start, None, s.minutes(1, 21))))


def killed_and_run_again_at_once(s):
    run = s.run(s.start, None)
    s.run(s.start + 10 * MINUTE, **{"run_id": run.run_id} if s.chance() else {})


def fails_two_nights_running(s):
    s.needs(s.batches_stand_alone)
    batch, first = s.slot.batch, s.page(s.run(s.start, "FAILED").end + s.grace)
    s.next_slot()
    second = s.page(s.run(s.start, "FAILED").end + s.grace)
    s.end(first, s.run(s.noticed(second), batch_id=batch).end)
    see_to(s, second, s.last)


def fails_until_a_later_night_makes_up(s):
    s.needs(not s.pipeline.dated)
    page = s.page(s.run(s.start, "FAILED").end + s.grace)
    s.next_slot()
    s.run(s.start, "FAILED")
    s.next_slot()
    s.end(page, s.usual())


def cumulative_job_makes_up(s):
    s.needs(s.pipeline.dated and s.job.declares.get("cumulative"))
    page = s.page(s.run(s.start, "FAILED").end + s.grace)
    s.next_slot()
    s.end(page, s.usual())


def _fails_beside(s, end="SUCCEEDED", **other):
    run = s.run(s.start, "FAILED")
    beside = s.run(run.end + s.rng.choice([20, 10 * MINUTE]), end, **other)
    see_to(s, s.page(run.end + s.grace), beside.end)


def fails_and_a_backfill_succeeds(s):
    _fails_beside(s, batch_id=old_batch(s))


def fails_and_an_import_succeeds(s):
    s.needs(s.pipeline.good_nights >= 2)
    _fails_beside(s, run_kind=s.rng.choice(["IMPORT", "REPAIR"]))


def fails_and_is_then_skipped(s):
    run = s.run(s.start, "FAILED")
    see_to(s, s.page(run.end + s.grace), s.run(run.end + 10 * MINUTE, "SKIPPED", 1, read=0).end)


def fails_while_an_earlier_run_succeeds(s):
    slow = s.run(s.start, takes=10 * MINUTE)
    see_to(s, s.page(s.run(s.start + MINUTE, "FAILED", MINUTE).end + s.grace), slow.end)


def backfill_fails(s):
    s.usual()
    batch = old_batch(s)
    see_to(s, s.page(s.run(s.start + HOUR, "FAILED", batch_id=batch).end + s.grace), batch_id=batch)


def _hangs(s):
    """It has an hour, whether by its own limit or by its record of runs of ten minutes at most."""
    page, ending = s.page(s.start + HOUR), s.rng.choice(["SUCCEEDED", "ABORTED", "acknowledged"])
    if ending == "acknowledged":
        s.run(s.start, takes=s.acknowledge(page) + 10 * MINUTE - s.start)
    elif ending == "ABORTED":
        run = s.run(s.start, "ABORTED", s.noticed(page) - s.start, code=143)
        s.end(page, s.run(run.end + 5 * MINUTE).end)
    else:
        s.needs(s.comes_before_next_slot(s.run(s.start, takes=90 * MINUTE).end))
        s.next_slot()
        s.end(page, s.usual())


def hangs_past_its_limit(s):
    s.needs("max_duration_seconds" in s.job.declares)
    _hangs(s)


def hangs_far_longer_than_usual(s):
    s.needs("max_duration_seconds" not in s.job.declares)
    s.needs(s.pipeline.good_nights >= 6 and not s.pipeline.has_been_slow)
    _hangs(s)


def is_slow_within_bounds(s):
    s.run(s.start, takes=45 * MINUTE)


def reads_too_few_rows(s):
    s.needs("min_rows" in s.job.declares)
    run = s.run(s.start, read=s.rng.choice([0, 60]))
    see_to(s, s.page(run.end, run.end + s.grace))


def rejects_every_row(s):
    run = s.run(s.start, rejected=1000)
    see_to(s, s.page(run.end, run.end + s.grace))


def fails_and_the_rerun_rejects_every_row(s):
    run = s.run(s.start, "FAILED")
    see_to(s, s.page(run.end + s.grace), s.run(run.end + 20 * MINUTE, rejected=1000).end)


def has_figures_that_only_warn(s):
    if "min_rows" in s.job.declares:
        s.run(s.start, rejected=900)
    else:
        s.run(s.start, read=40, rejected=s.rng.choice([0, 40]))


def must_never_page(s):
    s.rng.choice([fails, killed, rejects_every_row, fourth_attempt_succeeds, never_starts])(s)
    s.pages.clear()


def hangs_through_its_next_start(s):
    start, batch, page = s.start, s.slot.batch, s.page(s.start + HOUR)
    s.next_slot()
    s.needs(s.start - start < 5 * HOUR and s.pipeline.good_nights >= 6 and not s.pipeline.has_been_slow)
    run = s.run(start, "ABORTED", s.start - start + 30 * MINUTE, batch_id=batch, code=143)
    s.acknowledge(page, run.end)


def is_acknowledged_for_its_rows_and_then_fails(s):
    run = s.run(s.start, rejected=1000)
    seen = s.acknowledge(s.page(run.end, run.end + s.grace))
    again = s.run(seen + 5 * MINUTE, "FAILED", run_id=run.run_id)
    see_to(s, s.page(again.end + s.grace))


STORIES = [
    fails,
    terminated,
    interrupted,
    interrupted_and_then_fails,
    retry_succeeds,
    retry_fails,
    fourth_attempt_succeeds,
    retry_comes_too_late,
    retry_is_killed,
    killed,
    killed_and_run_again_at_once,
    fails_two_nights_running,
    fails_until_a_later_night_makes_up,
    cumulative_job_makes_up,
    fails_and_a_backfill_succeeds,
    fails_and_an_import_succeeds,
    fails_and_is_then_skipped,
    fails_while_an_earlier_run_succeeds,
    backfill_fails,
    hangs_past_its_limit,
    hangs_far_longer_than_usual,
    is_slow_within_bounds,
    reads_too_few_rows,
    rejects_every_row,
    fails_and_the_rerun_rejects_every_row,
    has_figures_that_only_warn,
    hangs_through_its_next_start,
    is_acknowledged_for_its_rows_and_then_fails,
]
