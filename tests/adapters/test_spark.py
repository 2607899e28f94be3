"""What real Spark sent and printed for tests/tools/spark_job.py."""

import copy
import json
from datetime import datetime

import pytest

from etl_ledger.adapters import openlineage, spark_submit
from etl_ledger.adapters.openlineage.spark import tag_variables
from etl_ledger.events.hiding import without_secrets
from tests.adapters.replay import events_of, tell
from tests.incidents.conftest import night  # noqa: F401
from tests.incidents.night import DAY, HOUR, MINUTE
from tests.recorded import recorded
from tests.support import rows

# ruff: noqa: F811


def test_a_failed_action_pages_the_applications_owner_once_and_a_good_run_mends_it(night, command):
    tell(night, events_of("spark/action.jsonl.gz"))
    assert night.wait(2 * DAY).paged == [("default/load_orders", "sales")]
    assert [job.job for job in rows(night.db, "jobs")] == ["default/load_orders"]
    assert "DIVIDE_BY_ZERO" in command("explain", "default/load_orders")
    tell(night, events_of("spark/well.jsonl.gz"), 2 * DAY)
    assert (night.wait(3 * DAY).pages, night.firing) == (["failed"], [])


def test_it_pages_while_the_application_goes_on(night):
    tell(night, events_of("spark/action.jsonl.gz")[:-1])
    assert night.wait(5 * MINUTE).pages == ["failed"]


@pytest.mark.parametrize(
    ("why", "pages"), [("Query [id = 1] was stopped", []), ("because SparkContext was shut down", ["failed"])]
)
def test_an_action_that_the_job_cancels_is_no_failure(night, why, pages):
    events = events_of("spark/action.jsonl.gz")
    error = {"exception": {"message": f"[SPARK_JOB_CANCELLED] Job 1 cancelled {why} SQLSTATE: XXKDA"}}
    next(event for event in events if event["eventType"] == "FAIL")["run"]["facets"]["spark.exception"] = error
    tell(night, events)
    assert night.wait(HOUR).pages == pages


@pytest.mark.parametrize(
    "line",
    [
        "[MALFORMED_RECORD_IN_PARSING] Malformed records are detected in record parsing: [2,s3cret,null].",
        'Caused by: java.lang.NumberFormatException: For input string: "s3cret"',
        "[CANNOT_PARSE_TIMESTAMP] Text 's3cret' could not be parsed at index 0.",
        "JsonParseException: Unrecognized token 's3cret': was expecting 'null'",
    ],
)
def test_the_rows_that_sparks_errors_quote_are_hidden(line):
    frame = "\n\tat Load.main(Load.scala:3)"
    hidden = without_secrets(line + frame)
    assert ("s3cret" in hidden, hidden.endswith(frame), hidden.startswith(line[:20])) == (False, True, True)


def test_a_later_action_of_the_same_name_hides_no_failure(night):
    *events, end = events_of("spark/action.jsonl.gz")
    failure = next(event for event in events if event["eventType"] == "FAIL")
    again = [
        copy.deepcopy(failure) | {"eventType": kind, "eventTime": end["eventTime"]} for kind in ("START", "COMPLETE")
    ]
    for event in again:
        event["run"]["runId"] = "another"
    tell(night, [*events, *again, end])
    night.wait(HOUR)
    assert "FAILED" in [step.status for step in rows(night.db, "job_steps")]


def test_an_action_that_never_ends_is_not_lost_and_does_not_spoil_a_check(night, command):
    tell(night, events := events_of("spark/well.jsonl.gz"))
    night.status("RUNNING", 1, job="default/load_orders", run_id=events[0]["run"]["runId"], checked_dataset="orders")
    assert night.wait(3 * DAY).alerts(ever=True) == []
    assert [run.status for run in rows(night.db, "job_control")] == ["SUCCEEDED"]
    assert [check.dataset for check in rows(night.db, "dataset_checks")] == ["orders"]
    assert "RUNNING" not in command("explain", "default/load_orders")


@pytest.mark.parametrize("run", [("load_orders", None), ('a "b"; c:d=é', "1 2")])
def test_under_run_every_action_is_a_step_of_that_run_and_the_application_says_nothing(run):
    found = []
    for event in events_of("spark/run-action.jsonl.gz"):
        if run[1]:
            name, _, value = tag_variables(run, {})["OPENLINEAGE__RUN__TAGS"].partition(":")
            event["run"]["facets"]["tags"]["tags"] = [{"key": name, "value": value}]
        found += openlineage.decode(json.dumps(event).encode(), datetime.fromisoformat(event["eventTime"]))
    ((job, run_id),) = {(status.job, status.run_id) for status in found}
    assert (job, run_id) == (run[0], run[1] or run_id)
    assert all(status.step for status in found)
    assert {status.status for status in found} == {"STARTED", "RUNNING", "SUCCEEDED", "ABORTED"}


def test_an_inner_run_replaces_the_outer_ones_tag_and_keeps_the_users():
    outer = tag_variables(("a", "1"), {"OPENLINEAGE__RUN__TAGS": "team:sales", "SPARK_SUBMIT_OPTS": "-Xss4m"})
    inner, alone = tag_variables(("b", "2"), outer), tag_variables(("b", "2"), {})
    assert inner["OPENLINEAGE__RUN__TAGS"] == f"team:sales;{alone['OPENLINEAGE__RUN__TAGS']}"
    assert inner["SPARK_SUBMIT_OPTS"].startswith("-Xss4m ")
    assert inner["SPARK_SUBMIT_OPTS"].endswith(alone["SPARK_SUBMIT_OPTS"])


@pytest.mark.parametrize(("name", "said"), [("driver", "ValueError: the control total"), ("action", "DIVIDE_BY_ZERO")])
def test_the_drivers_exception_is_found_in_its_output(name, said):
    message, trace = spark_submit.exception(*(recorded(f"spark/run-{name}.{out}.gz") for out in ("stdout", "stderr")))
    assert said in message
    assert "jane@" not in trace


def test_so_is_that_of_a_jvm_driver():
    trace = 'Exception in thread "main" java.io.IOException: no such table\n\tat Load.main(Load.scala:3)\n'
    stderr = f"26/12/31 02:00:00 INFO Started\n{trace}26/12/31 02:00:01 WARN An error in a shutdown hook\n"
    assert spark_submit.exception("", stderr) == ("java.io.IOException: no such table", trace)
