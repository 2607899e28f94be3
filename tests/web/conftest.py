import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers.local import program
from tests.support import required

expect.set_options(timeout=30_000)


@pytest.fixture
def page(nights, start_service):
    """Signed in, on the overview. Anything that the browser refuses or that a script throws fails the test.

    The service is on PostgreSQL, so mark the test `parametrize("database_url", ["postgresql"], indirect=True)`.
    """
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
