"""Talend's tLogCatcher file."""

from datetime import timedelta

import pytest

from etl_ledger import LedgerError
from tests.support import at, rows, status, store

HEADER = "moment;pid;root_pid;father_pid;project;job;context;priority;type;origin;message;code\n"


def entry(root, message, kind="Java Exception", job="stock", origin="tMap_1", moment=None):
    moment = (moment or at(0)).astimezone()
    return f"{moment:%Y-%m-%d %H:%M:%S};p1;{root};{root};SHOP;{job};Default;6;{kind};{origin};{message};4\n"


@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "no header"])
def test_each_run_in_the_log_fails_with_its_first_failure(db, importer, header):
    cause = 'bad "sku; see\nthe log; twice\n'
    log = entry("warned", "slow", "tWarn") + entry("one", cause) + entry("two", "stop", "tDie", origin="tDie_1")
    log += entry("one", "Child job running failed", job="nightly", origin="tRunJob_1")
    store(db, *importer.events(importer.write(header + log)))
    runs = [(r.run_id, r.status, r.message, r.last_step, r.status_code, r.ended_at) for r in rows(db, "job_control")]
    assert sorted(runs) == [
        ("talend-one", "FAILED", cause.strip(), "stock.tMap_1", 4, at(0)),
        ("talend-two", "FAILED", "stop", "stock.tDie_1", 4, at(0)),
    ]
    assert ({run.run_kind for run in rows(db, "job_control")}, rows(db, "rejects")) == ({"LOAD"}, [])


def test_a_log_that_has_grown_gives_its_old_runs_the_same_events(importer):
    first = importer.events(importer.write(entry("one", "no")))
    assert importer.events(importer.write(entry("two", "no"), mode="ab"), "--whole")[:3] == first


def test_inside_a_run_only_the_new_failures_are_its_failed_steps(db, importer):
    for run_id, added in (("r1", entry("one", "no")), ("r2", ""), ("r3", entry("three", "slow", "tWarn"))):
        path = importer.write(added, mode="ab")
        steps = importer.events(path, "--run-id", run_id)
        store(db, status("STARTED", run_id=run_id), *steps, status("SUCCEEDED", 3500, run_id=run_id))
    ends = [(run.status, run.message) for run in rows(db, "job_control")]
    assert ends == [("FAILED", "no"), ("SUCCEEDED", None), ("SUCCEEDED", None)]


def test_a_failure_leaves_without_passwords_row_values_or_redacted_values(importer):
    said = "jdbc:postgresql://db/x?password=hunter2 iban=DE4450010517\n  Detail: Key (mail)=(ann@example.org) exists."
    sent = repr(importer.events(importer.write(entry("one", said)), "--redact", "iban"))
    assert [secret for secret in ("jdbc", "hunter2", "DE445", "ann@") if secret in sent] == ["jdbc"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("cut;short\n", "line 3 is no entry"),
        ("05/01/2026" + entry("two", "no")[10:], "yyyy-MM-dd"),
        (entry("two", "no", moment=at(0) + timedelta(days=3)), "line 3: occurred_at"),
    ],
    ids=["cut", "date", "ahead"],
)
def test_a_line_that_cannot_be_read_is_named_and_nothing_is_sent(importer, line, said):
    with pytest.raises(LedgerError, match=said):
        importer.events(importer.write(HEADER + entry("one", "no") + line))
    assert importer.sent == []
