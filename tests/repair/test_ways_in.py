"""Sending back through the command and the API."""

import pytest
from typer.testing import CliRunner

from etl_ledger.cli.main import app
from etl_ledger.errors import LedgerError
from tests.repair.conftest import DATASET
from tests.support import rows


@pytest.fixture(autouse=True)
def _rejects(loop):
    loop.reject(1)
    loop.reject(2)
    loop.reject(3, code="OTHER")


def test_the_command_is_a_dry_run_until_yes(db, loop, command):
    asked = ["records", "send-back", "--job", "orders", "--code", "NEGATIVE", "--set", "amount=1.50"]
    shown = command(*asked)
    assert "orders  ods.orders  id=2  amount: '-1.50' -> '1.50'" in shown
    assert ("2 records can go back." in shown, rows(db, "corrections")) == (True, [])
    with pytest.raises(LedgerError, match="note"):
        command(*asked, "--yes")
    assert "Sent back 2 records." in command(*asked, "--note", "refunds", "--yes")
    assert "Withdrew 1 correction." in command("records", "withdraw", "--key", "1", "--note", "not this one")
    assert "withdrawn by" in command("records", "corrections", "--state", "withdrawn")
    assert loop.repair()[1] == ['{"id":2,"amount":1.50}']


def test_the_command_fails_if_a_record_cannot_go(db):
    done = CliRunner().invoke(app, ["records", "send-back", "--key", "1", "--set", "amont=1", "--note", "x", "--yes"])
    assert (done.exit_code, "cannot go back: the row has no column 'amont'" in done.stdout) == (1, True)


def test_a_corrected_export_goes_back_by_the_command_and_by_the_api(loop, command, web, tmp_path):
    command("records", "export", "--code", "OTHER", "-o", file := tmp_path / "wrong.csv")
    file.write_bytes(file.read_bytes().replace(b"-1.50", b"7.25"))
    assert "amount: '-1.50' -> '7.25'" in command("records", "send-back", "--from", file)
    files = {"file": ("wrong.csv", file.read_bytes() + b"\r\n" * 2**20)}  # more than another request may send
    assert (
        web.post("/api/v1/records/send-back/upload", files=files, data={"note": "x", "yes": "true"}).json()["sent"] == 1
    )
    assert loop.repair()[1] == ['{"id":3,"amount":7.25}']


def test_the_api_previews_sends_and_hands_over(loop, web, api):
    def post(path, **body):
        return web.post(f"/api/v1{path}", json=body)

    shown = post("/records/send-back", code="NEGATIVE", set={"amount": "1.50"}).json()
    assert (shown["ready"], shown["items"][0]["changes"][0]["after"], api("/corrections")["items"]) == (2, "1.50", [])
    assert post("/records/send-back", preview=shown["preview"], note="refunds", yes=True).json()["sent"] == 2
    take = {"job": "orders", "run_id": "fix", "dataset": DATASET}
    assert post("/repairs/take", **take).status_code == 409
    loop.say("STARTED", "fix")
    loop.settle()
    assert '"row":{"id":1,"amount":1.50}' in post("/repairs/take", **take).text
    assert [one["note"] for one in api("/corrections", state="taken")["items"]] == ["refunds"] * 2


@pytest.mark.parametrize(
    "which", [{}, {"jbo": "orders"}, {"job": "orders", "code": ""}, {"job": "orders", "ids": ["1"]}]
)
def test_the_api_sends_nothing_for_a_choice_that_may_be_wider_than_was_meant(db, web, which):
    answer = web.post("/api/v1/records/send-back", json={"note": "x", "yes": True, **which})
    assert (answer.status_code, rows(db, "corrections")) == (400, [])


def test_the_ingest_token_takes_no_rows(client_for, database_url):
    web = client_for(database_url=database_url, token="reads", ingest_token="publishes")
    answer = web.post("/api/v1/repairs/take", json={}, headers={"Authorization": "Bearer publishes"})
    assert answer.status_code == 403
