"""An incident that stays open for days must hide nothing new, and habits of real jobs must page nobody."""

import pytest

from tests.incidents.night import DAY, HOUR, MINUTE
from tests.incidents.test_nights import NIGHTLY


def test_two_nights_fail_under_one_run_id(night):
    night.nights(2, "FAILED", first=0, run_id="nightly")
    assert night.wait(DAY + HOUR).pages == ["failed", "failed"]


def test_each_night_of_a_parent_with_one_run_id_is_a_family_of_its_own(night):
    for day, child in enumerate("ab"):
        parent = night.run("SUCCEEDED", day * DAY, 2 * MINUTE, job="driver", run_id="nightly")
        night.run("FAILED", day * DAY + 1, job=child, **parent)
    assert night.wait(DAY + HOUR).paged == [("a", None), ("b", None)]


def test_a_child_that_always_fails_hides_no_sibling(night):
    for day in range(3):
        parent = night.run("SUCCEEDED", day * DAY, 2 * MINUTE, job="driver")
        night.run("FAILED", day * DAY + 1, job="minor", **parent)
        night.wait(day * DAY + 2)
    night.run("FAILED", 2 * DAY + 30, job="payroll", **parent)
    assert night.wait(2 * DAY + HOUR).paged == [("minor", None), ("payroll", None)]


def test_a_driver_whose_retry_fails_in_another_child_pages_once(night):
    for start, child in ((0, "a"), (10 * MINUTE, "b")):
        parent = night.run("FAILED", start, 2 * MINUTE, job="driver")
        night.run("FAILED", start + 1, job=child, **parent)
    assert night.wait(HOUR).paged == [("driver", None)]


@pytest.mark.parametrize("since", [{"end": "SUCCEEDED"}, {"end": "SKIPPED", "owner": "new"}])
def test_an_old_failure_does_not_explain_a_later_stop(night, since):
    night.nights(1, "FAILED", first=0, owner="old", **NIGHTLY)
    night.nights(1, first=1, **since)
    assert night.wait(2 * DAY + HOUR).pages == ["failed", "overdue"]


@pytest.mark.parametrize(("next_night", "kind"), [("FAILED", "failed"), (None, "overdue")])
def test_a_success_that_was_slow_hides_nothing(night, next_night, kind):
    night.run("SUCCEEDED", 0, 2 * MINUTE, max_duration_seconds=90, **NIGHTLY)
    if next_night:
        night.run(next_night, DAY)
    assert night.wait(DAY + HOUR).pages == ["too_long", kind]


def test_a_job_that_is_slow_every_time_pages_once(night):
    for minute in range(0, 9, 3):
        night.run("SUCCEEDED", minute * MINUTE, 2 * MINUTE, max_duration_seconds=90)
    assert night.wait(HOUR).pages == ["too_long"]


def test_running_last_nights_batch_again_is_not_tonights_start(night):
    night.nights(2, first=-3, **NIGHTLY)
    night.nights(1, "FAILED")
    night.run("SUCCEEDED", 7 * HOUR, batch_id=night.batch(-1))
    assert night.wait(8 * HOUR).firing == [("orders", "overdue")]


def test_a_job_that_runs_several_times_for_one_batch_is_not_overdue(night):
    for hour in range(0, 80, 8):
        night.run(
            "SUCCEEDED",
            hour * HOUR + 20 * MINUTE * (hour == 72),
            batch_id=night.batch(hour // 32),
            schedule="0 2-23/8 * * *",
        )
    night.skip_to(73 * HOUR)
    assert night.wait(74 * HOUR).pages == []


def test_a_run_by_hand_for_the_present_moment_makes_no_backfill_of_the_next_night(night):
    for start, batch in ((-DAY, -2 * DAY), (-16 * HOUR, -16 * HOUR), (0, -DAY)):
        night.run("SUCCEEDED", start, batch_id=night.at(batch).isoformat(), **NIGHTLY)
    assert night.wait(HOUR).pages == []


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%Y%m%d%H%M%S000"])
def test_batches_in_local_time_while_the_clocks_go_back(night, form):
    for minute in range(0, 70, 10):
        local = night.at(minute * MINUTE - HOUR * (minute >= 20))
        night.run("SUCCEEDED", minute * MINUTE, batch_id=f"{local:{form}}", schedule="*/10 * * * *")
    assert night.wait(70 * MINUTE).pages == []


def test_a_stream_that_restarts_every_other_day_never_pages(night):
    for day in range(0, 8, 2):
        night.run("FAILED" if day < 6 else None, day * DAY, 2 * DAY - 20, beats=DAY // 2, silence_limit_seconds=DAY)
    assert night.wait(7 * DAY + HOUR).pages == []


def test_a_dead_run_that_is_acknowledged_as_too_long_does_not_page_again_as_lost(night):
    night.run(None, 0, max_duration_seconds=2 * MINUTE)
    night.wait(3 * MINUTE).ack_incident()
    assert night.wait(HOUR).pages == ["too_long"]


def test_a_parents_pause_holds_back_no_failure_of_another_owners_child(night):
    parent = night.run("SUCCEEDED", 0, 2 * MINUTE, job="driver", owner="platform")
    night.run("FAILED", 10, owner="finance", **parent)
    night.wait(5).pause(0, 7 * DAY, owner="platform")
    assert night.wait(HOUR).paged == [("orders", "finance")]


def test_a_pause_that_covers_a_missed_start_ends_its_alert_at_once(night):
    night.nights(1, **NIGHTLY)
    night.wait(HOUR).pause(-HOUR, 20 * HOUR, job="orders")
    night._look()
    assert (night.pages, night.firing) == (["overdue"], [])


def test_an_attempt_after_a_repair_under_the_same_run_id_is_a_load(night):
    night.run("SUCCEEDED", 0, run_id="r", run_kind="REPAIR")
    night.run("FAILED", HOUR, run_id="r")
    night.run("SUCCEEDED", 2 * HOUR)
    assert (night.wait(3 * HOUR).pages, night.firing) == (["failed"], [])
