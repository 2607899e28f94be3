import json
import stat
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import openpyxl
import pytest

from etl_ledger.errors import LedgerError
from etl_ledger.reports.parsing import parse_key, parse_time
from tests.reading import judge
from tests.support import cli, reject, rows, status, store

HOSTILE = "[red]x\x1b[2J\x9b|<b>[a](http://b)"


def listed(command, *arguments, name):
    return [item[name] for item in json.loads(command(*arguments, "--json"))]


def test_times_are_ages_or_local_unless_they_give_an_offset(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert parse_time("2024-03-02") == parse_time("2024-03-01T15:00Z") == datetime(2024, 3, 1, 15, tzinfo=UTC)
    finally:
        time.tzset()
    before, moment = datetime.now(UTC), parse_time("90m")
    assert before <= moment + timedelta(minutes=90) <= datetime.now(UTC)


def test_a_key_is_pairs():
    assert parse_key(["a=1=2", "b="]) == {"a": "1=2", "b": ""}
    for pairs in (["42"], ["=1"], ["a=1", "a=2"]):
        with pytest.raises(LedgerError):
            parse_key(pairs)


def test_the_commands_load_no_database_or_web_library_until_they_run():
    code = "import sys, etl_ledger.cli.main; print({'sqlalchemy', 'fastapi', 'xlsxwriter'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_runs_are_listed_filtered_and_acknowledged(command, nights):
    assert listed(command, "runs", name="run_id") == ["bad", "r1", "good"]
    assert listed(command, "runs", "--status", "failed,lost", name="run_id") == ["bad"]
    assert listed(command, "runs", "--owner", "sales", "--until", "12h", name="run_id") == ["good"]
    assert command("runs", "ack", "orders", "--note", "reloaded") == "Acknowledged run bad of orders.\n"
    assert " ".join(command("runs", "-n", 1).splitlines()[1].split()[2:]) == "orders FAILED (ack) 10s 100 90 3 bad"


def test_explain_says_it_on_one_screen(db, nights):
    lines = [" ".join(line.split()) for line in cli("explain", "orders").stdout.splitlines()]
    assert len(lines) <= 30
    expected = {"orders FAILED", "Failed step load", "Message duplicate key", "SQLSTATE 23505"}
    assert expected | {"Log https://logs.example/bad"} <= set(lines)
    assert "Rows 7 rows unaccounted for: 100 read, 90 written + 3 rejected." in lines
    assert "1 NEW validate NO_PRODUCT sku order_id=3 sku=A1 it is wrong" in lines
    refusal = cli("explain", "order", code=1).stderr
    assert refusal == "etl-ledger: there is no job 'order'; `etl-ledger runs` lists the runs of each\n"


def test_users_text_stays_text_in_a_terminal_in_markdown_and_in_html(db, command):
    store(db, reject(1, HOSTILE, job=HOSTILE, key={"k": HOSTILE}), status("FAILED", 2, job=HOSTILE, message=HOSTILE))
    judge(db)
    lists = (["runs"], ["rejects"], ["records"], ["incidents"])
    for arguments in (*lists, ["incidents", "show", 1], ["explain", HOSTILE], ["report", "--since", "1d"]):
        assert r"[red]x\x1b[2J\x9b|" in command(*arguments)
        assert not {"\x1b", "\x9b"} & set(command(*arguments) + command(*arguments, "--json"))
    assert listed(command, "runs", name="job") == [HOSTILE]
    assert r"\|\<b\>\[a\](http\://b)" in command("report", "--since", "1d", "--format", "markdown")
    assert "|&lt;b&gt;" in command("report", "--since", "1d", "--format", "html")


def test_rejects_are_listed_and_exported_to_a_private_file(command, nights, tmp_path):
    assert listed(command, "rejects", "--key", "1", name="run_id") == ["bad", "good"]
    assert listed(command, "rejects", "--batch", "tue", "--field", "sku", name="record_key") == [{"order_id": "3"}]
    assert len(command("rejects", "export", "--run", "bad", "--format", "jsonl").splitlines()) == 3
    command("rejects", "export", "--code", "NEGATIVE", "-o", file := tmp_path / "out.xlsx")
    assert [row[0] for row in openpyxl.load_workbook(file).active.values] == ["order_id", 1, 1, 2]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_records_are_resolved_and_ignored_by_key_id_or_filter(db, command, nights):
    assert command("records", "resolve", "--key", "order_id=1", "--note", "fixed") == "Resolved 1 record.\n"
    (late,) = listed(command, "records", "--source", "late.csv", name="id")
    assert command("records", "ignore", late, "--note", "test row") == "Ignored 1 record.\n"
    assert listed(command, "records", "list", name="record_key") == [{"order_id": "2"}]
    assert command("records", "unignore", "--job", "orders", "--note", "real") == "Unignored 1 record.\n"
    assert len(command("records", "export").splitlines()) == 3
    assert command("records", "resolve", "--job", "orders", "--all", "--note", "reloaded") == "Resolved 2 records.\n"
    assert [entry.note for entry in rows(db, "audit_log")] == ["fixed", "test row", "real", "reloaded", "reloaded"]


def test_a_command_that_is_unclear_is_refused_and_changes_nothing(db, command, nights, tmp_path):
    refusals = {
        ("records", "resolve", "--note", "n"): "name the records",
        ("records", "resolve", "--job", "orders", "--note", "n"): "add --all",
        ("records", "resolve", "--job", "", "--all", "--note", "n"): "is empty",
        ("records", "--job", "stock", "resolve", "--all", "--note", "n"): "options after `resolve`",
        ("records", "resolve", "--key", "99", "--note", "n"): "no open bad record",
        ("records", "resolve", "0" * 32, "--note", "n"): "no bad record",
        ("records", "resolve", "--key", "1", "--note", " "): "give a note",
        ("rejects", "export", "-o", tmp_path / "out.xls"): "give --format",
        ("rejects", "export", "-o", tmp_path / "none" / "out.csv"): "cannot write",
        ("rejects", "export", "--source", ""): "is empty",
        ("report", "--tz", "Mars"): "not a time zone",
        ("report", "--since", "1d", "--until", "2d"): "must start before",
    }
    for arguments, words in refusals.items():
        with pytest.raises(LedgerError, match=words):
            command(*arguments)
    assert rows(db, "audit_log") == []


def test_a_report_sums_a_batch_or_one_owners_period(command, nights, tmp_path):
    batch = json.loads(command("report", "--batch", "tue", "--json"))
    figures = [batch["totals"][name] for name in ("runs", "failures", "rows_read", "rejected", "completeness")]
    assert figures == [2, 1, 110, 3, 100 / 110]
    assert [(cause["code"], cause["rejects"]) for cause in batch["top_causes"]] == [("NEGATIVE", 2), ("NO_PRODUCT", 1)]
    assert [run["message"] for run in batch["failures"]] == ["duplicate key"]
    year = json.loads(command("report", "--since", "365d", "--owner", "sales", "--json"))
    assert [(job["job"], job["runs"]) for job in year["jobs"]] == [("orders", 2)]
    assert (len(year["trend"]), sum(row["rejected"] for row in year["trend"])) == (31, 4)
    command("report", "--batch", "tue", "-o", tmp_path / "report.html")
    assert "<td>duplicate key</td>" in (tmp_path / "report.html").read_text()


def test_a_day_is_the_users_own_even_when_the_clocks_change(db, command):
    edges = ["2024-10-26T21:59Z", "2024-10-26T22:00Z", "2024-10-27T22:59Z", "2024-10-27T23:00Z"]
    store(db, *(status("FAILED", run_id=edge, occurred_at=datetime.fromisoformat(edge)) for edge in edges))
    day = json.loads(command("report", "--day", "2024-10-27", "--tz", "Europe/Paris", "--json"))
    assert [run["run_id"] for run in day["failures"]] == [edges[2], edges[1]]
    assert [(row["to"], row["runs"]) for row in day["trend"][-2:]] == [("2024-10-26", 1), ("2024-10-27", 2)]
