"""One row has one key, only a row that was looked at is resolved, and ids that the database makes do not collide."""

import uuid
from decimal import Decimal

import pytest
from sqlalchemy import create_engine

from etl_ledger import Ledger
from etl_ledger.load import LoadFailed, add_control_columns, in_range, load_rows, load_staged

TABLE = "CREATE TABLE t (id NUMERIC PRIMARY KEY, n INTEGER NOT NULL)"
# As version 0.1 wrote them when the job "orders" rejected these ids.
RELEASED_IDS = [Decimal("42.00"), Decimal("7.50"), 8.0, "009"]
RELEASED_DIGESTS = [
    "2514F8042315DD705C69482AA6C292D5",
    "46A722BDC3C4A7EC5CFC6ACBCABBB7E9",
    "D7F31D2C9FC362F4ED22C925E44AD7DA",
    "EC22B631EF7F3AC4D88343A9547ECBF4",
]


def keys(job, disposition="REJECTED"):
    return sorted(event.key.get("id") for event in job.rejects(disposition))


def test_a_number_is_one_key_however_it_is_held(job):
    job.sql(TABLE)
    job.load([{"id": id_, "n": None} for id_ in (42, 42.0, Decimal("42.00"), "042")])
    assert keys(job) == ["042", "42", "42", "42"]
    assert job.load([{"ID": Decimal("42.0"), "N": 1}]).resolved == 1
    assert keys(job, "RESOLVED") == ["42"]


def test_keys_that_the_release_noted_are_resolved_under_the_spelling_that_it_sent(job):
    job.name, hexed = "orders", "decode('{}', 'hex')" if job.postgres else "X'{}'"
    job.sql(
        TABLE,
        f"""CREATE TABLE etl_ledger_bad_keys (job TEXT NOT NULL, dataset TEXT NOT NULL,
            key_hash {"BYTEA" if job.postgres else "BLOB"} NOT NULL, PRIMARY KEY (job, dataset, key_hash))""",
        *(f"INSERT INTO etl_ledger_bad_keys VALUES ('orders', 't', {hexed.format(one)})" for one in RELEASED_DIGESTS),
    )
    still_bad = {"id": 7.5, "n": None}
    assert job.load([still_bad, *({"id": id_, "n": 1} for id_ in RELEASED_IDS)]).resolved == 3
    assert keys(job, "RESOLVED") == ["009", "42", "42.00", "8"]
    job.sql("DELETE FROM t")
    assert job.load([{"id": id_, "n": 1} for id_ in RELEASED_IDS]).resolved == 1
    assert keys(job, "RESOLVED") == ["7.5", "7.50"]
    assert job.sql("SELECT * FROM etl_ledger_bad_keys") == []


def test_a_key_column_is_found_in_another_letter_case(job):
    job.sql("CREATE TABLE t (shop TEXT, id INTEGER, n INTEGER, PRIMARY KEY (shop, id))")
    rows = [{"shop": "a", "ID": id_, "n": 99} for id_ in range(2)]
    for options in ({}, {"key": ["shop", "id"]}):
        job.load(rows, checks=[in_range("n", max=9)], **options)
        assert [reject.key for reject in job.rejects()] == [{"shop": "a", "id": "0"}, {"shop": "a", "id": "1"}]


def test_a_row_that_lacks_a_key_column_has_no_key_and_its_full_load_resolves_no_others(job, caplog):
    job.sql("CREATE TABLE t (shop TEXT, id INTEGER, n INTEGER, PRIMARY KEY (shop, id))")

    def transform(row):
        return {"shop": row["shop"], "id": row["ref"]}

    rows = [{"shop": "a", "ref": ref, "n": ref} for ref in (1, 98, 99)]
    job.load(rows, checks=[in_range("n", max=9)], transform=transform, replace=True)
    assert [reject.key for reject in job.rejects()] == [{}, {}]
    assert caplog.text.count("lacks the key column 'id'") == 1
    assert not any(status.checked_dataset for status in job.statuses())


@pytest.mark.parametrize("side_table", [None, "progress"])
def test_a_resumed_load_that_claims_to_check_everything_looks_at_the_rows_flagged_before(job, side_table):
    job.sql(TABLE, "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER)")
    job.sql("INSERT INTO s VALUES (1, 99), (2, NULL), (3, 99), (4, 1)")
    add_control_columns(job.engine, "s")

    def dies(row):
        if row["id"] == 4:
            raise ConnectionError
        return row

    def attempt(**more):
        with job.run(checked_dataset="t") as run:
            options = {"checks": [in_range("n", max=9)], "on_error": "report", "chunk_size": 1}
            return load_staged(run, job.engine, "t", "s", side_table=side_table, **options, **more)

    with pytest.raises(ConnectionError):
        attempt(transform=dies)
    loaded = attempt()
    assert (keys(job, "FLAGGED"), keys(job), job.ids()) == (["1", "3"], ["2"], [1, 3, 4])
    assert (loaded.read, loaded.written, loaded.flagged) == (2, 1, 0)


def test_so_does_one_that_finds_no_row_to_load_in_a_run_that_has_other_work(job):
    job.sql(TABLE, "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO s VALUES (1, 99)")
    add_control_columns(job.engine, "s")
    for _ in range(2):
        with job.run(checked_dataset="t") as run:
            with run.step("extract"):
                pass
            load_staged(run, job.engine, "t", "s", checks=[in_range("n", max=9)], on_error="report")
        assert (job.end().status, keys(job, "FLAGGED")) == ("SUCCEEDED", ["1"])


@pytest.mark.parametrize("early", [True, False])
def test_a_run_that_says_so_later_resolves_no_flagged_row_that_it_did_not_look_at(job, early, caplog):
    job.sql(TABLE, "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER)")
    add_control_columns(job.engine, "s")
    seen = []
    for row in ("(1, 99)", "(2, 1)"):
        job.sql(f"INSERT INTO s (id, n) VALUES {row}")
        with job.run() as run:
            if early:
                run.checked("t")
            load_staged(run, job.engine, "t", "s", checks=[in_range("n", max=9)], on_error="report")
            run.checked("t")
        seen.append((any(status.checked_dataset for status in job.statuses()), keys(job, "FLAGGED")))
    assert seen == [(True, ["1"]), (True, ["1"]) if early else (False, [])]
    assert ("before load_staged" in caplog.text) != early


def assert_default_ids_load(job, target="t", engine=None):
    job.load([{"id": id_, "s": f"given {id_}"} for id_ in range(1, 6)], target)
    with job.run() as run:
        loaded = load_rows(run, engine or job.engine, target, [{"s": str(number % 20)} for number in range(21)])
    assert (loaded.written, [reject.source_position for reject in job.rejects()]) == (20, ["21"])


def test_default_ids_load_after_explicit_ones(job):
    job.sql(f"CREATE TABLE t (id {'serial' if job.postgres else 'INTEGER'} PRIMARY KEY, s TEXT UNIQUE)")
    assert_default_ids_load(job)
    assert job.load([{"id": id_} for id_ in range(100, 5000)] + [{"s": f"more {n}"} for n in range(200)]).rejected == 0


def test_so_they_do_in_an_identity_column_a_partition_and_a_view(pg):
    pg.sql(
        "CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, s text UNIQUE)",
        "INSERT INTO t VALUES (2147483647, 'a marker')",
        "CREATE TABLE under (id bigserial PRIMARY KEY, s text UNIQUE); CREATE VIEW v AS SELECT * FROM under",
        "CREATE TABLE p (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, s text) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF p DEFAULT; CREATE UNIQUE INDEX ON part (s)",
    )
    for target in ("t", "v", "p"):
        assert_default_ids_load(pg, target)


def test_a_user_who_may_not_move_the_sequence_gets_past_a_few_ids_and_is_told_of_many(pg):
    role = f"loader_{uuid.uuid4().hex[:8]}"
    pg.sql(
        "CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, s text UNIQUE)",
        f"CREATE ROLE {role}; GRANT INSERT ON t TO {role}",
    )
    engine = create_engine(pg.engine.url, connect_args={"options": f"-c role={role}"})
    try:
        assert_default_ids_load(pg, engine=engine)
        pg.sql("INSERT INTO t SELECT generate_series(1, 5000) ON CONFLICT DO NOTHING")
        with pytest.raises(LoadFailed, match="t_id_seq gives ids that t already has"), Ledger().run("other") as run:
            load_rows(run, engine, "t", [{"s": "new"}])
    finally:
        engine.dispose()
        pg.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
