"""The recipes of docs/reject-files.md, word for word. A script stands in for the tool that writes the file."""

import gzip
import os
import subprocess
from pathlib import Path

import duckdb
import pytest

from etl_ledger import LedgerError
from tests.recipes import recipe
from tests.support import COMMAND, published, rows, store


@pytest.fixture
def shell(topics, tmp_path):
    def run(text, code=0):
        path = os.pathsep.join([str(tmp_path), str(Path(COMMAND).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "TZ": "Asia/Tokyo"}
        done = subprocess.run(["sh", "-c", text], cwd=tmp_path, env=environment, capture_output=True, timeout=120)
        assert done.returncode == code, done.stderr

    return run


def tool(path, writes, content, code=0):
    (path.parent / "written").write_bytes(content)
    path.write_text(f"#!/bin/sh\ncat written > {writes}\nexit {code}\n")
    path.chmod(0o755)


def stored(db):
    """Each run's status, and the keys of its rejects."""
    store(db, *published())
    runs = sorted(rows(db, "job_control"), key=lambda run: run.first_event_at)
    found = {run.run_id: rows(db, "rejects", run_id=run.run_id) for run in runs}
    return [(run.status, sorted(one.record_key.get("order_id") for one in found[run.run_id])) for run in runs]


@pytest.fixture
def database_url(tmp_path):
    """One database is enough: these tests are of what the commands send."""
    return f"sqlite:///{tmp_path / 'ledger.db'}"


def test_a_file_and_a_pipe(db, shell, tmp_path):
    (tmp_path / "rejects.csv").write_text("order_id,errorCode\n1,ODD\n")
    (tmp_path / "rejects.csv.gz").write_bytes(gzip.compress(b"order_id,errorCode\n2,ODD\n"))
    shell(recipe("reject-files", "import") + recipe("reject-files", "pipe"))
    assert stored(db) == [("SUCCEEDED", ["1"]), ("SUCCEEDED", ["2"])]


def test_hop_keeps_its_exit_code_and_a_file_that_it_left_alone_adds_nothing(db, shell, tmp_path):
    errors = b"order_id,errorCount,errorDescriptions,errorFields,errorCodes\n1,1,odd,a,A\n1,1,odd,b,B\n"
    tool(tmp_path / "hop-run.sh", "orders_errors.csv", errors, code=3)
    shell(recipe("reject-files", "hop"), code=3)
    tool(tmp_path / "hop-run.sh", "elsewhere", b"")
    shell(recipe("reject-files", "hop"))
    assert stored(db) == [("FAILED", ["1"]), ("SUCCEEDED", [])]


@pytest.mark.parametrize("name", ["hop", "talend"])
def test_a_tool_that_wrote_no_file_keeps_its_own_status(db, shell, tmp_path, name):
    text = recipe("reject-files", "hop") if name == "hop" else recipe("reject-files", "talend")
    for script, code in (("true", 0), ("echo no database >&2; exit 3", 3)):
        for path in (tmp_path / "hop-run.sh", tmp_path / "load_orders_run.sh"):
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        shell(text, code=code)
    assert stored(db) == [("SUCCEEDED", []), ("FAILED", [])]
    assert rows(db, "job_control", status="FAILED")[0].message == "exit code 3: no database"


def test_a_missing_file_resolves_no_key_and_an_empty_one_does(db, shell, tmp_path):
    (tmp_path / "job.py").write_text("import etl_ledger\nwith etl_ledger.Ledger().run('j', checked_dataset='d'): pass")
    command = "etl-ledger run --job j -- sh -c 'python job.py && etl-ledger import {} --key order_id --dataset d'"
    (tmp_path / "bad.csv").write_text("order_id,errorCode\n1,ODD\n")
    (tmp_path / "empty.csv").touch()
    shell(f"{command.format('bad.csv')} && {command.format('misspelt.csv --rows-read 9')}")
    assert stored(db) == [("SUCCEEDED", ["1"]), ("SUCCEEDED", [])]
    assert {run.rows_read for run in rows(db, "job_control")} == {None, 9}
    assert rows(db, "bad_records")[0].state == "open"
    shell(command.format("empty.csv"))
    store(db, *published())
    assert rows(db, "bad_records")[0].state == "resolved"


@pytest.mark.parametrize("options", [(), ("--run-id", "r1")])
def test_a_missing_file_is_an_error_on_its_own(importer, tmp_path, options):
    with pytest.raises(LedgerError, match="No such file"):
        importer.events(tmp_path / "misspelt.csv", *options)


def test_talends_defaults(db, shell, tmp_path):
    written = '1;"Zoë;5 €;2;amount:wrong type;name:exceed max length\n2;Bo;6;23505;ERROR: no\n  Detail: x - Line: 1\n'
    tool(tmp_path / "load_orders_run.sh", "rejects.csv", written.encode("iso-8859-15"))
    shell(recipe("reject-files", "talend"))
    assert stored(db) == [("SUCCEEDED", ["1", "2"])]
    first = min(rows(db, "rejects"), key=lambda row: row.source_position)
    assert (first.error_count, "5 €" in str(first.record)) == (2, True)


def test_talends_log_is_in_local_time(db, shell, tmp_path):
    entry = "2026-01-05 09:00:00;a;a;a;SHOP;load_orders;Default;5;tDie;tDie_1;no file;4\n"
    (tmp_path / "failures.csv").write_text(entry)
    shell(recipe("reject-files", "talend-log"))
    assert stored(db) == [("FAILED", [])]
    assert rows(db, "job_control")[0].ended_at.isoformat() == "2026-01-05T00:00:00+00:00"


def test_informaticas_second_night_adds_its_own_line(db, shell, tmp_path):
    for added in ("0,D,1,D,Ann,D\n0,D,2,D,,N\n", "0,D,3,D,Cy,T\n"):
        with open(tmp_path / "orders.bad", "a") as file:
            file.write(added)
        shell(recipe("reject-files", "informatica"))
    assert stored(db) == [("SUCCEEDED", ["1", "2"]), ("SUCCEEDED", ["3"])]


def test_duckdbs_own_errors(db, shell, tmp_path):
    (tmp_path / "orders.csv").write_text("a,b\n1,2\nx,y\n3,z\n")
    with duckdb.connect() as duck:
        read = "FROM read_csv(?, columns = {'a': 'INT', 'b': 'INT'}, header = true, store_rejects = true)"
        duck.execute(read, [str(tmp_path / "orders.csv")]).fetchall()
        duck.table("reject_errors").write_parquet(str(tmp_path / "reject_errors.parquet"))
    shell(recipe("reject-files", "duckdb"))
    store(db, *published())
    found = [(row.source_position, row.raw, [error["field"] for error in row.errors]) for row in rows(db, "rejects")]
    assert sorted(found) == [("3", b"x,y", ["a", "b"]), ("4", b"3,z", ["b"])]
