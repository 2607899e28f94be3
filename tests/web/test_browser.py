"""The console in real Chromium, served by `etl-ledger serve`."""

import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.reading import judge
from tests.servers.local import program
from tests.support import reject, required, rows, status, store

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
expect.set_options(timeout=30_000)


@pytest.fixture
def page(nights, start_service):
    """Signed in, on the overview. Anything that the browser refuses or that a script throws fails the test."""
    with required():
        chromium = program("chromium")
    service = start_service(token="right")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=service.url, timezone_id="Asia/Tokyo")
        complaints = []
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.goto("/")
        expect(page.locator("html")).to_have_attribute("data-zone", "Asia/Tokyo")
        page.get_by_label("Token").fill("right")
        page.get_by_label("Your name").fill("steward")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="1 job needs attention")).to_be_visible()
        yield page
        browser.close()
    assert [text for text in complaints if "401" not in str(text)] == []  # the login page's own status


def test_from_the_overview_to_a_bad_row_a_resolution_and_an_export(db, page, tmp_path):
    page.get_by_role("region", name="Open incidents").get_by_role("link").click()
    expect(page.get_by_text("It is paging sales.")).to_be_visible()
    page.get_by_label("Why it is acknowledged").fill("<b>the feed</b> is late")
    page.keyboard.press("Enter")
    expect(page.get_by_text("<b>the feed</b> is late")).to_be_visible()
    page.get_by_role("link", name="See the run").click()
    expect(page.get_by_role("heading", name="Failed in the step load")).to_contain_text("23505")
    page.get_by_role("link", name="order_id=3").click()
    expect(page.locator("tr.wrong")).to_have_text("sku A1 NO_PRODUCT it is wrong", use_inner_text=True)

    page.get_by_label("Note").fill("product added")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Resolved by steward")).to_be_visible()

    page.get_by_role("link", name="Bad records").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Excel").click()
    download.value.save_as(file := tmp_path / "open.xlsx")
    assert [row[:4] for row in openpyxl.load_workbook(file).active.values] == [
        ("order_id", "sku", "amount", "_error_codes"),
        (2, "A1", "-5.00", "NEGATIVE"),
        (1, "A1", "-5.00", "NEGATIVE"),
    ]

    page.get_by_label("Job", exact=True).fill("orders")
    page.keyboard.press("Enter")
    page.wait_for_url("/records?job=orders&state=open")
    page.get_by_label("Tick all on this page").check()
    page.get_by_label("Note").fill("test rows")
    page.get_by_role("button", name="Ignore").click()
    expect(page.get_by_role("status")).to_have_text("Ignored 2 records.")
    assert sorted(record.state for record in rows(db, "bad_records")) == ["ignored", "ignored", "resolved"]


def test_no_page_is_wider_than_its_window_even_with_long_names(db, page):
    long = "w" * 150
    names = {"job": long, "run_id": long, "batch_id": long}
    row = {"key": {long: long}, "record": f'{{"{long}": "{long}"}}', "step": long, "source": long, "dataset": long}
    store(db, reject(1, long, long, **names, **row), status("FAILED", 2, message=long, owner=long, **names))
    store(db, status("STARTED", 3, **names), status("STARTED", 4, **names), status("FAILED", 5, part=long, **names))
    judge(db)
    (incident,) = rows(db, "incidents", job=long, kind="failed")
    paths = ["/", "/runs", "/rejects", "/records", "/report?since=2d", f"/reject?id={rows(db, 'rejects')[-1].id}"]
    paths += ["/incidents", f"/incident?id={incident.id}"]
    for path in [*paths, f"/job?name={long}", f"/run?job={long}", f"/batch?id={long}"]:
        page.goto(path)
        for width in (360, 920, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path[:12], width)
