import re
import uuid
from contextlib import closing

from sqlalchemy import event, make_url

from etl_ledger.settings import Settings
from etl_ledger.store import tables, views
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from etl_ledger.store.ingest.batch import DeadLetter, WriteBatch
from etl_ledger.store.ingest.write import write
from tests.support import ROOT, reject, store

MANUAL = (ROOT / "docs/tables.md").read_text()


def query(db, text):
    with db.write() as conn:
        result = conn.exec_driver_sql(text)
        return [row._asdict() for row in result] if result.returns_rows else None


def migrate_with(**settings):
    with closing(Database(Settings.load(**settings))) as other:
        return migrate(other)


def test_each_example_query_finds_something(db, nights):
    write(db, WriteBatch(letters=[DeadLetter("t", 0, 0, 0, None, b"x", [], "undecodable", "why")]))
    other = "-- SQLite" if db.postgres else "-- PostgreSQL"
    examples = [text for text in re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL) if not text.startswith(other)]
    assert len(examples) >= 6
    for text in examples:
        assert query(db, text), text


def test_each_documented_column_exists():
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^#)", MANUAL, re.DOTALL | re.MULTILINE)
    assert len(sections) >= 7
    for table, text in sections:
        named = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))))
        assert named, table
        assert named <= set({**tables.metadata.tables, **views.metadata.tables}[table].c.keys()), table


def test_the_kettle_view_has_the_old_layout(db):
    errors = [{"code": "A", "field": "price", "message": "low"}, {"code": "B", "field": None, "message": "odd"}]
    record = '{"z":"x","line":2,"price":12.50,"id":7,"no":null,"ok":true,"a.b c":1e3,"q\\"":5}'
    known = {"batch_id": "b", "transformation": "t", "step": "s"}
    store(
        db,
        reject(1, key={"id": "7", "line": "2"}, record=record, errors=errors, **known),
        reject(2, raw=b"\xff", errors=[]),
        reject(3, disposition="FLAGGED"),
    )
    row, unparsed = query(db, "SELECT * FROM kff_rejects ORDER BY logdate")
    assert list(row.items())[:-1] == [
        ("id", "7,2"),
        ("value", "x,12.50,,true,1e3,5"),
        ("batch_id", "b"),
        ("transname", "t"),
        ("jobname", "orders"),
        ("stepname", "s"),
        ("error_count", 2),
        ("error_descriptions", "low,odd"),
        ("error_fields", "price,"),
        ("error_codes", "A,B"),
    ]
    assert (unparsed["id"], unparsed["value"]) == (None, None)


def test_the_view_follows_its_settings_under_a_users_own_view(db):
    store(db, reject(field="f"))
    query(db, "CREATE VIEW theirs AS SELECT jobname FROM kff_rejects")
    migrate_with(kettle_count_column="nrErrors", kettle_fields_column="error_codes", kettle_codes_column="error_fields")
    assert query(db, "SELECT nrErrors AS n, error_codes FROM kff_rejects") == [{"n": 1, "error_codes": "f"}]
    assert query(db, "SELECT * FROM theirs") == [{"jobname": "orders"}]
    migrate_with(kettle_view="Old_Rejects", database_schema="audit")
    assert query(db, f"SELECT count(*) AS n FROM {'audit.' * db.postgres}Old_Rejects") == [{"n": int(not db.postgres)}]


def test_the_view_is_made_again_only_when_it_is_missing(db):
    statements = []
    event.listen(db.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    migrate(db)
    assert not [text for text in statements if "VIEW" in text or "IMMEDIATE" in text or "advisory" in text]
    query(db, "DROP VIEW kff_rejects")
    migrate(db)
    assert query(db, "SELECT * FROM kff_rejects") == []


def test_a_users_own_table_or_view_of_that_name_is_left_alone(db, caplog):
    for kind in ("TABLE", "VIEW"):
        query(db, f"CREATE {kind} their_{kind} AS SELECT 1 AS own")
        migrate_with(kettle_view=f"their_{kind}")
        assert query(db, f"SELECT * FROM their_{kind}") == [{"own": 1}]
    assert caplog.text.count("set ETL_LEDGER_KETTLE_VIEW") == 2


def test_a_role_that_may_not_make_the_view_starts_all_the_same(postgres_url, caplog):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    with closing(Database(Settings.load(database_url=postgres_url))) as db:
        migrate(db)
        query(db, f"CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        try:
            url = make_url(postgres_url).set(username=role, password="p").render_as_string(hide_password=False)
            assert migrate_with(database_url=url, kettle_view="other") is False
        finally:
            query(db, f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert re.search("the view other was not made or updated: .*permission denied", caplog.text)
