"""Which incidents a scrape shows, and when it shows none."""

from datetime import UTC, datetime, timedelta

import pytest

from etl_ledger.metrics.incidents import MAX_INCIDENTS
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store import tables
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.ingest.write import write
from tests.incidents.night import DAY, HOUR, MINUTE, Night
from tests.metrics.scrape import scrape, with_settings
from tests.support import rows

# In a night's seconds. It is a little ahead of the real clock, so that a slow test has still caught up.
NOW = 3 * DAY


@pytest.fixture
def night(db):
    return Night(db, datetime.now(UTC) + timedelta(seconds=2 * MINUTE - NOW))


def catch_up(night, until=NOW):
    """In two steps, since an incident alerts a few seconds after it is found to be due."""
    night.skip_to(until - 10)
    night.skip_to(until)


def shown(metrics, label="job_name"):
    """That label of each incident; None if the replica says nothing of them."""
    found = sorted(sample.labels[label] for sample in metrics.all("etl_incident_open"))
    if metrics.value("etl_ledger_incidents_shown") is None:
        assert not found and not metrics.all("etl_job_recovered_timestamp_seconds")
        return None
    return found


def test_an_incident_shows_from_when_it_alerts_until_it_closes_with_labels_that_never_change(db, night):
    night.run(None, NOW - HOUR, run_id="r1", owner="sales")
    night.run(
        "SUCCEEDED",
        NOW - HOUR,
        job="dirty",
        counts={"rows_read": 10, "rows_rejected": 0, "rows_written": 1, "rows_filtered": 0},
    )
    night.run("FAILED", NOW - 70, job="in-its-grace")
    catch_up(night)
    ids = {row.job: str(row.id) for row in rows(db, "incidents", state="open")}
    assert ids.keys() == {"orders", "dirty", "in-its-grace"}
    before = scrape(db).all("etl_incident_open")
    assert {sample.labels["job_name"]: (sample.value, sample.labels) for sample in before} == {
        job: (1, {"job_name": job, "owner": owner, "kind": kind, "severity": severity, "incident": ids[job]})
        for job, owner, kind, severity in [
            ("orders", "sales", "lost", "critical"),
            ("dirty", "unowned", "unbalanced", "warning"),
        ]
    }
    night.status("FAILED", NOW + 1, run_id="r1")
    night.status("STARTED", NOW + 2, run_id="r2", batch_id="another", owner="finance")
    night.skip_to(NOW + 3)
    assert scrape(db).all("etl_incident_open") == before
    night.ack()
    assert shown(scrape(db)) == ["dirty"]


def test_the_cap_keeps_the_first_to_alert_and_hides_no_job_or_owner(db, night):
    def fail(number, **fields):
        night.run("FAILED", number * 2 * HOUR, batch_id=f"b{number}", **{"owner": "sales"} | fields)

    for number in range(1, MAX_INCIDENTS + 2):
        fail(number)
    catch_up(night, NOW - MINUTE)
    first = sorted(str(row.id) for row in rows(db, "incidents")[:MAX_INCIDENTS])
    fail(0)  # from a spool: it opened before all the others
    fail(30, owner="finance")
    fail(30, job="second")
    with with_settings(db, max_jobs=1) as night.db:
        catch_up(night)
        metrics = scrape(night.db)
    kept = metrics.all("etl_incident_open", job_name="orders", owner="sales")
    assert sorted(sample.labels["incident"] for sample in kept) == first
    assert (
        metrics.value("etl_incident_open", owner="finance")
        == metrics.value("etl_incident_open", job_name="second")
        == 1
    )
    (rest,) = metrics.all("etl_incidents_past_cap")
    assert (rest.labels, rest.value) == ({"job_name": "orders", "owner": "sales", "severity": "critical"}, 2)


def test_a_job_has_recovered_for_a_quarter_of_an_hour_after_a_failure_is_mended(db, night):
    for job, mended in {"lately": NOW - 10 * MINUTE, "earlier": NOW - 20 * MINUTE}.items():
        night.run("FAILED", mended - 130, job=job)
        night.run("SUCCEEDED", mended - 60, job=job)
    night.run("FAILED", NOW - 10 * MINUTE, job="acknowledged")
    catch_up(night)
    night.ack("acknowledged")
    (sample,) = scrape(db).all("etl_job_recovered_timestamp_seconds")
    assert sample.labels == {"job_name": "lately", "owner": "unowned"}
    assert sample.value == night.at(NOW - 10 * MINUTE).timestamp()


def dump(db):
    return {table: [row._asdict() for row in rows(db, name)] for name, table in tables.metadata.tables.items()}


def restore(db, backup):
    with db.write() as conn:
        for table, own in backup.items():
            conn.execute(table.delete())
            if own:
                conn.execute(table.insert(), own)


def test_a_restored_database_shows_nothing_until_it_has_caught_up(db, night):
    night.run("FAILED", 0, job="mended")
    night.run("FAILED", 0, job="still-wrong")
    catch_up(night, HOUR)
    backup = dump(db)
    night.run("SUCCEEDED", DAY, job="mended")
    catch_up(night)
    running = ServiceMetrics(db)
    before = scrape(db, running)
    assert shown(before) == ["still-wrong"]

    restore(db, backup)
    assert len([row for row in rows(db, "incidents", state="open") if row.alerted_at]) == 2
    replicas = [running, ServiceMetrics(db)]
    since_backup = [event for event in night.sent if event.arrived_at > night.at(HOUR)]
    night = Night(db, night.start)
    for read_through in (2 * HOUR, 3 * HOUR):
        for replica in replicas:
            metrics = scrape(db, replica)
            assert (shown(metrics), metrics.value("etl_ledger_database_up")) == (None, 1)
        night.skip_to(read_through)
    assert scrape(db).value("etl_ledger_judged_through_timestamp_seconds") == night.at(3 * HOUR).timestamp()

    write(db, WriteBatch.of(since_backup))
    assert shown(scrape(db, running)) is None  # it is stored, and not yet judged
    catch_up(night)
    for replica in replicas:
        assert scrape(db, replica).all("etl_incident_open") == before.all("etl_incident_open")


@pytest.mark.parametrize("emptied", [False, True])
def test_a_replica_that_has_run_for_days_doubts_anew_only_when_the_clock_goes_back(db, night, emptied):
    empty, replica = dump(db), ServiceMetrics(db)
    replica._incidents._doubted_at = night.start  # when it started
    night.run("FAILED", 0)
    catch_up(night, HOUR)
    backup = dump(db)
    for read_through in (DAY, DAY, 2 * DAY):  # Kafka is out, and then slow
        night.skip_to(read_through)
        assert shown(scrape(db, replica)) == ["orders"]

    if emptied:
        restore(db, empty)
        assert shown(scrape(db, replica)) is None
    restore(db, backup)
    assert shown(scrape(db, replica)) is None
    night.skip_to(2 * DAY + HOUR)
    assert shown(scrape(db, replica)) is None
    night.skip_to(NOW)
    assert shown(scrape(db, replica)) == ["orders"]
