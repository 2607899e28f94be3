import json
from datetime import UTC, datetime, timedelta

import pytest

from etl_ledger.errors import LedgerError
from tests.reading import judge
from tests.support import rows, status, store


def test_an_incident_is_listed_shown_noted_and_acknowledged(command, nights):
    line = " ".join(command("incidents").splitlines()[1].split())
    assert line.endswith("paging failed orders sales batch tue duplicate key")
    command("incidents", "note", 1, "--note", "looking")
    assert command("incidents", "ack", 1, "--note", "the feed is late") == "Acknowledged incident 1.\n"
    assert "closed already" in command("incidents", "ack", 1, "--note", "it came")
    assert json.loads(command("incidents", "--json")) == []
    assert [one["state"] for one in json.loads(command("incidents", "--all", "--json"))] == ["acknowledged"]
    for text in (command("incidents", "show", 1), command("explain", "orders")):
        assert all(part in text for part in ("23505", "3 reject", "looking", "the feed is late", "it came")), text


def test_runs_ack_takes_a_job_that_has_ended_no_run(db, command):
    store(db, status("STARTED", schedule="never"))
    judge(db)
    assert command("runs", "ack", "orders", "--note", "known") == "Acknowledged orders.\n"
    assert [incident.state for incident in rows(db, "incidents")] == ["acknowledged"]


def test_a_pause_says_its_exact_times_and_what_goes_on_alerting(db, command, nights):
    days = ("--from", "2099-12-25", "--until", "2099-12-27", "--tz", "Europe/Paris")
    assert command("pause", "--owner", "sales", *days, "--note", "holiday").splitlines() == [
        "Paused the jobs of sales from Fri 2099-12-25 00:00:00+01:00 until Sun 2099-12-27 00:00:00+01:00.",
        "It ends as 2099-12-27 begins, so that day is not covered.",
        "Incident 1 (orders failed) already alerts, and goes on until it is mended or acknowledged.",
    ]
    before = datetime.now(UTC)
    assert len(command("pause", "stock", "--until", "2h", "--note", "a move").splitlines()) == 1
    assert before <= rows(db, "pauses")[1].until - timedelta(hours=2) <= datetime.now(UTC)
    assert [pause["note"] for pause in json.loads(command("pause", "--list", "--json"))] == ["a move", "holiday"]
    assert command("resume", "--job", "stock") == "Ended 1 pause of the job stock.\n"
    assert [line.split()[0] for line in command("pause", "--list").splitlines()] == ["job", "sales"]


def test_an_unclear_command_is_refused_and_changes_nothing(db, command, nights):
    note = ("--note", "n")
    refusals = {
        ("pause", "orders", *note): "say when the pause ends",
        ("pause", "orders", "--until", "2h"): "give a note",
        ("pause", "--until", "2h", *note): "either a job or an owner",
        ("pause", "orders", "--job", "stock", "--until", "2h", *note): "name the job once",
        ("pause", "order", "--until", "2h", *note): "no job 'order'",
        ("pause", "orders", "--until", "soon", *note): "a time from now",
        ("pause", "orders", "--until", "2020-01-01", *note): "must end after",
        ("pause", "orders", "--list", "--until", "2h"): "pauses nothing",
        ("resume", "orders"): "no pause",
        ("incidents", "show", 9): "no incident 9",
        ("incidents", "ack", 9, *note): "no incident 9",
        ("incidents", "--all", "--state", "open"): "not both",
    }
    for arguments, words in refusals.items():
        with pytest.raises(LedgerError, match=words):
            command(*arguments)
    assert rows(db, "audit_log") == []
