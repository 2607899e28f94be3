"""What a job declares for its incidents, from the library and from the commands."""

import json
import sys
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from etl_ledger import Ledger
from etl_ledger.cli.main import app
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import ADDED_IN_VERSION_2, JobStatus
from tests.support import COMMAND, cli, only, published, rows, store

pytestmark = pytest.mark.usefixtures("topics")


def new_fields(event):
    return [getattr(event, name) for name in ADDED_IN_VERSION_2]


def work():
    return {e.job: (e.part, e.run_kind) for e in only(JobStatus, published()) if e.status != "RUNNING"}


def test_the_keywords_reach_the_store_and_a_later_run_clears_them(db):
    limits = {"retry_grace_seconds": "90", "max_duration_seconds": timedelta(days=10**5), "min_rows": "1,000"}
    with Ledger().run("j", part=0, run_kind="import", cumulative="YES", severity=" Warning", **limits):
        pass
    store(db, *published())
    (run,), (job,) = rows(db, "job_control"), rows(db, "jobs")
    assert (run.part, run.run_kind) == ("0", "IMPORT")
    assert [getattr(job, name) for name in ADDED_IN_VERSION_2[2:]] == [True, 90, 2**31 - 1, 1000, "warning"]

    with Ledger().run("j", cumulative=False, severity="", **dict.fromkeys(limits, -(10**12))):
        pass
    store(db, *published())
    assert [getattr(rows(db, "jobs")[0], name) for name in ADDED_IN_VERSION_2[2:]] == [False, None, None, None, None]


def test_a_bad_value_is_logged_by_name_and_the_run_is_reported(caplog):
    warn_once.cache_clear()
    with Ledger().run("j", part="x" * 600, **dict.fromkeys(ADDED_IN_VERSION_2[1:], object())):
        pass
    part, *others = new_fields(published()[-1])
    assert (len(part.encode()) <= 500, others) == (True, [None] * 6)
    assert [name for name in ADDED_IN_VERSION_2 if f"{name} " not in caplog.text] == []


def test_a_child_does_its_parents_part_and_kind_of_work_unless_it_names_its_own():
    with Ledger().run("driver", part="eu", run_kind="REPAIR", min_rows=5) as run:
        with run.child("same", part=None) as child, child.child("grandchild"):
            pass
        with run.child("own", part=0, run_kind="load"), run.child("whole", part="") as whole, whole.child("under"):
            pass
    inherited = dict.fromkeys(["driver", "same", "grandchild"], ("eu", "REPAIR"))
    assert work() == inherited | {"own": ("0", "LOAD"), "whole": (None, "REPAIR"), "under": (None, "REPAIR")}
    assert {event.job for event in published() if event.min_rows} == {"driver"}


def test_all_that_runs_inside_the_command_does_its_part(tmp_path):
    (tmp_path / "bad.csv").write_text("id,errorCode\n1,X\n")
    job = (
        "from etl_ledger import Ledger\n"
        "with Ledger().run() as run, run.child('child'), Ledger().run('library'), Ledger().join('other', 'r'): pass"
    )
    script = (
        '"$0" -c "$1" && "$2" run --job nested -- "$2" import bad.csv --job imported'
        """ && echo '{"job": "emitted", "status": "failed"}' | "$2" emit"""
    )
    options = "--part eu --run-kind Repair --cumulative --retry-grace-seconds 0 --max-duration-seconds -1 --min-rows 7"
    command = ["sh", "-c", script, sys.executable, job, COMMAND]
    cli("run", "--job", "n", *options.split(), "--severity", "", "--", *command, cwd=tmp_path)
    events = published()
    assert new_fields(next(e for e in events if e.job == "n")) == ["eu", "REPAIR", True, 0, -1, 7, ""]
    inherited = dict.fromkeys(["n", "child", "library", "nested", "emitted"], ("eu", "REPAIR"))
    assert work() == inherited | {"imported": ("eu", "IMPORT")}
    assert {(e.part, e.run_kind) for e in events if e.job == "other"} == {(None, None)}


@pytest.mark.parametrize(("option", "value"), [("--run-kind", "x"), ("--severity", "high"), ("--min-rows", "9" * 20)])
def test_a_bad_option_is_named(option, value):
    done = CliRunner().invoke(app, ["run", "--job", "n", option, value, "--", "true"])
    assert (done.exit_code, option in done.output, published()) == (2, True, [])


@pytest.mark.parametrize(
    ("name", "options", "kinds"),
    [
        ("bad.csv", [], ["IMPORT", "IMPORT"]),
        ("bad.csv", ["--run-kind", "load"], ["LOAD", "LOAD"]),
        ("bad.csv", ["--run-id", "r", "--rows-read", "5"], [None]),
        ("run_results.json", [], ["LOAD", "LOAD"]),
    ],
)
def test_only_a_reject_file_on_its_own_is_an_import(tmp_path, name, options, kinds):
    results = {"metadata": {"invocation_id": "i", "generated_at": "2026-01-01T00:00:00Z"}, "results": []}
    (tmp_path / name).write_text("id,errorCode\n1,X\n" if name == "bad.csv" else json.dumps(results))
    done = CliRunner().invoke(app, ["import", str(tmp_path / name), "--job", "j", "--dry-run", *options])
    events = map(json.loads, done.stdout.splitlines())
    assert [event.get("run_kind") for event in events if "status" in event] == kinds
