"""The console in real Chromium, served by `etl-ledger serve`."""

import pytest
from playwright.sync_api import expect

from tests.reading import judge
from tests.support import reject, rows, status, store

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def test_from_the_overview_to_an_acknowledgement_and_a_bad_row(db, page):
    page.get_by_role("region", name="Open incidents").get_by_role("link").click()
    expect(page.get_by_text("It is paging sales.")).to_be_visible()
    page.get_by_label("Why it is acknowledged").fill("<b>the feed</b> is late")
    page.keyboard.press("Enter")
    expect(page.get_by_text("<b>the feed</b> is late")).to_be_visible()
    page.get_by_role("link", name="See the run").click()
    expect(page.get_by_role("heading", name="Failed in the step load")).to_contain_text("23505")
    page.get_by_role("link", name="order_id=3").click()
    expect(page.locator("main")).to_contain_text("NO_PRODUCT")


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
