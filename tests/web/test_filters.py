import html
import re

from tests.support import status, store

LISTS = ("/", "/incidents", "/runs", "/rejects", "/records", "/report", "/dead-letters")


def test_a_slip_that_has_one_meaning_is_taken_by_the_page_the_api_and_the_command(web, command, nights):
    for address in (
        "/runs?since=7+Days&job=orders+&owner=+sales&status=Failed+",
        "/rejects?since=24H&code=NEGATIVE+&batch_id=tue+&disposition=Rejected+&until=+",
        "/incidents?state=Open+&job=orders+&severity=CRITICAL",
        "/records?state=OPEN&job=orders+",
    ):
        page = web.get(address)
        assert (page.status_code, 'role="alert"' in page.text, 'class="empty"' in page.text) == (200, False, False)
        assert web.get(f"/api/v1{address}").json()["items"], address
    assert "NEGATIVE" in command("rejects", "--since", "7 Days", "--job", "orders ")
    assert "orders" in command("incidents", "--state", "Open")


def test_a_name_that_does_end_in_a_space_is_found_alone(db, api):
    store(db, status("STARTED", job="orders"), status("STARTED", job="orders "))
    assert [run["job"] for run in api("/runs", job="orders ")["items"]] == ["orders "]


def test_any_other_slip_is_explained_beside_its_field_and_the_rest_still_apply(web, nights):
    page = web.get("/runs?since=soon&job=stock&status=broken")
    assert page.status_code == 400
    assert re.search(r'name="since" value="soon"[^>]*aria-invalid[^>]*><small[^>]*>[^<]*is not a time', page.text)
    assert re.search(r'id="fault-status">[^<]*is not a status', page.text)
    assert set(re.findall(r'href="/run\?job=(\w+)', page.text)) == {"stock"}


def test_a_slip_with_no_field_of_its_own_is_explained_above_the_list(web, nights):
    for address, words in {
        "/records?state=shut": "Input should be 'open'",
        "/report?day=today&batch_id=tue": "one of a day",
        "/report?batch_id=wed": "has the batch",
        "/runs?tz=Mars": "is not a time zone",
    }.items():
        page = web.get(address)
        assert page.is_client_error
        assert words in html.unescape(page.text), address
        assert '<form class="filters' in page.text, address


def test_no_page_ignores_a_filter_in_silence(web, nights):
    for address in (*(f"{path}?colour=red" for path in LISTS), "/run?job=orders&colour=red"):
        page = web.get(address)
        assert re.search("has no filter <code><bdi[^>]*>colour", page.text), address
        assert "colour=red" not in page.text, address  # the API would refuse such a link
    assert "Only the last <code>job</code>" in web.get("/runs?job=orders&job=stock").text


def test_a_reports_address_and_links_name_its_dates_and_zone(web, nights):
    web.cookies["etl_ledger_zone"] = "Asia%2FTokyo"
    page = web.get("/report?day=2+Mar+2026")
    assert dict(page.url.params) == {"day": "2026-03-02", "tz": "Asia/Tokyo"}
    assert {"tz=Asia%2FTokyo" in address for address in re.findall(r'href="(/api/v1/[^"]*)', page.text)} == {True}
    assert set(web.get("/report?since=2+days").url.params) == {"since", "until", "tz"}
