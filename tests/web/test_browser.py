"""The console in real Chromium, served by `etl-ledger serve`."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.reading import judge
from tests.support import reject, rows, status, store
from tests.web.test_pages import add_letters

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


def test_an_open_page_learns_that_it_is_out_of_date_and_keeps_a_typed_note(db, page):
    store(db, status("STARTED", 30, run_id="again", batch_id="tue", occurred_at=datetime.now(UTC)))
    page.clock.install()
    page.goto("/incident?id=1")
    page.get_by_label("New note").fill("half a thought")
    expect(page.locator("time[data-age]").first).to_have_text("just now")
    store(db, status("FAILED", 31, run_id="again", occurred_at=datetime.now(UTC)))
    page.clock.fast_forward("10:30")
    expect(page.locator("time[data-age]").first).to_have_text("10 minutes ago")
    expect(page.get_by_text("Was running")).to_be_visible()
    page.get_by_role("button", name="Refresh").click()
    expect(page.get_by_text("Was running")).to_be_hidden()
    expect(page.get_by_label("New note")).to_have_value("half a thought")

    # Twice in one task, so that the first answer cannot come between.
    twice = "e => [1, 2].map(() => e.form.dispatchEvent(new Event('submit', { bubbles: true, cancelable: true })))"
    assert page.get_by_label("New note").evaluate(twice) == [True, False]
    page.get_by_label("New note").fill("a whole thought")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Your note is added.")
    page.reload()
    expect(page.get_by_role("status")).to_have_count(0)


def test_dead_letters_by_keyboard_and_on_a_phone(db, page):
    add_letters(db, *(b"garbage %d" % n for n in range(30)))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/dead-letters")
    expect(page.get_by_role("navigation", name="Sections").get_by_role("link").last).to_be_in_viewport(ratio=1)
    page.get_by_label("Tick dead letter 1", exact=True).press("Space")
    for _ in range(20):
        page.keyboard.press("Shift+Tab")
        bar, focused = page.locator(".sticky").bounding_box(), page.locator(":focus").bounding_box()
        assert focused["y"] >= bar["y"] + bar["height"]
    for key in ("Enter", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("Discarded 1 message.")).to_be_visible()
    page.get_by_text("Tick all").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_text("29 messages still cannot be stored")).to_be_visible()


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
            tables = page.locator("table.cards").evaluate_all("all => all.map(t => t.getBoundingClientRect().right)")
            assert max(tables, default=0) <= width, (path[:12], width)
