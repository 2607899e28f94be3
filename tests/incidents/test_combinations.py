"""Troubles that come together."""

from tests.incidents.night import DAY, HOUR, MINUTE


def test_a_child_that_is_run_again_by_hand_keeps_its_usual_parents_owner(night):
    for start, end in ((-DAY, "SUCCEEDED"), (0, "FAILED")):
        parent = night.run("SUCCEEDED", start, 2 * MINUTE, job="driver", owner="finance")
        night.run(end, start + 1, **parent)
    night.run("FAILED", HOUR)
    assert night.wait(2 * HOUR).paged == [("orders", "finance")]


def test_an_earlier_success_does_not_mend_a_failure_on_a_clock_that_is_behind(night):
    night.run("SUCCEEDED", 0)
    night.run("FAILED", 20 * MINUTE, ahead=-HOUR)
    assert night.wait(HOUR).firing == [("orders", "failed")]


def test_a_rerun_on_a_clock_that_is_behind_mends(night):
    night.run("FAILED", 0)
    night.run("SUCCEEDED", 20 * MINUTE, ahead=-HOUR)
    assert (night.wait(HOUR).pages, night.firing) == (["failed"], [])


def test_a_late_retry_on_a_clock_that_is_behind_holds_nothing_after_an_outage(night):
    night.run("FAILED", 0)
    night.run("SUCCEEDED", 12 * MINUTE, 20 * MINUTE, ahead=-HOUR)
    night.skip_to(25 * MINUTE)
    assert night.wait(26 * MINUTE).pages == ["failed"]
    assert night.wait(HOUR).firing == []


def test_a_retry_in_time_holds_the_page_when_both_clocks_are_behind(night):
    night.run("FAILED", 0, ahead=-HOUR)
    night.run("SUCCEEDED", 80, 20 * MINUTE, ahead=-HOUR)
    assert night.wait(HOUR).pages == []
