"""The recipes of docs/validators.md with the real pandera, Great Expectations, dlt and PostgreSQL 18."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

from etl_ledger import Ledger, LedgerError, validators
from tests.producer.test_validators import BAD_CSV, COPIED, CSV_ERRORS, ROW_ERRORS, TABLE, UNEXPECTED, codes
from tests.recipes import recipe
from tests.recorded import record
from tests.servers.postgres import LocalPostgres, conda_postgres
from tests.support import required, rows
from tests.tools.environments import activated, tool_environment

VERSIONS = ("pandera[pandas,polars]==0.37.1", "great-expectations==1.25.0", "dlt[duckdb]==1.31.0", "pyarrow")


@pytest.fixture
def run_jobs(service, tmp_path):
    def run(name, text):
        programs = tool_environment("validators", *VERSIONS)
        (tmp_path / "recipe.py").write_text(text)
        quiet = {"GX_ANALYTICS_ENABLED": "false", "RUNTIME__DLTHUB_TELEMETRY": "false"}
        variables = activated(programs, DLT_DATA_DIR=tmp_path / "dlt", HOME=tmp_path, **quiet)
        command = [programs / "python", Path(__file__).with_name("validators_jobs.py"), name]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-5000:]
        service.wait_until_caught_up()

    return run


def stored(service, job, batch_id):
    """The run, and its rejects by order_id."""
    (run,) = rows(service.db, "job_control", job=job, batch_id=batch_id)
    rejects = rows(service.db, "rejects", job=job, run_id=run.run_id)
    by_id = {int(reject.record_key["order_id"]): reject for reject in rejects}
    assert len(by_id) == len(rejects)
    return run, by_id


def counts(run):
    return run.status, run.rows_read, run.rows_written, run.rows_rejected, run.rows_filtered


def states(service, job):
    return {int(one.record_key["order_id"]): one.state for one in rows(service.db, "bad_records", job=job)}


def assert_only_the_mended_row_is_resolved(service):
    """Of the runs of `_bad_then_mended`."""
    assert states(service, "mended") == {2: "resolved", 3: "open"}
    assert states(service, "clean") == {2: "resolved", 3: "resolved"}


def test_pandera(run_jobs, service, tmp_path):
    run_jobs("pandera", recipe("validators", "pandera"))
    checked = {check.run_id for check in rows(service.db, "dataset_checks")}
    for kind in ("pandas", "repeated", "named", "levels", "polars"):
        run, rejects = stored(service, "load_orders", kind)
        assert counts(run) == ("SUCCEEDED", 6, 2, 4, 0), kind
        assert codes(rejects) == {
            2: {"greater_than", "ordered"},
            3: {"not_nullable"},
            4: {"coerce_dtype"},
            5: {"quantity_range"},
        }, kind
        row = {"order_id": 5, "amount": 8.0, "quantity": "-4", "low": 1, "high": 2}
        assert json.loads(rejects[5].record).items() >= row.items()

        for job in ("error", "table", "alone"):
            run, rejects = stored(service, job, kind)
            assert (run.status, codes(rejects), run.run_id in checked) == ("SUCCEEDED", ROW_ERRORS, True), (job, kind)
        run, rejects = stored(service, "eager", kind)
        assert (run.status, codes(rejects), run.run_id in checked) == ("SUCCEEDED", {3: {"not_nullable"}}, False)

        run, rejects = stored(service, "load_orders", f"{kind} with no column")
        assert (run.status, sorted(rejects)) == ("FAILED", [2, 3, 4, 5])
        assert "column 'gone' not in dataframe" in run.message

    run, rejects = stored(service, "model", "lazy")
    assert codes(rejects) == {2: {"greater_than", "isin"}, 3: {"not_nullable"}, 4: {"coerce_dtype"}}
    assert json.loads(rejects[4].record)["quantity"] == "[redacted]"
    assert_only_the_mended_row_is_resolved(service)
    record("pandera/failure-cases.json", (tmp_path / "recorded.json").read_text())


def test_great_expectations(run_jobs, service, tmp_path):
    run_jobs("great_expectations", recipe("validators", "great-expectations"))
    for name, status, more in [
        *((name, "FAILED", {}) for name in ("pandas", "repeated", "checkpoint", "broken")),
        ("warning", "SUCCEEDED", {}),
        ("table", "FAILED", {4: {"unexpected_rows_expectation"}}),
    ]:
        run, rejects = stored(service, "check_orders", name)
        assert (run.status, codes(rejects)) == (status, UNEXPECTED | more), name
        assert "expect_column_values_to_be_between on amount has 1 unexpected row" in run.message
        assert {reject.disposition for reject in rejects.values()} == {"FLAGGED"}
        assert json.loads(rejects[2].record) == {"order_id": 2, "amount": -1, "quantity": "2", "low": 5, "high": 2}
    assert len(stored(service, "check_orders", "many")[1]) == 300
    run, rejects = stored(service, "check_orders", "many repeated")
    assert len(rejects) == 200
    assert "has 300 unexpected rows, of which 200 are reported" in run.message
    assert_only_the_mended_row_is_resolved(service)
    record("great-expectations/results.json.gz", (tmp_path / "recorded.json").read_text())


def test_dlt(run_jobs, service):
    run_jobs("dlt", recipe("validators", "dlt"))
    run, rejects = stored(service, "load_orders", "first")
    assert counts(run) == ("SUCCEEDED", 6, 3, 3, 0)
    assert codes(rejects) == {2: {"greater_than"}, 3: {"float_type"}, 4: {"int_parsing"}}
    assert json.loads(rejects[4].record)["quantity"] == "x"
    runs = {name: stored(service, "load_orders", name)[0] for name in ("again", "contract", "down", "after", "refused")}
    assert counts(runs["again"]) == ("SUCCEEDED", 6, 0, 3, 3)
    assert counts(runs["contract"]) == ("SUCCEEDED", 2, 1, 0, 0)
    assert counts(runs["after"]) == ("SUCCEEDED", 2, 2, 0, 0)
    assert (runs["down"].status, runs["refused"].status) == ("FAILED", "FAILED")
    assert "it is down" in runs["down"].message
    assert_only_the_mended_row_is_resolved(service)
    assert states(service, "cursor") == {2: "open", 3: "open"}


@pytest.fixture(scope="module")
def postgres_18():
    with required(), closing(LocalPostgres(programs=conda_postgres("18"))) as server:
        yield server.start().url


@pytest.fixture
def warehouse(postgres_18, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with psycopg.connect(postgres_18, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS ods CASCADE; CREATE SCHEMA ods; {TABLE}")
        yield connection


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_copy(service, warehouse, postgres_18, ending):
    Path("orders.csv").write_text(BAD_CSV, encoding="utf-8-sig", newline=ending)
    exec(recipe("validators", "copy"), {"database_url": f"{postgres_18}?options=-cclient_min_messages%3Derror"})
    service.wait_until_caught_up()
    run, rejects = stored(service, "load_orders", None)
    assert counts(run) == ("SUCCEEDED", 6, 3, 3, 0)
    assert {id_: (one.source_position, one.errors[0]["field"]) for id_, one in rejects.items()} == CSV_ERRORS
    assert json.loads(rejects[3].record) == {"note": f'a "b",{ending}c', "order_id": "3", "Net Amount": "abc"}
    loaded = warehouse.execute("SELECT order_id, note FROM ods.orders ORDER BY 1").fetchall()
    assert loaded == [(id_, note and note.replace("\n", ending)) for id_, note in COPIED]


def test_a_clean_second_copy_resolves_the_rows_of_the_first(service, warehouse, postgres_18):
    for amount, state in (("abc", "open"), ("1", "resolved")):
        Path("orders.csv").write_text(f"order_id,net_amount\n3,{amount}\n")
        exec(recipe("validators", "copy"), {"database_url": postgres_18})
        service.wait_until_caught_up()
        assert states(service, "load_orders") == {3: state}


def test_a_copy_that_breaks_a_constraint_fails_its_run(service, warehouse, postgres_18):
    Path("orders.csv").write_text("order_id\nx\n1\n1\n")
    with pytest.raises(psycopg.errors.UniqueViolation):
        exec(recipe("validators", "copy"), {"database_url": postgres_18})
    service.wait_until_caught_up()
    run, rejects = stored(service, "load_orders", None)
    assert (run.status, run.sql_state, rejects) == ("FAILED", "23505", {})


def test_copy_takes_other_files_and_connections_and_names_what_it_cannot_read(topics, warehouse):
    notices = []
    warehouse.add_notice_handler(lambda notice: notices.append([notice.source_file, notice.message_primary]))
    warehouse.row_factory = dict_row
    path = Path("orders.csv")
    with Ledger().run("load_orders") as run:
        path.write_text(BAD_CSV)
        assert validators.copy_csv(run, warehouse, "ods.orders", path) == 3
        record("postgresql/copy-notices.json", json.dumps(notices) + "\n")

        path.write_text("order_id'note\n11'é\n", encoding="latin-1")
        assert validators.copy_csv(run, warehouse, "ods.orders", path, delimiter="'", encoding="latin-1") == 1
        for text, words in [
            ("", "is empty"),
            ("order_id;note\n", "field 1 of the header"),
            ('order_id,note\n20,a\n21,5" nail\n22,b\n', "opens on line 3"),
        ]:
            path.write_text(text)
            with pytest.raises(LedgerError, match=words):
                validators.copy_csv(run, warehouse, "ods.orders", path)
    assert warehouse.execute("SELECT note FROM ods.orders WHERE order_id > 10").fetchall() == [{"note": "é"}]
