"""What real Airflow sent for the DAGs in tests/tools/airflow_dags, with the waits that a real night has."""

import copy
import json
from datetime import UTC, datetime

import pytest

from etl_ledger.adapters import openlineage
from tests.adapters.replay import events_of, tell
from tests.incidents.conftest import night as any_night  # noqa: F401
from tests.incidents.night import DAY, HOUR, MINUTE
from tests.support import rows


@pytest.fixture
def night(any_night):  # noqa: F811
    any_night.start = datetime(2026, 12, 31, 2, tzinfo=UTC)
    return any_night


def dag(name):
    return events_of("airflow/events.jsonl.gz", name)


def through(events, name, kind, nth=1):
    """Split after that event."""
    places = [n for n, event in enumerate(events) if (event["job"]["name"], event["eventType"]) == (name, kind)]
    return events[: places[nth - 1] + 1], events[places[nth - 1] + 1 :]


def statuses(night, name):
    return [run.status for run in rows(night.db, "job_control", job=f"default/{name}")]


def tagged(events, *tags):
    events = copy.deepcopy(events)
    for event in events:
        event["job"]["facets"]["tags"] = {"tags": [{"key": tag, "value": tag} for tag in tags]}
    return events


def test_a_mapped_task_is_mended_by_neither_its_sibling_nor_the_next_day_but_by_clearing_it(night, command, web):
    both_days, cleared = through(dag("regions"), "regions", "COMPLETE")
    tell(night, both_days)
    assert night.wait(HOUR).paged == [("default/regions", "sales")]
    assert night.firing == [("default/regions", "failed")]

    said = command("explain", "default/regions")
    assert "default/regions.load_region, part 0: the eu feed has no header" in said
    (report,) = [line for line in said.splitlines() if line.split()[:2] == ["report", "SKIPPED"]]
    assert "upstream of it failed" in report
    assert "Failed step" not in said
    failed = rows(night.db, "job_control", job="default/regions", status="FAILED")[0]
    assert "the eu feed has no header" in web.get("/run", params={"job": failed.job, "run_id": failed.run_id}).text

    tell(night, cleared, 2 * HOUR)
    assert (night.wait(3 * HOUR).pages, night.firing) == (["failed"], [])


def test_a_try_that_is_retried_an_hour_later_pages_nobody(night):
    first, second = through(dag("retried"), "retried.flaky", "FAIL")
    tell(night, first)
    tell(night, second, HOUR, apart=20 * MINUTE)
    assert night.wait(2 * DAY).alerts(ever=True) == []
    assert statuses(night, "retried.flaky") == ["FAILED", "SUCCEEDED"]


def test_nor_does_a_job_that_the_try_has_started(night):
    first, second = through(dag("retried"), "retried.flaky", "FAIL")
    for events, seconds, end in ((first, 0, "FAILED"), (second, HOUR, "SUCCEEDED")):
        tell(night, events, seconds, apart=30)
        task = next(event for event in events if "." in event["job"]["name"])
        night.run(end, seconds + 31, 5, parent_job="default/retried.flaky", parent_run_id=task["run"]["runId"])
    assert night.wait(2 * HOUR).alerts(ever=True) == []


def test_a_task_that_gives_up_with_retries_left_pages(night):
    tell(night, dag("gives_up"))
    assert night.wait(5 * MINUTE).paged == [("default/gives_up", "sales")]


def test_a_failed_task_pages_though_its_dag_succeeds(night, command):
    tell(night, dag("cleaned_up"))
    assert night.wait(5 * MINUTE).paged == [("default/cleaned_up.load", "sales")]
    assert statuses(night, "cleaned_up") == ["SUCCEEDED"]
    assert "default/cleaned_up.load: the feed has no header" in command("explain", "default/cleaned_up")


@pytest.mark.parametrize("name", ["run_marked", "task_marked"])
def test_marking_it_successful_ends_its_page_and_resolves_no_record(night, name):
    failure, mark = through(tagged(dag(name), "max_duration_seconds:3600"), name, "FAIL")
    task = {"job": f"default/{name}.load", "run_id": failure[1]["run"]["runId"]}
    night.rejects(1, -DAY, keys=1, job=task["job"], dataset="orders")
    tell(night, failure, apart=10)
    night.status("RUNNING", 12, checked_dataset="orders", **task)  # the library, which has joined it
    night.status("FAILED", 13, step="copy", **task)
    night.run("FAILED", 12, 5, parent_job=task["job"], parent_run_id=task["run_id"])
    assert night.wait(HOUR).firing == [(f"default/{name}", "failed")]

    tell(night, mark, 7 * HOUR)
    assert (night.wait(8 * HOUR).pages, night.firing) == (["failed"], [])
    (load,) = rows(night.db, "job_control", **task)
    assert (load.status, load.ended_at) == ("SUCCEEDED", night.at(20))
    assert [record.state for record in rows(night.db, "bad_records")] == ["open"]


def test_a_mark_leaves_the_page_of_another_owners_job(night):
    failure, mark = through(dag("run_marked"), "run_marked", "FAIL")
    tell(night, failure, apart=10)
    task = {"parent_job": "default/run_marked.load", "parent_run_id": failure[1]["run"]["runId"]}
    night.run("FAILED", 12, 5, owner="finance", **task)
    tell(night, mark, HOUR)
    assert night.wait(2 * HOUR).firing == [("orders", "failed")]


def test_a_run_that_is_marked_while_it_runs_takes_its_failed_task_with_it(night):
    running, mark = through(dag("marked_midway"), "marked_midway.slow", "START")
    tell(night, running)
    assert night.wait(HOUR).firing == [("default/marked_midway.load", "failed")]
    tell(night, mark, 2 * HOUR)
    assert (night.wait(3 * DAY).pages, night.firing) == (["failed"], [])


@pytest.mark.parametrize("name", ["stopped", "task_stopped"])
def test_what_is_marked_as_failed_only_warns(night, name):
    tell(night, dag(name))
    assert (night.wait(2 * DAY).pages, set(night.warnings)) == ([], {"interrupted"})
    assert statuses(night, name) == ["ABORTED"]


def test_an_index_that_is_gone_after_clearing_pages_no_longer(night):
    failure, cleared = through(dag("shrinks"), "shrinks", "FAIL")
    tell(night, failure)
    tell(night, cleared, HOUR)
    assert (night.wait(2 * HOUR).pages, night.firing) == (["failed"], [])


def test_a_run_that_is_cleared_while_it_runs_leaves_nothing_running(night):
    tell(night, tagged(dag("cleared_midway"), "max_duration_seconds:3600"))
    assert night.wait(2 * DAY).alerts(ever=True) == []
    assert {run.status for run in rows(night.db, "job_control")} <= {"SKIPPED", "SUCCEEDED"}


def test_a_failure_that_the_library_reports_stands_though_the_task_goes_on(night):
    events = dag("hourly")
    tell(night, events, apart=10)
    night.status("FAILED", 15, job="default/hourly.fine", run_id=events[1]["run"]["runId"], message="totals differ")
    assert night.wait(HOUR).firing == [("default/hourly.fine", "failed")]


def test_a_killed_task_fails_with_its_dag_and_pages_once(night, command):
    tell(night, dag("killed"))
    assert (night.wait(3 * DAY).pages, statuses(night, "killed.too_big")) == (["failed"], ["FAILED"])
    assert "it may have been killed" in command("explain", "default/killed")


def test_a_task_that_waits_pages_nobody(night):
    tell(night, dag("waits"), apart=20 * MINUTE)
    assert night.wait(DAY).alerts(ever=True) == []


def test_skipped_tasks_are_skipped_and_only_the_dag_misses_a_start(night):
    tell(night, dag("branches"))
    assert night.wait(2 * DAY).paged == [("default/branches", "sales")]
    assert (night.pages, night.warnings) == (["overdue"], [])
    assert statuses(night, "branches.weekday") == ["SKIPPED"]
    assert [(step.step, step.status) for step in rows(night.db, "job_steps")] == [("weekend", "SKIPPED")]


@pytest.mark.parametrize(("tags", "alerts"), [((), ([], ["quiet"])), (("schedule:timetable",), (["overdue"], []))])
def test_a_timetable_gives_the_schedule_and_pages_if_a_tag_says_so(night, tags, alerts):
    tell(night, tagged(dag("paris"), *tags), 30 * MINUTE)
    assert night.wait(DAY + 40 * MINUTE).alerts(ever=True) == []
    (job,) = rows(night.db, "jobs", job="default/paris")
    assert (job.schedule, job.due_at) == ("CRON_TZ=Europe/Paris 30 3 * * *", night.at(DAY + 30 * MINUTE))
    assert (night.wait(DAY + HOUR).pages, night.warnings) == alerts


@pytest.mark.parametrize(
    ("timetable", "tags", "schedule"),
    [
        ({"delta": 3600.0}, (), ""),
        ({}, (), ""),
        ({"expression": "0 2 * * *", "timezone": "UTC"}, (), "0 2 * * *"),
        ({"expression": "0 2 * * *", "timezone": 7200}, (), "CRON_TZ=Etc/GMT-2 0 2 * * *"),
        ({"expression": "0 2 * * * 30", "timezone": "UTC"}, (), ""),
        ({"asset_condition": {}, "timetable": {"expression": "@daily", "timezone": "UTC"}}, (), "@daily"),
        ({}, ("schedule:CRON_TZ=Asia/Tokyo 0 2 * * *",), "CRON_TZ=Asia/Tokyo 0 2 * * *"),
    ],
)
def test_the_schedule_of_each_kind_of_timetable(timetable, tags, schedule):
    event = tagged(dag("hourly"), *tags)[0]
    event["run"]["facets"]["airflowDagRun"]["dag"]["timetable"] = timetable
    (status,) = openlineage.decode(json.dumps(event).encode(), datetime.fromisoformat(event["eventTime"]))
    assert status.schedule == schedule


@pytest.mark.parametrize(
    ("name", "task", "status"),
    [("branches", "weekday", "SKIPPED"), ("marked_midway", "load", "SUCCEEDED"), ("gives_up", "hopeless", "FAILED")],
)
def test_a_tasks_end_may_arrive_after_its_dags(night, name, task, status):
    tell(night, dag(name), late=lambda event: 20 * ("." in event.job and event.status != "STARTED"))
    night.wait(MINUTE)
    (run,) = rows(night.db, "job_control", job=f"default/{name}.{task}")
    assert (run.status, "sent no end" in (run.message or "")) == (status, False)
    assert rows(night.db, "ended_parents") == []
