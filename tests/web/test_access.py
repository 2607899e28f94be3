import logging
import time

import pytest

from etl_ledger.reports import overview
from etl_ledger.store.queries import find_rejects
from etl_ledger.web.api import ingest
from etl_ledger.web.auth import access
from etl_ledger.web.auth.guard import BrokenResponse
from tests.servers.local import free_port
from tests.support import reject, store

PRIVATE = ["/", "/rejects", "/api/v1/rejects", "/api/v1/rejects/export", "/openapi.json", "/no-such-page"]
EVERYWHERE = "0.0.0.0"  # only a setting here: these tests open no socket
DECISION = {"ids": ["0" * 32], "verdict": "ignore", "note": "n"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def codes(client, paths, **options):
    return {client.get(path, **options).status_code for path in paths}


def may_publish(client, **options):
    """An empty body gets past the access rules, and no further."""
    (code,) = {client.post(path, **options).status_code for path in ingest.PATHS}
    assert code in (400, 401, 403)
    return code == 400


def test_loopback_needs_no_token(client_for):
    client = client_for()
    assert codes(client, PRIVATE[:-1]) == {200}
    assert may_publish(client)


def test_off_loopback_with_no_token_only_metrics_and_probes_answer(client_for):
    client = client_for(http_host=EVERYWHERE)
    assert codes(client, access.PUBLIC) == {200}
    assert codes(client, [*PRIVATE, "/login", "/static/console.css"]) == {403}
    assert codes(client, PRIVATE, headers={"Authorization": "Bearer "}) == {403}
    assert "ETL_LEDGER_TOKEN" in client.get("/").text
    assert not may_publish(client)


@pytest.mark.parametrize("host", ["127.0.0.1", EVERYWHERE])
def test_a_token_that_is_set_is_needed(client_for, host):
    client = client_for(http_host=host, token="right")
    assert codes(client, access.PUBLIC) == {200}
    assert codes(client, PRIVATE) == codes(client, PRIVATE, headers=bearer("wrong")) == {401}
    assert codes(client, PRIVATE[:-1], headers=bearer("right")) == {200}
    assert not may_publish(client)
    assert may_publish(client, headers=bearer("right"))


@pytest.mark.parametrize("settings", [{}, {"http_host": EVERYWHERE}, {"token": "right"}])
def test_the_ingest_token_is_needed_to_publish_and_may_do_nothing_else(client_for, settings):
    client = client_for(ingest_token="in", **settings)
    assert not may_publish(client)
    assert may_publish(client, headers=bearer("in"))
    assert codes(client, PRIVATE, headers=bearer("in")) == {403}
    assert client.post("/api/v1/records/decide", json=DECISION, headers=bearer("in")).status_code == 403
    assert client.post("/login", data={"token": "in"}).is_client_error


def test_a_login_leads_back_to_the_page_and_lasts_until_logout(client_for):
    client = client_for(token="right")
    assert 'name="back" value="/runs?status=failed"' in client.get("/runs?status=failed").text
    assert client.post("/login", data={"token": "wrong"}).status_code == 401
    done = client.post("/login", data={"token": "right", "back": "/runs?status=failed"})
    assert (done.status_code, done.url.query) == (200, b"status=failed")
    cookie = done.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "right" not in cookie
    client.post("/logout")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("back", ["//other.example", "https://other.example", "/\\other.example", "/\t/other.example"])
def test_a_login_never_leads_to_another_site(client_for, back):
    done = client_for(token="right").post("/login", data={"token": "right", "back": back}, follow_redirects=False)
    assert done.headers["location"] == "/"


def test_a_login_takes_only_a_short_body(client_for):
    assert client_for(token="right").post("/login", data={"token": "x" * 20_000}).status_code == 413


def test_a_session_ends_with_time_with_its_token_or_when_it_is_altered(client_for, monkeypatch):
    client = client_for(token="right")
    session = client.app.state.access.session_for("steward")

    def code(client, value):
        return client.get("/", headers={"Cookie": f"{access.COOKIE}={value}"}).status_code

    assert code(client, session) == code(client_for(token="right"), session) == 200
    assert code(client, f"9{session}") == code(client_for(token="new"), session) == 401
    later = time.time() + access.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert code(client, session) == 401


@pytest.mark.parametrize(
    ("settings", "host", "code"),
    [
        ({}, "other.example:8080", 400),
        ({}, "localhost.other.example", 400),
        ({}, "[::1]:8080", 200),
        ({"allowed_hosts": "Ledger.example:443"}, "ledger.example", 200),
        ({"allowed_hosts": "*.corp.example"}, "etl.corp.example:8080", 200),
        ({"http_host": EVERYWHERE}, "etl-ledger:8080", 200),
        ({"http_host": EVERYWHERE, "allowed_hosts": "ledger.example"}, "other.example", 400),
    ],
)
def test_the_host_is_checked_but_never_for_probes(client_for, settings, host, code):
    client = client_for(token="right", **settings)
    assert client.get("/", headers={"Host": host, **bearer("right")}).status_code == code
    assert codes(client, access.PUBLIC, headers={"Host": host}) == {200}


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Origin": "http://localhost:8080"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, True),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, False),
    ],
)
def test_another_site_cannot_post(client_for, headers, allowed):
    client = client_for()
    store(client.app.state.db, reject(key={"id": "1"}))
    decision = DECISION | {"ids": [client.get("/api/v1/records").json()["items"][0]["id"]]}
    answer = client.post("/api/v1/records/decide", json=decision, headers=headers)
    assert answer.status_code == (200 if allowed else 403)
    assert may_publish(client, headers=headers) == allowed


def test_another_site_may_link_to_a_page_and_not_fetch_it(client_for):
    client = client_for()
    for mode, code in [("navigate", 200), ("no-cors", 403)]:
        assert client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": mode}).status_code == code


def test_every_answer_forbids_caching_and_foreign_scripts(client_for):
    client = client_for(token="right")
    for answer in [client.get(path, headers=bearer(token)) for path in PRIVATE for token in ("right", "wrong")]:
        assert answer.headers["cache-control"] == "no-store"
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert "unsafe" not in answer.headers["content-security-policy"]


def test_a_database_outage_is_a_clear_503(client_for):
    client = client_for(migrated=False, database_url=f"postgresql://ledger:hush@127.0.0.1:{free_port()}/ledger")
    for path in ["/", "/api/v1/runs", "/api/v1/rejects/export", "/api/v1/records/export?format=xlsx"]:
        answer = client.get(path)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
        assert "database is unavailable" in answer.text
        assert "hush" not in answer.text


def test_an_unexpected_error_leaks_no_row_value(client_for, monkeypatch, caplog):
    value = "4111-1111"

    def broken(*_):
        raise ValueError(value)

    monkeypatch.setattr(overview, "overview", broken)
    with caplog.at_level(logging.WARNING):
        answer = client_for().get("/", params={"search": value})
    assert answer.status_code == 500
    assert "ValueError" in caplog.text
    assert value not in caplog.text


def test_an_export_that_fails_midway_breaks_the_connection(client_for, monkeypatch):
    client = client_for()
    store(client.app.state.db, reject(raw=b"x" * 200_000))
    stream = find_rejects.stream

    def failing(*arguments):
        yield from stream(*arguments)
        raise OSError

    monkeypatch.setattr(find_rejects, "stream", failing)
    with pytest.raises(BrokenResponse):
        client.get("/api/v1/rejects/export?format=jsonl")
