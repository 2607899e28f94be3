"""The run-state rule, through the store, on both databases."""

import itertools
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from etl_ledger.events.model import COUNTS
from tests.support import at, reject, rows, status, store

OUTCOME = [
    "status",
    "status_code",
    "message",
    "sql_state",
    "stack_trace",
    "started_at",
    "ended_at",
    "attempts",
    *COUNTS,
]
ENDS = ["FAILED", "ABORTED", "SUCCEEDED", "SKIPPED"]
CONTROL = [*OUTCOME, "batch_id", "owner", "parent_job", "log_url", "last_step", "rejects_stored", "lost_after"]


def control(db, **where):
    (row,) = rows(db, "job_control", **where)
    return row


def test_a_run_shows_its_end_and_counts(db):
    store(db, status("STARTED", 0, owner="sales"), reject(1), status("SUCCEEDED", 5, rows_read=10, rows_rejected=1))
    run = control(db)
    assert (run.status, run.started_at, run.ended_at, run.owner) == ("SUCCEEDED", at(0), at(5), "sales")
    assert (run.rows_read, run.rows_written, run.rows_rejected, run.rejects_stored) == (10, None, 1, 1)


@pytest.mark.parametrize(("worse", "better"), list(itertools.combinations(ENDS, 2)))
def test_the_worst_end_wins_and_gives_the_message(db, worse, better):
    store(db, status(worse, 1, message="worse"), status(better, 2, message="better"), status("RUNNING", 3))
    assert (control(db).status, control(db).message, control(db).started_at) == (worse, "worse", None)


def test_a_second_start_begins_a_new_attempt(db):
    store(
        db, status("STARTED", 0), status("FAILED", 1, step="a"), reject(1), reject(2), status("FAILED", 3, message="x")
    )
    store(db, reject(11))
    store(db, status("STARTED", 10), status("SUCCEEDED", 12))
    run = control(db)
    assert (run.status, run.attempts, run.message, run.rejects_stored, run.last_step) == ("SUCCEEDED", 2, None, 1, None)
    assert rows(db, "job_steps") == []
    assert len(rows(db, "job_events")) == 5


def test_a_skipped_attempt_does_not_hide_an_earlier_end(db):
    store(db, status("STARTED", 0), status("FAILED", 1, step="a"), status("FAILED", 2))
    store(db, status("STARTED", 10), status("SUCCEEDED", 11, step="look"))
    assert control(db).status == "RUNNING"
    store(db, status("SKIPPED", 12))
    assert (control(db).status, control(db).last_step, control(db).attempts) == ("FAILED", "a", 2)


def test_a_failed_step_fails_a_run_that_says_it_succeeded(db):
    store(db, status("FAILED", 1, step="load", message="full", sql_state="53100"), status("SUCCEEDED", 2))
    run = control(db)
    assert (run.status, run.last_step, run.message, run.sql_state) == ("FAILED", "load", "full", "53100")


def test_a_step_that_is_retried_and_succeeds_does_not_fail_the_run(db):
    for second, word in enumerate(["STARTED", "FAILED", "STARTED", "SUCCEEDED"]):
        store(db, status(word, second, step="load"))
    store(db, status("SUCCEEDED", 9))
    assert control(db).status == "SUCCEEDED"
    assert [(step.status, step.attempts) for step in rows(db, "job_steps")] == [("SUCCEEDED", 2)]


def test_a_run_known_only_from_its_rejects_is_unknown(db):
    store(db, reject(batch_id="b1"))
    assert (control(db).status, control(db).rejects_stored, control(db).batch_id) == ("UNKNOWN", 1, "b1")


def test_heartbeats_give_counts_and_are_not_kept_as_events(db):
    store(db, status("RUNNING", 5, rows_read=50), status("RUNNING", 3, rows_read=30, rows_written=7))
    assert (control(db).status, control(db).rows_read, control(db).rows_written) == ("RUNNING", 50, 7)
    assert rows(db, "job_events") == []


def test_a_failed_child_leaves_its_parent_alone(db):
    store(db, status("SUCCEEDED", 9), status("FAILED", 5, job="child", parent_job="orders", parent_run_id="r1"))
    assert control(db, job="orders").status == "SUCCEEDED"


def test_a_rerun_that_reuses_its_ids_loses_nothing(db):
    store(db, reject(1, event_id="same"), reject(1, event_id="same"), reject(100, event_id="same"))
    assert len(rows(db, "rejects")) == 2


maybe = st.none() | st.sampled_from(["x", "y"])
count = st.none() | st.integers(0, 9)
seconds = st.integers(0, 7)  # few, so that there are ties
words = ["STARTED", "STARTED", "RUNNING", "SUCCEEDED", "FAILED", "ABORTED", "SKIPPED", "SKIPPED", "UNKNOWN"]
events = st.one_of(
    st.builds(
        status,
        st.sampled_from(words),
        seconds,
        step=st.sampled_from([None, None, "a", "b"]),
        message=maybe,
        owner=maybe,
        batch_id=maybe,
        log_url=maybe,
        rows_read=count,
        rows_written=count,
        silence_limit_seconds=count,
    ),
    st.builds(status, st.sampled_from(words), seconds),
    st.builds(reject, seconds, batch_id=maybe, disposition=st.sampled_from(["REJECTED", "FLAGGED"])),
)


def test_any_order_repeats_and_batches_give_the_same_rows(db):
    jobs = (f"job{number}" for number in itertools.count())

    def rows_after(batches):
        job = next(jobs)
        for batch in batches:
            store(db, *(replace(event, job=job) for event in batch))
        steps = {step.step: [getattr(step, name) for name in OUTCOME] for step in rows(db, "job_steps", job=job)}
        counts = sorted((row.disposition, row.rejects) for row in rows(db, "reject_counts", job=job))
        run = control(db, job=job)
        return {name: getattr(run, name) for name in CONTROL}, steps, counts

    @settings(max_examples=int(os.environ.get("EXAMPLES", 80)))
    @given(st.lists(events, min_size=1, max_size=12), st.randoms(use_true_random=False))
    def holds(listed, random):
        listed = [replace(event, event_id=f"e{number}") for number, event in enumerate(listed)]
        arriving = listed + random.sample(listed, random.randint(0, len(listed)))
        random.shuffle(arriving)
        cuts = sorted({0, len(arriving), *(random.randint(0, len(arriving)) for _ in arriving)})
        assert rows_after(arriving[a:b] for a, b in itertools.pairwise(cuts)) == rows_after([listed])

    holds()
