"""Checks, strategies, limits, lineage, and the life of a bad key."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import MetaData, Table, select

from etl_ledger import LedgerError
from etl_ledger.load import LoadAborted, check, in_range, is_type, length, lookup, matches, required
from etl_ledger.load.engine import bad_keys

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, flags TEXT)"
ROWS = [{"id": 1, "n": 1}, {"id": 2, "n": None}, {"id": 3, "n": 99}, {"id": 4, "n": 1}, {"id": 1, "n": 98}]
SMALL = [in_range("n", max=9)]
TOO_BIG, NULL = [("OUT_OF_RANGE", "n")], [("23502", "n")]


@pytest.mark.parametrize(
    ("made", "good", "bad"),
    [
        (required("v"), [0, False, "x"], [None, "", "  ", float("nan")]),
        (is_type("v", int), [0, "-7", 4.0, None, ""], ["1.5", 1.5, "1_0", "x", [1], float("inf")]),
        (is_type("v", Decimal), ["1.50", 2, 0.1], ["NaN", "1,5"]),
        (is_type("v", date), ["2024-02-29", date.min], ["2026-02-29", 5]),
        (is_type("v", bool), ["yes", False, 0], ["maybe", 2]),
        (length("v", min=2, max=3), ["ab", "äöü", 123, None], ["a", "abcd"]),
        (in_range("v", min=0.1, max=10), ["0.1", 0.1, Decimal(10), "9"], ["0.09", 11, "x", "NaN"]),
        (in_range("v", max=date(2026, 1, 1)), ["2026-01-01", datetime(2026, 1, 1, 9)], ["2026-01-02", 3]),
        (matches("v", r"\d\d"), ["12", 12], ["123", "12\n", "a12"]),
        (check(lambda row: int(row["v"]) % 2, "EVEN"), [1, "3"], [2, "x", None]),
    ],
)
def test_a_check_passes_the_good_and_fails_the_bad(made, good, bad):
    test = made.prepare(None)
    assert [value for value in good + bad if test({"v": value})] == bad


def test_a_row_reports_all_of_its_errors_at_once(job):
    job.sql(TABLE, "CREATE TABLE known (code INTEGER PRIMARY KEY)", "INSERT INTO known VALUES (7)")
    checks = [required("flags"), lookup("n", "known"), *SMALL]
    job.load([{"id": 1, "n": "007", "flags": "x"}, {"id": 2, "n": "9" * 30}], checks=checks)
    assert job.ids() == [1]
    assert job.errors() == {"2": [("REQUIRED", "flags"), ("NOT_FOUND", "n"), ("OUT_OF_RANGE", "n")]}


def test_stop_reports_the_first_bad_row_only_and_loads_nothing(job):
    job.sql(TABLE)
    with pytest.raises(LoadAborted, match="23502 in n"):
        job.load(ROWS, checks=SMALL, on_error="stop")
    end = job.end()
    assert (job.ids(), job.errors(), end.status, end.rows_read, end.rows_written) == ([], {"2": NULL}, "FAILED", 2, 0)


def test_reject_goes_on(job):
    job.sql(TABLE)
    job.load(ROWS, checks=SMALL)
    assert (job.ids(), job.errors()) == ([1, 4], {"2": NULL, "3": TOO_BIG, "1": TOO_BIG})


@pytest.mark.parametrize("options", [{"on_error": "report"}, {"on_error": "flag", "flag_column": "flags"}])
def test_report_and_flag_load_whatever_the_database_takes(job, options):
    job.sql(TABLE)
    loaded = job.load(ROWS, checks=[*SMALL, length("n", max=1)], **options)
    flags = "OUT_OF_RANGE,WRONG_LENGTH" if "flag_column" in options else None
    assert job.sql("SELECT id, flags FROM t ORDER BY 1") == [(1, None), (3, flags), (4, None)]
    assert list(job.errors("FLAGGED")) == ["3"]
    assert [code for code, _ in job.errors()["1"]] == ["OUT_OF_RANGE", "WRONG_LENGTH", "23505"]
    assert (loaded.read, loaded.written, loaded.rejected, loaded.flagged) == (5, 3, 2, 1)


def test_gather_reports_every_bad_row_and_leaves_the_target_untouched(job):
    job.sql(TABLE, "INSERT INTO t VALUES (9, 9, NULL)")
    with pytest.raises(LoadAborted, match="4 of 6 rows are bad"):
        job.load([*ROWS, {"id": 4, "n": 1}], checks=SMALL, on_error="gather", replace=True, chunk_size=2)
    assert (job.ids(), list(job.errors())) == ([9], ["2", "3", "1", "4"])
    assert not any(status.checked_dataset for status in job.statuses())
    job.load([{"id": 2, "n": 1}], on_error="gather")
    assert (job.ids(), list(job.errors("RESOLVED"))) == ([2, 9], ["2"])


@pytest.mark.parametrize(("name", "over", "at"), [("max_errors", 2, 3), ("max_error_ratio", 0.29, 0.3)])
def test_a_limit_aborts_and_rolls_back_only_when_it_is_passed(job, name, over, at):
    job.sql(TABLE)
    rows = [{"id": id_, "n": 1 if id_ > 2 else None} for id_ in range(10)]
    with pytest.raises(LoadAborted, match=name):
        job.load(rows, chunk_size=2, **{name: over})
    assert job.ids() == []
    assert job.load(rows, chunk_size=2, **{name: at}).written == 7


def test_a_transform_shapes_filters_or_fails_a_row_and_the_reject_is_the_row_as_read(job):
    job.sql(TABLE)

    def transform(row):
        return None if row["n"] == "-" else {"id": row.pop("ref"), "n": 10 // int(row["n"])}

    job.load([{"ref": 1, "n": "5"}, {"ref": 2, "n": "-"}, {"ref": 3, "n": "0"}], transform=transform, key="ref")
    (reject,), end = job.rejects(), job.end()
    assert job.sql("SELECT id, n FROM t") == [(1, 2)]
    assert (reject.key, reject.record, reject.errors[0]["code"]) == (
        {"ref": "3"},
        '{"ref":3,"n":"0"}',
        "TRANSFORM_FAILED",
    )
    assert (end.rows_read, end.rows_written, end.rows_filtered, end.rows_rejected) == (3, 1, 1, 1)


def test_an_outage_inside_a_check_is_no_rows_fault(lite):
    lite.sql(TABLE)

    def asks_a_service(_):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        lite.load(ROWS, checks=[check(asks_a_service, "UNKNOWN")])
    assert lite.rejects() == []


def test_rows_are_stamped_with_the_run_and_the_time_in_utc(job):
    job.sql("CREATE TABLE t (id INTEGER, run TEXT, at TIMESTAMP)")
    job.load([{"id": 1, "junk": 0}], run_id_column="run", loaded_at_column="at", ignore="junk")
    with job.engine.connect() as conn:
        row = conn.execute(select(Table("t", MetaData(), autoload_with=conn))).one()
    assert row.run == job.last.run_id
    assert abs(row.at.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=10)


def test_a_source_that_was_cut_short_loads_nothing(job):
    job.sql(TABLE)
    with pytest.raises(LoadAborted, match="counts 6 rows, but the load read 5"):
        job.load(ROWS, expected_rows=6)
    assert job.ids() == []


def test_rows_that_the_target_drops_in_silence_fail_the_count_check(job):
    if job.postgres:
        drop = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$"
        job.sql(TABLE, drop, "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 4) EXECUTE FUNCTION f()")
    else:
        job.sql(TABLE, "CREATE TRIGGER f BEFORE INSERT ON t WHEN NEW.id = 4 BEGIN SELECT RAISE(IGNORE); END")
    with pytest.raises(LoadAborted, match="3 rows were written but it counts 2"):
        job.load(ROWS)
    assert job.ids() == []
    job.load(ROWS, verify_count=False)
    assert job.ids() == [1, 3]


def test_a_full_load_replaces_the_rows_but_not_with_nothing(job):
    job.sql(TABLE, "INSERT INTO t VALUES (9, 9, NULL)")
    with pytest.raises(LoadAborted, match="allow_empty"):
        job.load([ROWS[1]], replace=True)
    assert job.ids() == [9]
    job.load(ROWS, replace=True)
    assert job.ids() == [1, 3, 4]
    assert [status.checked_dataset for status in job.statuses() if status.checked_dataset] == ["t"]
    job.load([], replace=True, allow_empty=True)
    assert job.ids() == []


def test_a_full_load_does_not_empty_another_table(job):
    job.sql(TABLE, "CREATE TABLE lines (id INTEGER REFERENCES t ON DELETE CASCADE)")
    with pytest.raises(LedgerError, match="would change lines"):
        job.load(ROWS, replace=True)


@pytest.mark.parametrize("held", [1, 1000])
def test_only_a_key_that_was_bad_is_resolved_once_and_only_after_the_commit(job, monkeypatch, held):
    monkeypatch.setattr(bad_keys, "_HELD_IN_MEMORY", held)
    job.sql(TABLE)
    job.load([{"id": id_, "n": None} for id_ in (1, 2)])
    mended = [{"id": "1", "n": 1}, {"id": 2, "n": None}, {"id": 2, "n": 1}, {"id": 3, "n": 1}]
    with pytest.raises(LoadAborted):
        job.load(mended, expected_rows=0)
    assert job.rejects("RESOLVED") == []
    job.load(mended)
    assert [(event.key, event.dataset) for event in job.rejects("RESOLVED")] == [({"id": "1"}, "t")]
    assert not any(status.checked_dataset for status in job.statuses())
    job.sql("DELETE FROM t")
    job.load(mended[:1])
    assert job.rejects("RESOLVED") == []


def test_a_load_stands_though_its_bad_keys_cannot_be_kept(job, caplog):
    job.sql(TABLE, "CREATE TABLE etl_ledger_bad_keys (other INTEGER)")
    job.load(ROWS)
    assert (job.ids(), job.end().status) == ([1, 3, 4], "SUCCEEDED")
    assert caplog.text.count("mended rows may not be resolved") == 1
