import html
import re
from datetime import UTC, datetime, timedelta

from tests.incidents.night import read_through
from tests.support import reject, status, store
from tests.web.test_pages import add_letters


def test_a_page_is_out_of_date_only_when_its_own_subject_changes(db, web, nights):
    def outdated_by(change):
        paths = ("/", "/run?job=stock", "/incident?id=1", "/rejects", "/records?job=stock", "/dead-letters")
        watches = [re.search(r'data-watch="(.*?)" data-stamp="(.*?)"', web.get(path).text) for path in paths]
        change()
        now = [web.get(html.unescape(watch[1])).json()["stamp"] for watch in watches]
        return [path for path, watch, stamp in zip(paths, watches, now, strict=True) if stamp != watch[2]]

    run = {"job": "stock", "run_id": "next"}
    assert outdated_by(lambda: store(db, status("STARTED", 20, **run))) == ["/", "/run?job=stock"]
    assert outdated_by(lambda: store(db, status("RUNNING", 21, **run))) == []
    assert outdated_by(lambda: store(db, status("FAILED", 22, **run))) == ["/", "/run?job=stock"]
    assert outdated_by(lambda: store(db, reject(5, run_id="bad"))) == ["/rejects"]
    assert outdated_by(lambda: add_letters(db, b"x")) == ["/dead-letters"]
    assert outdated_by(lambda: web.post("/incident/note?id=1", data={"note": "n"})) == ["/", "/incident?id=1"]


def test_every_page_says_that_kafka_is_out(db, web, nights):
    def warns(path):
        return web.get(path).text.count("Kafka was last read to its end")

    paths = ("/", "/incidents", "/run?job=orders", "/records", "/report", "/dead-letters")
    assert set(map(warns, paths)) == {0}
    read_through(db, datetime.now(UTC) - timedelta(hours=1))
    assert set(map(warns, paths)) == {1}
