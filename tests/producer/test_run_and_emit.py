"""`run` and `emit`, and the recipes that stand on them."""

import json
import os
import signal
import subprocess
import sys

import psycopg
import pytest

from etl_ledger.events.model import JobStatus, Reject
from tests.servers.local import jars, program
from tests.servers.postgres import fresh_database, postgres_program
from tests.support import COMMAND, ROOT, T0, cli, only, published, required, rows

pytestmark = pytest.mark.usefixtures("topics")


def test_output_and_the_exit_code_pass_through_and_the_tail_is_reported():
    script = "cat; printf 'ERROR: no\\nDETAIL:  Key (id)=(s3cret)\\nbye' >&2; exit 3"
    done = cli("run", "--job", "n", "--owner", "ops", "--batch", "b", "--", "sh", "-c", script, input="in", code=3)
    assert (done.stdout, done.stderr) == ("in", "ERROR: no\nDETAIL:  Key (id)=(s3cret)\nbye")
    start, end = published()
    assert (start.status, start.owner, start.batch_id) == ("STARTED", "ops", "b")
    assert (end.status, end.status_code, end.message) == ("FAILED", 3, "exit code 3: ERROR: no")
    assert (end.stack_trace, end.rows_rejected) == ("ERROR: no\nDETAIL:  [hidden]\nbye", None)


@pytest.mark.parametrize(
    ("arguments", "code", "status", "message"),
    [
        (["--success-codes", "0,1", "--", "false"], 1, "SUCCEEDED", None),
        (["--no-stderr", "--", "sh", "-c", "echo private >&2; exit 2"], 2, "FAILED", "exit code 2"),
        (["--", "no-such-command"], 127, "FAILED", "cannot run no-such-command: No such file or directory"),
        (["--", "sh", "-c", "kill -9 $$"], -9, "FAILED", "killed by SIGKILL"),
    ],
)
def test_how_the_command_ended_is_the_runs_end(arguments, code, status, message):
    cli("run", "--job", "n", *arguments, code=code)
    end = published()[-1]
    assert (end.status, end.message, end.stack_trace) == (status, message, None)


def test_a_signal_reaches_the_command_which_decides_its_own_exit_code():
    script = "trap 'exit 7' TERM; echo up; while :; do sleep 0.1; done"
    with subprocess.Popen([COMMAND, "run", "--job", "n", "--", "sh", "-c", script], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        assert job.wait(60) == 7
    assert (published()[-1].status, published()[-1].status_code) == ("ABORTED", 7)


def test_the_library_and_emit_inside_it_join_the_run_or_become_its_children():
    job = (
        "from etl_ledger import Ledger\n"
        "with Ledger().run() as run: run.reject({'id': 1}); run.count(read=4)\n"
        "with Ledger().run('part'): pass"
    )
    script = f'"$0" -c "$1" && echo \'{{"code": "X"}}\' | {COMMAND} emit'
    cli("run", "--job", "n", "--run-id", "r", "--batch", "b", "--", "sh", "-c", script, sys.executable, job)
    events = published()
    assert [(e.job, e.run_id, e.batch_id) for e in only(Reject, events)] == [("n", "r", "b")] * 2
    told = [(e.job, e.status, e.parent_run_id) for e in only(JobStatus, events) if e.status != "RUNNING"]
    assert told == [
        ("n", "STARTED", None),
        ("part", "STARTED", "r"),
        ("part", "SUCCEEDED", "r"),
        ("n", "SUCCEEDED", None),
    ]
    assert any(event.rows_read == 4 for event in only(JobStatus, events))


def test_emit_takes_the_good_lines_and_names_each_bad_one():
    lines = [
        {"status": "started"},
        {"event_id": "1"},
        {"event_id": "2", "occurred_at": T0.isoformat(), "code": "C", "field": "f", "message": "m"},
        {"status": "failed", "rows_red": 1},
    ]
    text = "\n".join(map(json.dumps, lines)) + "\n\nnot json\n"
    said = cli("emit", "--job", "j", "--run-id", "r", input=text, code=1).stderr
    assert "line 2: occurred_at is missing" in said
    assert "line 4: 'rows_red' is not a field of JobStatus; did you mean rows_read?" in said
    assert "line 6: not a JSON object" in said
    reject, started = published()
    assert (reject.errors, started.status) == ([{"code": "C", "field": "f", "message": "m"}], "STARTED")


def test_the_stored_procedure_recipe_is_safe_to_run_again(service, postgres):
    recipe = ROOT / "examples/procedures"
    with fresh_database(postgres) as url:
        with psycopg.connect(url, autocommit=True) as conn:
            conn.execute((recipe / "load.sql").read_text())
            conn.execute("CALL load_orders(1)")
            conn.execute("INSERT INTO staged_orders VALUES ('1', '5'), ('2', '-1'), (E'x\\n\\\\', '1')")
            conn.execute("CALL load_orders(2)")
        with required():
            psql = [postgres_program("psql"), url, "-XAtq", "-v", "ON_ERROR_STOP=1", "-f", recipe / "report.sql"]
        for _ in range(2):
            cli("emit", input=subprocess.run(psql, check=True, capture_output=True, text=True).stdout)
    (failed,) = service.wait_for_rows("job_control", status="FAILED")
    assert (failed.run_id, failed.last_step, failed.sql_state, failed.message) == (
        "1",
        "average",
        "22012",
        "division by zero",
    )
    service.wait_for_rows("job_control", status="SUCCEEDED", rejects_stored=2, rows_read=3)
    service.wait_until_caught_up()
    assert sorted(row.errors[0]["code"] for row in rows(service.db, "rejects")) == ["22P02", "23514"]


def test_the_jvm_example_reports_through_apache_avro_and_kafka_clients(service, tmp_path):
    example = ROOT / "examples/jvm"
    with required():
        classpath, javac = f"{jars(example / 'pom.xml')}/*:{tmp_path}", program("javac", "default-jdk-headless")
    subprocess.run([javac, "-cp", classpath, "-d", tmp_path, example / "EtlLedger.java"], check=True)
    subprocess.run(["java", "-cp", classpath, "EtlLedger", ROOT / "schemas"], check=True, timeout=120)
    (row,) = service.wait_for_rows("rejects")
    assert (row.record_key, row.record, row.step) == ({"order_id": "42"}, '{"order_id":42,"amount":-1.50}', "validate")
    service.wait_for_rows("job_control", job="jvm_orders", status="SUCCEEDED", rows_read=100, rows_rejected=1)
    service.wait_for_rows("job_control", job="jvm_customers", status="FAILED", last_step="load", sql_state="23505")


@pytest.mark.parametrize(
    ("text", "shell", "code", "said"),
    [
        ('echo "no $1" >&2; exit 4\n', [], 4, "exit code 4: no shebang"),
        ("#!/bin/sh\r\ntrue\r\n", [], 127, "cannot run {0}: {0} has Windows line endings (CRLF)"),
        ("#!/usr/bin/env sh\r\ntrue\r\n", [], 127, "exit code 127: {0} has Windows line endings (CRLF)"),
        ("true\r\n", ["sh"], 127, "exit code 127: {0} has Windows line endings (CRLF)"),
        ("#!/no/such/shell -e\n", [], 127, "cannot run {0}: its interpreter /no/such/shell does not exist"),
        ("\x7fELF\0\0", [], 126, "cannot run {0}: Exec format error"),
    ],
    ids=["no shebang", "CRLF", "CRLF after env", "CRLF under sh", "no interpreter", "no script"],
)
def test_a_script_runs_as_under_cron_or_the_cause_is_named(tmp_path, text, shell, code, said):
    (script := tmp_path / "nightly").write_bytes(text.encode())
    script.chmod(0o755)
    done = cli("run", "--job", "n", "--", *shell, script, "shebang", code=code)
    assert published()[-1].message.startswith(said.format(script))
    assert said.format(script).partition(": ")[2] in done.stderr


@pytest.mark.parametrize(
    ("terminal", "tool", "number"),
    [
        (False, "trap 'sleep 0.3; echo tidied; exit' TERM", signal.SIGTERM),
        (True, "trap 'sleep 0.3; echo tidied; exit' TERM", signal.SIGTERM),
        (False, "trap '' TERM", signal.SIGTERM),
        (False, ":", signal.SIGKILL),
    ],
    ids=["a tool that tidies up", "on a terminal", "a tool that ignores it", "SIGKILL"],
)
def test_stopping_it_stops_the_tool_under_the_shell(terminal, tool, number):
    if terminal:
        with required():
            program("ps", "procps")  # on a terminal, `run` finds the descendants with it
    master, slave = os.openpty()
    launcher = (
        "import fcntl, termios\n"
        "from etl_ledger.cli.main import main\n"
        "from etl_ledger.producer.commands import process_group\n"
        "process_group.GRACE_SECONDS = 2\n"
        f"{terminal} and fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "main()"
    )
    tool += "; echo up; for _ in $(seq 600); do sleep 0.1; done; echo survived"
    command = [sys.executable, "-c", launcher, "run", "--job", "n", "--", "sh", "-c", 'sh -c "$0"; echo next', tool]
    with subprocess.Popen(command, stdin=slave, stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout.readline() == b"up\n"
        job.send_signal(number)
        assert job.stdout.read() == (b"tidied\n" if "tidied" in tool else b"")  # it ends with the last process
        assert job.wait() == -number
    for descriptor in (master, slave):
        os.close(descriptor)
    assert number == signal.SIGKILL or published()[-1].status == "ABORTED"
