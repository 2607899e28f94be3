"""The job's side of a repair."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

from etl_ledger import Ledger, LedgerError
from etl_ledger.events.hints import REPAIRED_THROUGH
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.producer.repair import client
from tests.servers.local import free_port, wait_for
from tests.servers.repairs import desk_for
from tests.support import COMMAND, cli, environment, only, published, python, rows

ROWS = [{"id": n, "amount": n} for n in range(1, 6)]
TOKEN = "open-sesame"
REPAIR = ("repair", "--job", "orders", "--dataset", "ods.orders")


@pytest.fixture
def desk(topics, monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("ETL_LEDGER_TOKEN", f"{TOKEN}\n")
    with desk_for(monkeypatch) as desk:
        desk.send_back(*ROWS)
        yield desk


def repair(**options):
    return Ledger().repair("orders", dataset="ods.orders", **options)


def ends():
    """Each repair's status, and the position that it was through with."""
    found = (event for event in only(JobStatus, published()) if REPAIRED_THROUGH in event.attributes)
    return [(event.status, int(event.attributes[REPAIRED_THROUGH])) for event in found]


def test_a_repair_is_a_run_of_its_own_that_reads_its_rows_page_by_page(desk, monkeypatch, tmp_path):
    monkeypatch.setenv("ETL_LEDGER_JOB", "orders")
    monkeypatch.setenv("ETL_LEDGER_RUN_ID", "outer")
    desk.rows[0] = ({"id": "1"}, '{"id": 1, "amount": 0.10, "big": 123456789012345678901234567890}')
    with repair() as run:
        reading = run.rows()
        first = next(reading)
        assert (first["amount"].as_tuple(), first["big"] % 100) == (Decimal("0.10").as_tuple(), 90)
        assert (len(desk.requests), type(first), list(reading)) == (1, dict, ROWS[1:])
        desk.send_back(*ROWS, {"id": 6})
        assert len(list(run.rows())) == 5
        assert TOKEN.encode() not in pickle.dumps((run._origin, run._reporter.destination()))
    headers, body = desk.requests[0]
    assert headers["Authorization"] == f"Bearer {TOKEN}"
    assert body == {"job": "orders", "run_id": run.run_id, "dataset": "ods.orders", "after": 0}
    start = published()[0]
    assert (start.status, start.run_kind, start.parent_run_id) == ("STARTED", "REPAIR", "outer")
    assert (start.silence_limit_seconds, ends(), list((tmp_path / "tmp").iterdir())) == (120, [("SUCCEEDED", 5)], [])
    with pytest.raises(LedgerError, match="inside its `with` block"):
        list(run.rows())


def test_its_end_says_which_rows_it_was_through_with(desk, caplog):
    with repair():
        pass
    with repair() as run:
        next(row for row in run.rows() if row["id"] == 3)
    assert "leaves the rows after the first 2 for the next" in caplog.text
    with repair(redact="pin", attributes={"pin": "5"}) as run:
        list(run.rows())
    with repair() as run, suppress(ValueError), run.child("part_of_it"):
        raise ValueError(len(list(run.rows())))
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with repair() as run:
            list(run.rows())
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert ends() == [("SUCCEEDED", position) for position in (0, 2, 5, 0, 0)]


def test_a_reject_goes_to_the_record_that_was_sent_back(desk, monkeypatch):
    monkeypatch.setenv("ETL_LEDGER_REDACT_SECRET", "secret")
    desk.rows = [({"id": "typo"}, '{"id": 1}'), ({"ssn": "hmac:abc"}, '{"ssn": "123456789"}')]
    with repair(redact="ssn") as run, run.step("check") as step:
        first, second = run.rows()
        step.reject(first | {"more": 1}, code="A")
        run.reject(second, code="B")
        run.reject({"id": 99}, code="C")
        run.reject(first, key="id", dataset="own", code="D")
    assert [(event.dataset, event.key) for event in only(Reject, published())] == [
        ("ods.orders", {"id": "typo"}),
        ("ods.orders", {"ssn": "hmac:abc"}),
        ("ods.orders", {"id": "99"}),
        ("own", {"id": "1"}),
    ]


def test_it_waits_for_a_service_that_is_behind_or_busy(desk):
    desk.answers = [(409, "{}"), (503, "{}")]
    with repair() as run:
        assert list(run.rows()) == ROWS


def test_a_service_that_gives_no_rows_fails_the_run_and_the_token_is_never_shown(desk, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 1)
    causes = {
        "has not heard of this run; check that ETL_LEDGER_KAFKA": [(409, "{}")] * 100,
        "this run is LOST": [(400, '{"detail": "this run is LOST"}')],
        "no such token: …; check ETL_LEDGER_TOKEN": [(401, json.dumps({"detail": f"no such token: {TOKEN}"}))],
        "redirects": [(307, "")],
        "does not answer as etl-ledger does": [(200, "<html>")],
    }
    for said, desk.answers in causes.items():
        with pytest.raises(LedgerError, match=said), repair():
            pytest.fail("the block has run")
    monkeypatch.setenv("ETL_LEDGER_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(LedgerError, match=r"cannot be reached \(Connection refused\); check ETL_LEDGER_URL"), repair():
        pass
    assert (ends(), TOKEN in repr(published())) == ([("FAILED", 0)] * 6, False)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "set ETL_LEDGER_URL"),
        ({"url": "ledger:8080"}, "ETL_LEDGER_URL: give"),
        ({"url": f"https://me:{TOKEN}@127.0.0.1"}, "ETL_LEDGER_URL: give"),
        ({"url": f"http://127.0.0.1:{TOKEN}"}, "ETL_LEDGER_URL: give"),
        ({"url": "http://127.0.0.1", "token": f"{TOKEN}\nmore"}, "ETL_LEDGER_TOKEN"),
    ],
)
def test_a_bad_setting_stops_only_a_repair(settings, said):
    assert Ledger(**settings).run("orders").job == "orders"
    with pytest.raises(LedgerError, match=said) as raised:
        Ledger(**settings).repair("orders")
    assert TOKEN not in str(raised.value)


def test_with_nothing_waiting_the_command_is_not_started(desk):
    desk.rows, desk.more = [], {"held": 3, "elsewhere": [{"dataset": "orders", "rows": 1200}]}
    done = cli(*REPAIR, "--", "false")
    assert "other repairs hold 3" in done.stderr
    assert "1,200 wait for the dataset 'orders'" in done.stderr
    assert (ends(), published()[-1].message in done.stderr) == ([("SKIPPED", 0)], True)


def test_the_command_gets_the_exact_rows_in_a_private_file(desk, tmp_path):
    first = r'{"id":1,"a":1.50e3,"b":"","c":null,"d":"=x\"\n"}'
    desk.rows = [({"id": "1"}, first), ({"id": "2"}, '{"id": 2,\n "e": [true]}')]
    script = 'cp "$ETL_LEDGER_ROWS" copy; ls -l "$ETL_LEDGER_ROWS"; echo "token: $ETL_LEDGER_TOKEN."'
    done = cli(*REPAIR, "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.stdout[:10], "token: ." in done.stdout, done.stderr) == ("-rw-------", True, "")
    csv = b'"id","a","b","c","d","e"\r\n"1","1.50e3","",,"=x""\n",\r\n"2",,,,,"[true]"\r\n'
    assert (tmp_path / "copy").read_bytes() == csv
    cli(*REPAIR, "--format", "jsonl", "--", "sh", "-c", f"{script}; exit 3", cwd=tmp_path, code=3)
    assert (tmp_path / "copy").read_text() == first + '\n{"id":2,"e":[true]}\n'
    assert (ends(), list((tmp_path / "tmp").iterdir())) == ([("SUCCEEDED", 2), ("FAILED", 0)], [])


def test_what_a_tool_imports_or_emits_goes_to_the_records_each_time(desk, tmp_path):
    (tmp_path / "bad.csv").write_text("id,amount,error_code\n2,2,LATE\n")
    emitted = json.dumps({"record": {"id": 3, "amount": 3}, "errors": [{"code": "ODD"}]})
    cli(*REPAIR, "--", "sh", "-ec", f"{COMMAND} import bad.csv; {COMMAND} emit", input=emitted, cwd=tmp_path)
    assert [(e.dataset, e.key["id"]) for e in only(Reject, published())] == [("ods.orders", "2"), ("ods.orders", "3")]
    assert "Imported 1 rejects into the run" in cli(*REPAIR, "--", COMMAND, "import", "bad.csv", cwd=tmp_path).stdout
    assert ends() == [("SUCCEEDED", 5)] * 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_is_stopped_resolves_nothing_and_leaves_nothing(desk, tmp_path, number):
    script = "trap 'exit 0' TERM; echo \"$ETL_LEDGER_ROWS\"; sleep 100 & wait"
    command = [COMMAND, *REPAIR, "--", "sh", "-c", script]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, start_new_session=True) as wrapper:
        path = Path(os.fsdecode(wrapper.stdout.readline().strip()))
        assert path.exists()
        wrapper.send_signal(number)
        wrapper.communicate(timeout=60)  # its output ends only when the command has ended too
    wait_for(lambda: not path.parent.exists())
    assert ends() == ([("SUCCEEDED", 0)] if number == signal.SIGTERM else [])


def test_a_forked_worker_finds_its_rows_records_and_leaves_the_repair_whole(desk):
    desk.rows[0] = ({"id": "typo"}, '{"id": 1}')
    python("""
        import os, sys
        with Ledger().repair("orders") as run:
            for row in run.rows():
                if row["id"] == 1 and not os.fork():
                    run.reject(row, code="A")
                    sys.exit()
                if row["id"] == 1:
                    os.wait()
            assert run.folder.exists()
    """)
    assert ([(e.dataset, e.key) for e in only(Reject, published())], ends()) == (
        [(None, {"id": "typo"})],
        [("SUCCEEDED", 5)],
    )


def test_a_repair_removes_the_folder_of_a_killed_one_and_no_other(desk, tmp_path):
    (killed := tmp_path / "tmp" / "etl-ledger-repair-killed").mkdir()
    (killed / "lock").write_text("\n")
    with repair() as running, repair():
        assert (killed.exists(), running.folder.exists()) == (False, True)


def test_with_the_real_service_a_tools_rejects_stay_open_and_its_other_rows_are_resolved(service, tmp_path):
    with Ledger().run("orders") as run:
        for id_ in ("1", "2x"):
            run.reject({"id": id_, "amount": "12,90"}, key="id", dataset="ods.orders", code="NOT_A_NUMBER")
    for record in service.wait_for_rows("bad_records", 2):
        corrected = {"id": record.record_key["id"][0], "amount": "12.90"}
        body = {"ids": [record.id.hex()], "set": corrected, "note": "a test", "yes": True}
        service.http.post("/api/v1/records/send-back", json=body).raise_for_status()
    script = f'printf "id,amount,error_code\\n2,12.90,LATE" > bad.csv; {COMMAND} import bad.csv; cat "$ETL_LEDGER_ROWS"'
    assert '"1","12.90"' in cli(*REPAIR, "--", "sh", "-ec", script, cwd=tmp_path, url=service.url).stdout
    service.wait_for_rows("corrections", state="loaded")
    records = {r.record_key["id"]: (r.state, r.errors[0]["code"]) for r in rows(service.db, "bad_records")}
    assert records == {"1": ("resolved", "NOT_A_NUMBER"), "2x": ("open", "LATE")}


def test_a_repair_redacts_what_the_job_does_from_whichever_page_says_so(desk):
    desk.send_back(*({"id": n, "email": f"typed{n}@x.org" if n > 2 else None} for n in range(1, 6)))
    desk.hidden = {3: ["email"]}
    with repair() as run, run.step("early") as step, run.child("part_of_it") as child:
        *_, third, fourth, fifth = run.rows()
        step.reject(third, code="A", message=f"{third['email']} bounces")
        child.reject(fourth, code="B")
        child.fail(f"no answer from {fifth['email']}")
        run.fail(f"no answer from {fifth['email']}")
    assert [(e.key["id"], json.loads(e.record)["email"]) for e in only(Reject, published())] == [
        ("3", "[redacted]"),
        ("4", "[redacted]"),
    ]
    assert "typed" not in repr(published())


def test_a_worker_that_was_forked_before_that_page_redacts_too(desk):
    desk.hidden = {3: ["amount"]}
    python("""
        import os, sys
        reading, writing = os.pipe()
        with Ledger().repair("orders") as run:
            if not os.fork():
                os.read(reading, 1)
                run.reject({"id": 3, "amount": 3}, code="A")
                sys.exit()
            list(run.rows())
            os.write(writing, b".")
            os.wait()
    """)
    assert [json.loads(event.record)["amount"] for event in only(Reject, published())] == ["[redacted]"]


def test_under_the_command_nothing_reports_what_the_job_redacts(desk, tmp_path):
    desk.send_back(*({"id": n, "email": f"typed{n}@x.org"} for n in range(1, 5)))
    desk.hidden = {1: ["email", "not_in_the_file"]}
    (tmp_path / "bad.csv").write_text("id,email,error_code\n1,typed1@x.org,LATE\n")
    (tmp_path / "job.py").write_text(
        "import etl_ledger\nwith etl_ledger.Ledger().run() as run: run.reject({'id': 4, 'email': 'typed4@x.org'})"
    )
    events = [
        {"record": {"id": 2, "email": "typed2@x.org"}, "errors": [{"message": "typed2@x.org bounces"}]},
        {"record": {"id": 3, "email": "typed3@x.org"}, "key": {"id": "own"}},
        {"status": "RUNNING", "message": "at email=typed3@x.org"},
    ]
    script = f'{COMMAND} import bad.csv; {COMMAND} emit; {sys.executable} job.py; cat "$ETL_LEDGER_ROWS" >&2; exit 3'
    cli(*REPAIR, "--", "sh", "-ec", script, input=json.dumps(events), cwd=tmp_path, code=3)
    assert sorted(event.key["id"] for event in only(Reject, published())) == ["1", "2", "4", "own"]
    assert "typed" not in repr(published())
    cli(*REPAIR, "--", "sh", "-c", 'cat "$ETL_LEDGER_ROWS" >&2; exit 3', code=3)
    assert "typed" not in repr(published())


def test_the_empty_cells_of_a_text_file_come_back_as_empty_cells(desk):
    desk.send_back({"id": "1", "qty": "", "note": None}, {"id": 2, "qty": None, "note": ""})
    done = cli(*REPAIR, "--", "sh", "-c", 'cat "$ETL_LEDGER_ROWS"')
    assert done.stdout.splitlines()[1:] == ['"1",,', '"2",,""']
