"""A staged row that a repair has loaded is not loaded again."""

import json
from contextlib import suppress

import pytest
from sqlalchemy import NullPool, create_engine

from etl_ledger import Ledger
from etl_ledger.load import LoadAborted, add_control_columns, load_rows, load_staged, lookup
from tests.servers.repairs import desk_for

OPTIONS = {"key": "id", "checks": [lookup("product", "products")]}


@pytest.fixture
def desk(monkeypatch):
    with desk_for(monkeypatch) as desk:
        yield desk


def prepare(job, *stagings):
    job.sql("CREATE TABLE products (name text PRIMARY KEY)", "CREATE TABLE t (id integer, product text)")
    for name in stagings or ["s"]:
        job.sql(f"CREATE TABLE {name} (sid integer PRIMARY KEY, id integer, product text)")
        add_control_columns(job.engine, name)


def stage(job, values, table="s"):
    job.sql(f"INSERT INTO {table} (sid, id, product) VALUES {values}")


def night(job, table="s", redact=(), **options):
    with job.run(redact=redact) as run:
        load_staged(run, job.engine, "t", table, **OPTIONS | options)
    return [status for (status,) in job.sql(f"SELECT etl_status FROM {table} ORDER BY sid")]


def repair(job, desk, changes=(), **options):
    """Of the last run's rejects, once the late product is in."""
    latest = {json.dumps(e.key): json.loads(e.record) | dict(changes) for e in job.rejects()}
    desk.rows = [(json.loads(key), json.dumps(row)) for key, row in latest.items()]
    job.sql("INSERT INTO products VALUES ('late') ON CONFLICT DO NOTHING")
    with Ledger().repair(job.name, dataset="t") as run:
        assert load_rows(run, job.engine, "t", run.rows(), **OPTIONS | options).written == len(latest)


def test_a_repaired_row_is_passed_over_but_not_a_new_row_with_its_key(job, desk):
    prepare(job)
    stage(job, "(5, 1, 'late'), (6, 2, 'typo')")
    night(job)
    repair(job, desk, {"product": "late"})
    stage(job, "(1, 2, 'later'), (7, 1, 'late')")
    for _ in range(2):
        assert (night(job, chunk_size=1), job.ids()) == (["NOT_FOUND", "REPAIRED", "REPAIRED", "LOADED"], [1, 1, 2])
    job.sql("INSERT INTO products VALUES ('later')")
    assert (night(job)[0], job.ids()) == ("LOADED", [1, 1, 2, 2])


def test_a_repair_does_not_stand_for_a_row_that_is_rejected_after_it(job, desk):
    prepare(job)
    stage(job, "(1, 1, 'late')")
    night(job)
    repair(job, desk)
    job.sql("DELETE FROM s")
    stage(job, "(1, 1, 'later')")
    assert night(job) == night(job) == ["NOT_FOUND"]


def test_a_row_that_lost_its_status_in_flight_is_passed_over(job, desk):
    prepare(job)
    stage(job, "(1, 1, 'late')")
    with suppress(LoadAborted):
        night(job, on_error="stop")
    assert job.sql("SELECT etl_status FROM s") == [(None,)]
    repair(job, desk)
    assert (night(job), job.ids()) == (["REPAIRED"], [1])


def test_a_repair_stands_for_one_row_in_any_of_the_jobs_staging_tables(job, desk):
    prepare(job, "s", "other")
    stage(job, "(1, 1, 'never'), (2, 1, 'late')")
    night(job)
    repair(job, desk)
    assert (night(job, "other"), night(job), job.ids()) == ([], ["NOT_FOUND", "REPAIRED"], [1])


def test_a_repair_does_not_stand_for_another_row_that_was_in_flight(job, desk):
    prepare(job)
    stage(job, "(1, 1, 'late')")
    night(job)
    job.sql("DELETE FROM s", "INSERT INTO s (sid, id, etl_run_id) VALUES (2, 1, 'killed')")
    repair(job, desk)
    assert night(job) == ["LOADED"]


def test_a_row_is_known_by_a_redacted_key_and_in_a_side_table(job, desk, monkeypatch):
    monkeypatch.setenv("ETL_LEDGER_REDACT_SECRET", "secret")
    prepare(job)
    stage(job, "(1, 123456, 'late')")
    night(job, redact="id", side_table="progress")
    repair(job, desk, {"id": 123456})
    night(job, redact="id", side_table="progress")
    assert (job.sql("SELECT etl_status FROM progress"), job.ids()) == ([("REPAIRED",)], [123456])


def test_a_row_is_known_by_a_key_that_the_transform_makes(lite, desk):
    prepare(lite)
    lite.sql("DROP TABLE t", "CREATE TABLE t (code integer PRIMARY KEY, product text REFERENCES products)")
    stage(lite, "(1, 1, 'late')")
    options = {"key": (), "checks": [], "transform": lambda row: {"code": row["id"], "product": row["product"]}}
    night(lite, **options)
    repair(lite, desk, **options)
    assert night(lite, **options) == ["REPAIRED"]


def test_a_role_with_no_rights_on_the_tables_of_repairs_loads_as_usual(pg, desk):
    prepare(pg)
    stage(pg, "(1, 1, 'late')")
    night(pg)
    repair(pg, desk)
    stage(pg, "(2, 2, 'late')")
    # A role that every server has, since one that a test creates would outlive its database.
    pg.sql("DELETE FROM s WHERE sid = 1", "GRANT ALL ON s, t, products TO pg_signal_backend")
    pg.engine.dispose()
    pg.engine = create_engine(pg.engine.url, poolclass=NullPool, connect_args={"options": "-c role=pg_signal_backend"})
    assert (night(pg), pg.ids()) == (["LOADED"], [1, 2])
    assert pg.load([{"id": 3}], replace=True).written == 1
