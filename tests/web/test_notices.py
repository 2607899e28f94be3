import pytest

from etl_ledger.web.console import notices
from etl_ledger.web.render import redirect_back


def test_a_notice_shows_once_on_its_own_page_from_any_replica(web, client_for, database_url, nights):
    sent = web.post("/incident/note?id=1", data={"note": "looking"}, follow_redirects=False)
    assert sent.headers["location"] == "/incident?id=1"
    other = client_for(database_url=database_url)
    other.cookies = web.cookies
    pages = [other.get(path).text for path in ("/runs", "/incident?id=1", "/incident?id=1")]
    assert ["Your note is added" in page for page in pages] == [False, True, False]


def test_neither_a_link_nor_a_damaged_cookie_makes_a_notice(client_for):
    web = client_for()
    for value in ("x", "AAAA", "gaF4AQ"):
        page = web.get("/?notice=Acknowledged&done=acknowledge", headers={"Cookie": f"{notices.COOKIE}={value}"})
        assert (page.status_code, 'role="status"' in page.text) == (200, False)


@pytest.mark.parametrize("address", ["/", "/send-back/preview?id=1"])
def test_a_long_notice_still_fits_in_a_cookie(address):
    headers = redirect_back(address, notice="é" * 9000, newer=range(2**62, 2**62 + 900)).headers
    assert (headers["location"], len(headers["set-cookie"]) < 4000) == (address, True)
