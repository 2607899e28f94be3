"""The whole way back in: real Kafka, PostgreSQL and Chromium."""

import psycopg
import pytest
from playwright.sync_api import expect

from tests.servers.local import wait_for
from tests.support import python, rows

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)

JOB = """
import os
from etl_ledger.load import in_range, load_rows

with {run} as run:
    load_rows(run, os.environ["ETL_LEDGER_DATABASE_URL"], "target", {rows}, checks=[in_range("amount", min=0)])
"""
SOURCE = [{"id": 1, "amount": "5.00", "zip": "01"}, {"id": 2, "amount": "-42.00", "zip": "007"}]


def test_a_row_that_is_corrected_in_the_console_is_loaded_and_resolved(db, real_kafka, page, database_url):
    with psycopg.connect(database_url, autocommit=True) as warehouse:
        warehouse.execute("CREATE TABLE target (id int PRIMARY KEY, amount numeric, zip text)")
        python(JOB.format(run='Ledger().run("sales")', rows=SOURCE))
        wait_for(lambda: rows(db, "bad_records", job="sales"))

        address = page.url.rstrip("/")
        page.goto("/records?job=sales")
        page.get_by_role("link", name="id=2").click()
        page.get_by_role("link", name="Correct and send back").click()
        page.get_by_label("amount", exact=True).fill("42.00")
        page.keyboard.press("Enter")
        expect(page.locator(".change")).to_have_text("amount -42.00 → 42.00", use_inner_text=True)
        page.get_by_label("Note").fill("the sign was wrong")
        page.get_by_role("button", name="Send back 1 record").dblclick()
        expect(page.get_by_role("status")).to_contain_text("Sent back 1 record.")

        python(
            JOB.format(run='Ledger().repair("sales", dataset="target")', rows="run.rows()"), url=address, token="right"
        )
        loaded = warehouse.execute("SELECT id, amount::text, zip FROM target ORDER BY id").fetchall()
    assert loaded == [(1, "5.00", "01"), (2, "42.00", "007")]
    wait_for(lambda: rows(db, "corrections", state="loaded") and rows(db, "bad_records", job="sales", state="resolved"))
    page.reload()
    page.get_by_role("link", name="id=2").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Resolved")
    expect(page.get_by_text("the sign was wrong")).to_be_visible()
