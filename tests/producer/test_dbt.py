"""dbt's recorded files and output. tests/tools/test_dbt.py runs dbt itself."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from jinja2 import Environment
from typer.testing import CliRunner

from etl_ledger.adapters.dbt.log import command_in
from etl_ledger.cli.main import app
from etl_ledger.errors import LedgerError
from etl_ledger.events.codec.json_form import to_json
from etl_ledger.events.coverage import coverage_of
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.events.step_checks import check_of
from etl_ledger.producer.commands.dbt.target import claimed
from etl_ledger.producer.commands.dbt.warehouse import Query, Unread, template
from etl_ledger.producer.commands.run_command import RUN_STARTED
from tests.producer.dbt_scenes import Scene
from tests.servers.local import wait_for
from tests.support import COMMAND, cli, only, published, sample

CUSTOMER, STATUS, REFUNDS = "orders.customer:not_null", "orders.status:accepted_values", "orders:no_refunds"


def checked(events):
    return {check.dataset for event in only(JobStatus, events) if (check := check_of(event))} - {None}


def flagged(events, dataset):
    return [event for event in only(Reject, events) if event.dataset == dataset]


def step(events, name):
    return [event for event in only(JobStatus, events) if name in (event.step or "").split(".")][-1]


def answer_with(scene, column):
    return next(rows for rows in scene.answers if column in rows[0] and rows[0].get("customer") is None)


def test_stored_failures_are_flagged_rows_with_keys_and_exact_values():
    events = Scene("failing").events()
    assert sorted(event.key["order_id"] for event in flagged(events, CUSTOMER)) == ["1", "2", "3"]
    assert {event.disposition for event in only(Reject, events)} == {"FLAGGED"}
    (status,), (refund,) = flagged(events, STATUS), flagged(events, REFUNDS)
    assert (status.key, status.record) == ({"status": "lost"}, '{"status":"lost","n_records":1}')
    assert (status.errors[0]["code"], status.errors[0]["field"]) == ("accepted_values", "status")
    assert refund.record.startswith(
        '{"amount":-12345678901234567890.10,"email":"person5@example.com","note":{"fee":0.10}'
    )
    assert list(refund.key) == ["row"]
    assert (step(events, "orders").rows_written, step(events, "no_refunds").rows_written) == (40, None)
    assert step(events, "not_null_orders_customer").rows_rejected == 3
    assert checked(events) == {CUSTOMER, STATUS, REFUNDS, "orders.order_id:unique", "orders.order_id:not_null"}


def test_a_project_may_name_the_key():
    scene = Scene("failing")
    scene.node("orders")["config"]["meta"] = {"etl_ledger_key": "email"}
    assert flagged(scene.events(), REFUNDS)[0].key == {"email": "person5@example.com"}


@pytest.mark.parametrize("fault", ["cut", "own limit", "replaced", "unread", "not stored", "empty", "twin", "no key"])
def test_a_test_whose_bad_rows_are_not_all_known_resolves_nothing(fault):
    scene, options = Scene("failing"), {}
    test, answer = scene.node("not_null_orders_customer"), answer_with(scene, "order_id")
    match fault:
        case "cut":
            options = {"max_failing_rows": 2}
        case "own limit":
            test["config"]["limit"] = 3
        case "replaced":
            answer.pop()
        case "unread":
            scene.answers[scene.answers.index(answer)] = Unread("permission denied")
        case "not stored":
            scene.saved["run_results.json"]["args"]["store_failures"] = False
        case "empty":
            scene.saved["run_results.json"]["args"]["empty"] = True
        case "twin":
            scene.saved["manifest.json"]["nodes"]["test.shop.not_selected"] = test
        case "no key":
            options = {"redact": ["order_id"]}
    events = scene.events(**options)
    assert CUSTOMER not in checked(events)
    assert ("orders.order_id:unique" in checked(events)) == (fault != "empty")
    note = {"cut": "only 2 of its rows are flagged", "unread": "could not be read: permission denied"}.get(
        fault, "!= 0"
    )
    assert step(events, "not_null_orders_customer").message.endswith(note)
    assert len(flagged(events, CUSTOMER)) == {"cut": 2, "replaced": 2, "unread": 0, "not stored": 0}.get(fault, 3)


@pytest.mark.parametrize("case", ["as dbt names it", "under another name", "in an expression"])
def test_a_redacted_column_is_found_whatever_its_test_calls_it(monkeypatch, case):
    monkeypatch.setenv("ETL_LEDGER_REDACT_SECRET", "a long random text")
    scene = Scene("warning")
    if case == "under another name":
        scene.answers[0] = [{"odd": row["unique_field"]} for row in scene.answers[0]]
    elif case == "in an expression":
        test = scene.node("unique_large_orders_email")
        test["column_name"] = test["test_metadata"]["kwargs"]["column_name"] = "email || status"
    assert "twice" in "".join(map(to_json, scene.events()))
    events = scene.events(redact=["email"])
    assert "twice" not in "".join(map(to_json, events))
    assert len({str(event.key) for event in only(Reject, events)}) == 3


@pytest.mark.parametrize(
    ("name", "command", "own_files", "status", "said"),
    [
        ("clean", "build", True, "SUCCEEDED", ""),
        ("clean", "build --no-write-json", False, "SUCCEEDED", "its results were not found"),
        ("clean", "build --help", False, "SKIPPED", "loads and tests nothing"),
        ("warning", "build", True, "SUCCEEDED", "1 of 8 nodes warned; test.shop.unique_large_orders_email"),
        ("failing", "build", True, "FAILED", "exit code 1: 2 of 8 nodes failed; test.shop."),
        ("compile_error", "build", False, "FAILED", "exit code 2: Compilation Error\n  Model 'model.shop.broken'"),
        ("compile_error_json", "build", False, "FAILED", "exit code 2: Compilation Error\n  Model 'model.shop.broken'"),
        ("nothing", "build", True, "SKIPPED", "nothing to run"),
        ("docs", "docs generate", False, "SKIPPED", "loads and tests nothing"),
        ("docs", "retry", True, "SKIPPED", "nothing to run"),
        ("stale", "source freshness", True, "FAILED", "stale: its newest row was loaded 2 days 2 hours ago"),
        ("no_source", "source freshness", True, "FAILED", 'relation "raw.orders" does not exist'),
    ],
)
def test_the_run_says_what_dbt_did(name, command, own_files, status, said):
    end = Scene(name, command).outcome(own_files=own_files)
    assert end.status == status
    assert said in (end.message or "")


def test_dbts_output_is_the_trace_unless_the_job_redacts():
    assert "Done. PASS=3" in Scene("failing").outcome().stack_trace
    assert Scene("failing").outcome(redact=["email"]).stack_trace is None


def test_the_command_is_found_after_dbts_own_options():
    assert command_in(["--target", "test", "--quiet", "compile", "--select", "build"]) == "compile"


def test_a_tables_name_stays_text_in_the_template():
    asked = []
    sql = 'select * from "it\'s {{ 1 + 1 }} %} \\ LEAD 🙂"'
    Environment(extensions=["jinja2.ext.do"]).from_string(template([Query(sql, 5)])).render(
        execute=True,
        target={"type": "other"},
        get_limit_subquery_sql=lambda *query: query,
        run_query=lambda query: asked.append(query) or {"rows": []},
        print=str,
    )
    assert asked == [(sql, 5)]


@pytest.mark.parametrize(
    ("in_project", "arguments", "variables", "folder"),
    [
        ("", [], {}, "target"),
        ('target-path: "out dir"  # a comment\r\n', [], {}, "out dir"),
        ("target-path: out", [], {"DBT_TARGET_PATH": "env"}, "env"),
        ("", [], {"DBT_TARGET_PATH": "env", "DBT_ENGINE_TARGET_PATH": "new"}, "new"),
        ("", ["--target-path=flag", "--project-dir", ".."], {"DBT_TARGET_PATH": "env"}, "flag"),
    ],
)
def test_the_target_folder_is_the_one_that_dbt_uses(tmp_path, monkeypatch, in_project, arguments, variables, folder):
    (tmp_path / "dbt_project.yml").write_text(f"name: shop\n{in_project}")
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with claimed(arguments) as first, claimed(arguments) as second:
        assert (first.folder.resolve(), first.arguments) == (tmp_path / folder, arguments)
        assert (second.folder.parent, second.arguments[-1]) == (first.folder, str(second.folder))
    assert list(first.folder.iterdir()) == []


def imported(path, *options):
    done = CliRunner().invoke(
        app, ["import", str(path), "--job", "shop", "--format", "dbt", "--dry-run", *options], catch_exceptions=False
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("name", "command", "left", "status", "said"),
    [
        ("clean", "build", {}, "SUCCEEDED", ""),
        ("retry", "retry", {}, "SUCCEEDED", ""),
        ("nothing", "build", {}, "SKIPPED", "nothing to run"),
        ("interrupted", "build", {"log": False}, "ABORTED", "stopped before it had finished"),
        ("interrupted", "build", {"manifest": False}, "ABORTED", "stopped before it had finished"),
        ("stale", "source freshness", {}, "FAILED", "its error_after is 24 hours"),
        ("no_source", "source freshness", {}, "FAILED", 'relation "raw.orders" does not exist'),
    ],
)
def test_an_import_is_no_better_than_its_invocation(tmp_path, name, command, left, status, said):
    path = Scene(name, command).leave_files(tmp_path, **left)
    end = imported(path)[-1]
    assert end["status"] == status
    assert said in (end.get("message") or "")
    assert imported(path) == imported(path)
    ends_of_joined = [event["status"] for event in imported(path, "--run-id", "r") if not event.get("step")]
    assert ends_of_joined == ([status] if name in ("interrupted", "no_source") else [])


def test_a_large_projects_one_line_is_read(tmp_path):
    scene = Scene("clean")
    scene.saved["run_results.json"]["results"][0]["compiled_code"] = "x" * 20_000_000
    assert imported(scene.leave_files(tmp_path))[-1]["status"] == "SUCCEEDED"


def test_a_microbatch_model_is_no_sign_of_an_interrupt(tmp_path):
    scene = Scene("clean")
    scene.node("orders").update(compiled=False, config={"incremental_strategy": "microbatch"})
    assert imported(scene.leave_files(tmp_path))[-1]["status"] == "SUCCEEDED"


def test_a_file_that_is_stale_or_ran_nothing_is_refused(tmp_path, monkeypatch):
    for name in ("compile_error", "compile_error_json"):
        scene = Scene(name)
        scene.saved["log"] = scene.saved["log"].replace("` failed at", "")  # it was killed, or is still running
        path = scene.leave_files(tmp_path)
        (copy := tmp_path / "target/copy.json").write_bytes(path.read_bytes())
        for one in (path, copy):
            with pytest.raises(LedgerError, match=r"it is stale: .* a later `dbt build` has left no results"):
                imported(one)
    with pytest.raises(LedgerError, match="`dbt docs generate` wrote it"):
        imported(Scene("docs").leave_files(tmp_path))
    monkeypatch.setenv(RUN_STARTED, datetime.max.replace(tzinfo=UTC).isoformat())
    with pytest.raises(LedgerError, match="before this run began"):
        imported(Scene("clean").leave_files(tmp_path))


def test_the_public_samples_are_failed_runs_with_a_step_for_each_node():
    model, tests = (imported(sample(f"dbt/run_results_{name}.json")) for name in ("model_error", "tests_failed"))
    assert (model[-1]["status"], tests[-1]["status"]) == ("FAILED", "FAILED")
    assert "test_second_parallel_dbt_model: Database Error" in model[-1]["message"]
    assert [event["status"] for event in model].count("SKIPPED") == 1
    assert tests[-1]["message"].startswith("4 of 14 nodes failed")
    assert len({event.get("step") for event in tests} - {None}) == 14
    # An import of this file that is already stored has these ids.
    assert (model[0]["event_id"][-11:], model[1]["event_id"][-11:], model[-1]["event_id"][-9:]) == (
        "c79e0-start",
        "c79e0-0-end",
        "c79e0-end",
    )


# Plays a scene. Its first reading of rows fails, or hangs if the file `hang` exists.
PLAYER = """
import json, os, pathlib, sys, time
saved = json.loads(pathlib.Path("scene").read_text())
if sys.argv[1] == "compile":
    if os.path.exists("hang"):
        os.remove("hang")
        time.sleep(100)
    if not os.path.exists("asked"):
        pathlib.Path("asked").touch()
        sys.exit("02:00:00  Encountered an error:\\npermission denied")
    sys.exit(print(saved["answers"].partition("null\\n")[2]))
if saved["code"] != 2:
    saved["run_results.json"]["metadata"]["env"] = {
        name.removeprefix("DBT_ENV_CUSTOM_ENV_"): value for name, value in os.environ.items() if "DBT_ENV" in name
    }
    for name in ("run_results.json", "manifest.json"):
        pathlib.Path("target", name).write_text(json.dumps(saved[name]))
print(saved["output"], end="")
sys.exit(saved["code"])
"""


def playing(project, name):
    (project / "dbt_project.yml").touch()
    (project / "player.py").write_text(PLAYER)
    (project / "scene").write_text(json.dumps(Scene(name).saved))
    return ["dbt", "--job", "shop", "--run-id", name, "--dbt", f"{sys.executable} -S player.py", "build"]


def test_the_command_passes_dbt_through_and_believes_only_its_own_files(topics, tmp_path):
    done = cli(*playing(tmp_path, "failing"), code=1, cwd=tmp_path)
    assert done.stdout == Scene("failing").saved["output"]
    assert "could not be read: permission denied" in done.stderr
    assert len(only(Reject, published())) == 5 - len(Scene("failing").answers[0])
    cli(*playing(tmp_path, "compile_error"), code=2, cwd=tmp_path)
    start, *covered, end = (event for event in published() if event.run_id == "compile_error")
    assert [(one.command, one.succeeded) for one in map(coverage_of, covered)] == [("build", False)] * 2
    assert (start.status, end.status, end.status_code) == ("STARTED", "FAILED", 2)
    assert "'nowhere' which was not found" in end.message


def test_a_signal_while_rows_are_read_leaves_dbts_own_verdict(topics, tmp_path):
    (tmp_path / "hang").touch()
    with subprocess.Popen([COMMAND, *playing(tmp_path, "failing")], cwd=tmp_path, stdout=subprocess.PIPE) as job:
        job.stdout.close()  # as `| head` does
        wait_for(lambda: not (tmp_path / "hang").exists())
        os.kill(job.pid, signal.SIGTERM)
        assert job.wait(60) == 1
    events = published()
    assert [event.status for event in events if not event.step] == ["STARTED", "RUNNING", "RUNNING", "FAILED"]
    assert checked(events) == {"orders.order_id:unique", "orders.order_id:not_null"}


def test_a_file_from_before_the_enclosing_run_fails_it(topics, tmp_path):
    path = sample("dbt/run_results_model_error.json")
    cli("run", "--job", "shop", "--", COMMAND, "import", path, code=1)
    start, end = published()
    assert (start.status, end.status) == ("STARTED", "FAILED")
    assert "it is stale: dbt wrote it at 2021-07-28 12:09:48 UTC, before this run began" in end.message
