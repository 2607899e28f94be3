"""What the ledger makes of dbt's recorded runs."""

import random

import pytest
from msgspec.structs import replace

from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.reports.explain import explain
from etl_ledger.store.admin import decisions
from tests.producer.dbt_scenes import Scene
from tests.support import only, rows, store


def play(night, name, start, **options):
    events = Scene(name).events(**options)
    for event in events:
        night.send(
            replace(event, run_id=f"{name}-{start}"),
            start + (event.occurred_at - events[0].occurred_at).total_seconds(),
        )
    night.wait(start + 1800)


def open_keys(db):
    return sorted(
        key for one in rows(db, "bad_records", state="open") for name, key in one.record_key.items() if name != "row"
    )


def test_a_test_resolves_its_rows_though_another_fails_the_run(night):
    play(night, "failing", 0)
    assert open_keys(night.db) == ["1", "2", "3", "lost"]
    play(night, "cut", 2000, max_failing_rows=1)
    assert open_keys(night.db) == ["1", "2", "3"]
    play(night, "fewer", 4000)
    assert open_keys(night.db) == ["2", "3"]
    play(night, "errored", 6000)
    play(night, "nothing", 8000)
    assert (open_keys(night.db), night.firing) == (["2", "3"], [("shop", "failed")])
    play(night, "retry", 10_000)
    assert rows(night.db, "bad_records", state="open") == []
    assert (night.pages, night.warnings, night.firing) == (["failed"], [], [])


def test_the_order_of_arrival_changes_no_record(db):
    events = [*Scene("failing").events(), *Scene("fewer").events()]
    random.Random(0).shuffle(events)
    for at in range(0, len(events), 4):
        store(db, *events[at : at + 4])
    assert open_keys(db) == ["2", "3"]


def test_nothing_is_resolved_until_the_flagged_rows_are_stored(db):
    later = Scene("fewer").events()
    store(db, *Scene("failing").events(), *only(JobStatus, later))
    assert open_keys(db) == ["1", "2", "3", "lost"]
    store(db, *only(Reject, later))
    assert open_keys(db) == ["2", "3"]


@pytest.mark.parametrize(
    ("options", "warnings", "said"),
    [
        ({}, ["reject_ratio"], "9.68% of a table's rows failed a test; the job's limit is 5%."),
        ({"max_reject_ratio": 0.1, "max_rejects": 2}, ["reject_count"], "It rejected 3 rows; its limit is 2."),
        ({"max_failing_rows": 0, "max_rejects": 2}, ["reject_count"], "It rejected 3 rows; its limit is 2."),
        ({"max_reject_ratio": 0.1, "max_rejects": 3}, [], None),
    ],
)
def test_the_failures_of_a_test_that_warns_count_towards_the_limits(night, options, warnings, said):
    play(night, "warning", 0, **options)
    assert (night.pages, night.warnings) == ([], warnings)
    with night.db.read() as conn:
        explained = explain(conn, "shop", None)
    assert (explained.over_limit, explained.balance.is_wrong) == (said, False)
    play(night, "clean", 2000)
    assert (night.firing, open_keys(night.db)) == ([], [])


def test_the_failures_of_ignored_keys_count_towards_no_limit(night):
    play(night, "warning", 0)
    decisions.decide_records(night.db, [row.id for row in rows(night.db, "bad_records")], "ignore", "known", "tester")
    play(night, "warning", 2000, max_rejects=0)
    assert (night.warnings, night.firing, len(rows(night.db, "incidents"))) == (["reject_ratio"], [], 1)
