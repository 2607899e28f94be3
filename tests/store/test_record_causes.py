"""Finding bad records by cause, and what people decide about them, on both databases."""

import pytest

from etl_ledger.store import tables
from etl_ledger.store.queries import find_records, record_search
from etl_ledger.store.queries.find_records import RecordFilter
from tests.store.test_bad_records import bad
from tests.support import at, store


def errors(*causes):
    return [{"code": code, "field": field, "message": "it is wrong"} for code, field in causes]


def found(db, **wanted):
    return [record.record_key["id"] for page in find_records.pages(db, RecordFilter(**wanted)) for record in page]


def test_a_filter_matches_one_of_the_current_errors(db):
    store(db, bad(1, "1", code="OLD"), bad(2, "2", errors=errors(("A", "x"), ("B", "y"))), bad(3, "3", code="A"))
    store(db, bad(101, "1", code="B", field="x", source="s"), bad(102, "4", code="L" * 300))
    assert found(db, code="A") == ["3", "2"]
    assert found(db, field="x") == ["1", "2"]
    assert found(db, code="B", field="x") == found(db, code="B", source="s") == found(db, code="B", key=["1"]) == ["1"]
    assert found(db, code="A", field="(none)") == ["3"]
    assert found(db, code="L" * 300) == ["4"]
    assert found(db, code="OLD") == found(db, code="a") == found(db, code="A", key=["1"]) == []


@pytest.mark.parametrize("purged", [False, True])
def test_a_cause_is_found_among_many_records_with_little_effort_a_page(db, monkeypatch, purged):
    for name, value in {"EFFORT": 50, "FIRST_WINDOW": 5, "_A_QUERY": 1}.items():
        monkeypatch.setattr(record_search, name, value)
    codes = {n: "RARE" if n in (3, 150, 151, 299) else "SOME" if n % 7 == 0 else "MOST" for n in range(300)}
    store(db, *(bad(n // 10, str(n), code=code, dataset=name) for n, code in codes.items() for name in "de"))
    if purged:
        with db.write() as conn:
            conn.execute(tables.reject_rows.delete().where(tables.reject_rows.c.occurred_at < at(10)))
    for wanted in ("RARE", "SOME"):
        assert sorted(map(int, found(db, code=wanted))) == sorted([n for n in codes if codes[n] == wanted] * 2)
    with db.read() as conn:
        first = find_records.page(conn, RecordFilter(code="RARE", dataset="d"))
        assert len(first.items) == (1 if purged else 4)
        assert len(find_records.page(conn, RecordFilter(code="RARE"), whole=True).items) == 8
