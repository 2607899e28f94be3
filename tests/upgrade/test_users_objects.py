"""What users have made on the first release's tables."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import make_url

from etl_ledger.errors import LedgerError
from etl_ledger.settings import Settings
from etl_ledger.store.db import schema
from etl_ledger.store.db.database import Database
from tests.support import reject, store
from tests.upgrade.dumps import first_release, revision, run

ANALYSTS = """
    CREATE VIEW reports."100% bad" WITH (security_barrier) AS SELECT * FROM {0}.rejects WHERE job LIKE 'o%';
    CREATE VIEW reports.above AS SELECT id, job FROM reports."100% bad";
    CREATE MATERIALIZED VIEW reports.by_job WITH (fillfactor = 70) AS SELECT job, count(*) FROM {0}.rejects GROUP BY 1;
    CREATE UNIQUE INDEX one_a_job ON reports.by_job (job);
    CREATE VIEW reports.above_by_job AS SELECT * FROM reports.by_job;
    CREATE MATERIALIZED VIEW reports.both AS
        SELECT count FROM reports.above_by_job WHERE job IN (SELECT job FROM {0}.bad_records);
    CREATE MATERIALIZED VIEW reports.unfilled AS SELECT job FROM {0}.bad_records WITH NO DATA;
    COMMENT ON MATERIALIZED VIEW reports.by_job IS 'it''s 100% theirs';
    COMMENT ON INDEX reports.one_a_job IS 'for a refresh';
    GRANT SELECT ON reports.by_job, reports.above TO PUBLIC"""
DESCRIBED = """
    SELECT relname, relowner::regrole::text, reloptions, relispopulated, obj_description(c.oid, 'pg_class'),
        (SELECT array_agg(one::text ORDER BY one::text) FROM aclexplode(relacl) one WHERE grantee <> relowner),
        (SELECT array_agg((attname, attacl, col_description(c.oid, attnum))::text ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = c.oid AND coalesce(attacl::text, col_description(c.oid, attnum)) IS NOT NULL)
    FROM pg_class c WHERE relnamespace = 'reports'::regnamespace OR relname IN ('rejects', 'bad_records') ORDER BY 1"""


@pytest.fixture
def site(postgres_url, request):
    """The first release's ledger, owned by a role that is no superuser, and an analyst who may read it."""
    name, roles = (
        getattr(request, "param", "public"),
        [f"{kind}_{uuid.uuid4().hex[:8]}" for kind in ("ledger", "analyst")],
    )
    owner, analyst = roles
    urls = [make_url(postgres_url).set(username=role, password="p").render_as_string(False) for role in roles]
    run(postgres_url, "".join(f"CREATE ROLE {role} LOGIN PASSWORD 'p';" for role in roles))
    run(postgres_url, f'CREATE SCHEMA IF NOT EXISTS "{name}"; ALTER SCHEMA "{name}" OWNER TO {owner}')
    run(postgres_url, f"CREATE SCHEMA reports AUTHORIZATION {analyst}")
    run(urls[0], first_release("postgresql").replace("public.", f'"{name}".'))
    run(urls[0], f'GRANT USAGE ON SCHEMA "{name}" TO {analyst}')

    def ledger(url):
        return closing(Database(Settings.load(database_url=url, database_schema=None if name == "public" else name)))

    with ledger(urls[0]) as db, ledger(postgres_url) as superuser:
        yield SimpleNamespace(
            schema=f'"{name}"',
            db=db,
            superuser=superuser,
            owner=owner,
            analyst=analyst,
            as_owner=lambda statements: run(urls[0], f'SET search_path = "{name}"; {statements}'),
            as_analyst=lambda statements: run(urls[1], f'SET search_path = "{name}"; {statements}'),
        )
    run(postgres_url, "".join(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role};" for role in roles))


@pytest.mark.parametrize("site", ["public", "Ledger"], indirect=True)
def test_views_that_we_may_not_change_stop_it_until_a_superuser_migrates(site, postgres_url):
    site.as_owner(f"""GRANT SELECT ON rejects, bad_records, kff_rejects TO {site.analyst} WITH GRANT OPTION;
        GRANT SELECT (job, state) ON bad_records TO PUBLIC;
        COMMENT ON TABLE rejects IS 'personal'; COMMENT ON COLUMN rejects.record IS 'the row'""")
    site.as_analyst(ANALYSTS.format(site.schema))
    before = run(postgres_url, DESCRIBED), site.as_analyst("SELECT * FROM kff_rejects ORDER BY logdate")
    with pytest.raises(LedgerError, match="once as a superuser") as refusal:
        schema.migrate(site.db)
    for view in ('"100% bad"', "by_job", "above_by_job", '"both"', "unfilled"):
        assert f"reports.{view} (owned by {site.analyst})" in str(refusal.value)
    assert site.as_owner("SELECT version_num, to_regclass('reject_rows') FROM etl_ledger_version") == [("0001", None)]

    assert schema.migrate(site.superuser)
    assert (run(postgres_url, DESCRIBED), site.as_analyst("SELECT * FROM kff_rejects ORDER BY logdate")) == before
    owners = f"""SELECT relowner::regrole::text FROM pg_class WHERE relnamespace = '{site.schema}'::regnamespace
        UNION SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = '{site.schema}'::regnamespace"""
    assert run(postgres_url, owners) == [(site.owner,)]
    assert site.as_analyst("SELECT * FROM reports.both") == [(9,)]
    store(site.db, reject())
    site.as_analyst("REFRESH MATERIALIZED VIEW CONCURRENTLY reports.by_job")
    assert site.as_analyst("SELECT count, (SELECT count(*) FROM reports.above) FROM reports.above_by_job") == [(10, 10)]


def test_a_role_that_was_kept_from_the_rows_gains_nothing_by_default_privileges(site):
    site.as_owner(f"""ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {site.analyst};
        GRANT SELECT (job) ON rejects TO {site.analyst}""")
    assert schema.migrate(site.db)
    assert site.as_analyst("SELECT count(job) FROM rejects") == [(9,)]
    ((partition,),) = site.as_owner("SELECT DISTINCT tableoid::regclass::text FROM reject_rows")
    for table in ("rejects", "bad_records", "reject_rows", "record_rows", partition):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            site.as_analyst(f"SELECT record_key FROM {table}")


def test_a_view_that_needs_the_primary_key_stops_it_before_any_change(site):
    site.as_owner("CREATE VIEW grouped AS SELECT id, job FROM rejects GROUP BY id")
    with pytest.raises(LedgerError, match=r"the view \S+\.grouped \(.*GROUP BY"):
        schema.migrate(site.db)
    assert site.as_owner("SELECT version_num, to_regclass('reject_rows') FROM etl_ledger_version") == [("0001", None)]


def test_each_thing_that_a_view_cannot_have_is_named(released, database_url):
    theirs = {
        "notes": "CREATE TABLE notes (reject bigint REFERENCES rejects (id))",
        "column ticket": "ALTER TABLE bad_records ADD ticket text",
        "trigger tell": "CREATE TRIGGER tell AFTER INSERT ON rejects BEGIN SELECT 1; END",
    }
    if released.postgres:
        theirs |= {
            "trigger tell": "CREATE TRIGGER tell BEFORE UPDATE ON rejects FOR EACH ROW"
            " EXECUTE FUNCTION suppress_redundant_updates_trigger()",
            "policy own": "CREATE POLICY own ON bad_records USING (job = current_user)",
            "row-level security": "ALTER TABLE rejects ENABLE ROW LEVEL SECURITY",
            "publication lake": "CREATE PUBLICATION lake FOR ALL TABLES",
            "function of_row": "CREATE FUNCTION of_row(rejects) RETURNS int LANGUAGE sql AS 'SELECT 1'",
            "view all_jobs": "CREATE VIEW all_jobs AS SELECT * FROM jobs",
        }
    run(database_url, ";\n".join(theirs.values()))
    with pytest.raises(LedgerError, match="drop them first") as refusal:
        schema.migrate(released)
    assert [name for name in theirs if name not in str(refusal.value)] == []
    assert revision(database_url) == "0001"


def test_views_on_views_show_old_and_new_rows(released, database_url):
    run(database_url, "CREATE VIEW one AS SELECT job FROM rejects;\nCREATE VIEW two AS SELECT count(*) AS n FROM one")
    schema.migrate(released)
    store(released, reject())
    assert run(database_url, "SELECT n, (SELECT count(*) FROM kff_rejects) FROM two") == [(10, 10)]
