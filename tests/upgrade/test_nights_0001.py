"""Upgrading a database with months of old failures. write_nights_0001.py says what is in it."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from etl_ledger.events.codec import from_mapping
from etl_ledger.events.model import JobStatus
from etl_ledger.store.db import schema
from tests.incidents.night import DAY, HOUR, Night
from tests.ledger_state import carry_decisions, empty_ledger
from tests.support import rows
from tests.upgrade.dumps import FOLDER, loaded

ALERTING = json.loads((FOLDER / "alerting.json").read_text())


def unpacked(name):
    return gzip.decompress((FOLDER / f"nights.{name}.gz").read_bytes()).decode()


@pytest.fixture
def night(database_url):
    with loaded(database_url, lambda dialect: unpacked(f"{dialect}.sql")) as db:
        assert schema.migrate(db)
        night = Night(db, datetime(2026, 6, 1, 2, tzinfo=UTC))
        night.skip_to(8 * HOUR)
        yield night.wait(8 * HOUR + 60)


def test_it_opens_incidents_only_for_what_alerted(night):
    assert sorted({incident.job for incident in rows(night.db, "incidents")}) == ALERTING
    assert sorted(night.paged) == [
        ("child_of_good_driver", "finance"),
        ("failed_driver", "platform"),
        ("failing", None),
        ("lost", None),
        ("overdue", None),
    ]
    assert sorted(night.warnings) == ["reject_ratio", "rejects_missing"]


def test_its_incidents_are_mended_and_its_runs_go_on_as_any_others(night):
    night.run("SUCCEEDED", 9 * HOUR, job="failing", run_id="r0", batch_id=night.batch())
    night.run("SUCCEEDED", 9 * HOUR, job="had_failures", batch_id=night.batch(-1))
    night.rejects(1, 9 * HOUR, job="had_failures", run_id="r-3")
    night.run("SUCCEEDED", DAY, job="had_failures", batch_id=night.batch(-30))
    firing = dict(night.wait(DAY + HOUR).firing)
    assert [firing.get(job) for job in ("failing", "running", "had_failures")] == [None, "lost", "overdue"]
    not_loaded = {one.batch_id for one in rows(night.db, "findings", job="had_failures", mended_at=None)}
    assert (night.batch(-2) in not_loaded, night.batch(-1) in not_loaded) == (True, False)


def test_a_database_that_is_refilled_after_the_upgrade_pages_for_no_more(night):
    events = [from_mapping.build(JobStatus, json.loads(line), strict=True) for line in unpacked("jsonl").splitlines()]
    night.sent = [replace(event, arrived_at=event.occurred_at) for event in events]
    with empty_ledger(night.db) as other:
        carry_decisions(night.db, other)
        refilled = night.refilled(other)
        assert (sorted(refilled.paged), refilled.firing) == (sorted(night.paged), night.firing)
