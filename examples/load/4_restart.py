"""A load dies part way. The next run goes on from there, and no row loads twice."""

import os
import subprocess
import sys

from sandbox import sandbox, show, sql

from etl_ledger import Ledger
from etl_ledger.load import add_control_columns, load_staged

TABLES = (
    "CREATE TABLE staging (id INTEGER PRIMARY KEY, amount INTEGER)",
    """INSERT INTO staging WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000)
       SELECT id, CASE id WHEN 42 THEN -1 ELSE 10 END FROM n""",
    "CREATE TABLE payments (id INTEGER, amount INTEGER CHECK (amount > 0))",
    "CREATE VIEW feed AS SELECT id, amount FROM staging",
    "CREATE TABLE archive (id INTEGER, amount INTEGER)",
)
PROGRESS = "SELECT etl_run_id, etl_status, count(*) FROM staging GROUP BY 1, 2"


def load(database, **options):
    with Ledger().run("example_restart") as run:
        loaded = load_staged(run, database, "payments", "staging", key="id", chunk_size=100, **options)
    print(f"\n{run.status} {loaded}")
    return run.status


def die_at_row_350(row):
    if row["id"] == 350:
        os._exit(9)  # as kill -9 does: nothing is cleaned up
    return row


if sys.argv[1:]:
    load(sys.argv[1], transform=die_at_row_350)
    sys.exit("this load should have died")

with sandbox(*TABLES) as engine:
    add_control_columns(engine, "staging")
    assert subprocess.run([sys.executable, __file__, str(engine.url)]).returncode == 9
    print("The load died. The rows in flight show its run and no status:")
    assert [count for run_id, status, count in show(engine, PROGRESS) if run_id and not status] == [100]

    sql(engine, "UPDATE staging SET amount = 10 WHERE id = 42")  # the reject is mended
    assert load(engine) == "SUCCEEDED"
    assert show(engine, "SELECT count(*), count(DISTINCT id) FROM payments") == [(1000, 1000)]
    assert load(engine) == "SKIPPED"

    print("\nA view cannot take columns, so a side table of its keys has them:")
    for expected in (1000, 0):
        with Ledger().run("example_restart_feed") as run:
            loaded = load_staged(run, engine, "archive", "feed", staging_key="id", side_table="feed_progress")
        print(run.status, loaded)
        assert loaded.written == expected
