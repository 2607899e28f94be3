"""A view shows one whole good load at every moment."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from etl_ledger import Ledger, LedgerError
from etl_ledger.load import LoadAborted, load_snapshot, roll_back_snapshot
from tests.servers.local import wait_for

TABLE = "CREATE TABLE t (load_id INTEGER, id INTEGER, edition INTEGER NOT NULL, PRIMARY KEY (load_id, id))"
SHOWN = "SELECT count(*), min(edition), max(edition) FROM v"


def edition(number, size=300):
    return ({"id": id_, "edition": number} for id_ in range(size))


def load(job, rows, **options):
    return job.load(rows, using=load_snapshot, **{"view": "v", "chunk_size": 50} | options)


def kept(job):
    return [number for (number,) in job.sql("SELECT DISTINCT edition FROM t ORDER BY 1")]


def test_a_concurrent_reader_never_sees_a_part_or_nothing(job):
    job.sql(TABLE)
    load(job, edition(0))
    seen, over = [], Event()

    def read():
        while not over.wait(0.001):
            seen.append(job.sql(SHOWN)[0])

    def let_it_read():
        count = len(seen)
        wait_for(lambda: len(seen) > count + 1 or reader.done(), what="two reads")

    def watched(rows):
        for row in rows:
            if row["id"] == 175:
                let_it_read()
            yield row

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            for number in (1, 2, 3):
                load(job, watched(edition(number)))
            with pytest.raises(LoadAborted):
                load(job, watched(edition(4)), expected_rows=301)
            roll_back_snapshot(job.engine, "t")
            let_it_read()
        finally:
            over.set()
        reader.result()
    assert set(seen) == {(300, number, number) for number in range(4)}
    assert seen[-1] == (300, 2, 2)


def test_two_snapshots_are_kept_and_a_withdrawn_one_never_comes_back(job):
    job.sql(TABLE)
    for number in (1, 2, 3):
        load(job, edition(number))
    assert kept(job) == [2, 3]
    assert roll_back_snapshot(job.url, "t") == 2
    with pytest.raises(LedgerError, match="no prior snapshot"):
        roll_back_snapshot(job.engine, "t")
    load(job, edition(4))
    assert kept(job) == [2, 4]
    roll_back_snapshot(job.engine, "t")
    assert job.sql(SHOWN) == [(300, 2, 2)]


def test_a_failure_or_an_empty_feed_changes_nothing(job):
    job.sql(TABLE)
    for number in (1, 2):
        load(job, edition(number))

    def broken():
        yield from edition(3)
        raise OSError

    for rows, error in [(broken(), OSError), ([], LoadAborted), (edition(None, 3), LoadAborted)]:
        with pytest.raises(error):
            load(job, rows)
        assert (job.sql(SHOWN), kept(job)) == ([(300, 2, 2)], [1, 2])
        assert not any(status.checked_dataset for status in job.statuses())


def test_a_key_is_the_same_from_one_snapshot_to_the_next(job):
    job.sql(TABLE)
    load(job, [{"id": 1, "edition": 1}, {"id": 2, "edition": None}])
    load(job, edition(2))
    assert [(event.key, event.dataset) for event in job.rejects("RESOLVED")] == [({"id": "2"}, "v")]
    assert [status.checked_dataset for status in job.statuses() if status.checked_dataset] == ["v"]


def test_two_loads_at_once_take_turns(job):
    job.sql(TABLE)

    def loader(number):
        with Ledger().run(job.name) as run:
            return load_snapshot(run, job.url, "t", edition(number, 3000), view="v", chunk_size=50).written

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(loader, (1, 2))) == [3000, 3000]
    assert kept(job) == [1, 2]
    assert job.sql(SHOWN)[0] in [(3000, 1, 1), (3000, 2, 2)]


def test_dependants_grants_and_an_open_reader_outlast_a_switch(pg):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    pg.sql('CREATE SCHEMA "Mart"', TABLE.replace("TABLE t", 'TABLE "Mart".t'))
    load(pg, edition(1), target="Mart.t")
    pg.sql('CREATE VIEW v AS SELECT * FROM "Mart".v')
    with pg.engine.connect() as reader:  # its role goes when its transaction does
        reader.exec_driver_sql(f'CREATE ROLE {role}; GRANT USAGE ON SCHEMA "Mart" TO {role}')
        reader.exec_driver_sql(f'GRANT SELECT ON v, "Mart".v TO {role}; SET LOCAL ROLE {role}')
        assert reader.exec_driver_sql(SHOWN).one() == (300, 1, 1)
        load(pg, edition(2), target="Mart.t")
        assert reader.exec_driver_sql(SHOWN).one() == (300, 2, 2)


@pytest.mark.parametrize(
    ("statements", "fix"),
    [
        (["CREATE TABLE t (id INTEGER, edition INTEGER)"], "needs an integer column 'load_id'"),
        (["CREATE TABLE t (load_id INTEGER, id INTEGER PRIMARY KEY, edition INTEGER)"], "add load_id to each unique"),
        (["CREATE TABLE t (load_id INTEGER, id INTEGER UNIQUE, edition INTEGER)"], "add load_id to each unique"),
        ([TABLE, "CREATE VIEW v AS SELECT * FROM t"], "would not follow the snapshots"),
    ],
)
def test_a_table_or_view_that_cannot_hold_two_snapshots_is_refused(job, statements, fix):
    job.sql(*statements)
    with pytest.raises(LedgerError, match=fix):
        load(job, edition(1))
    assert job.ids() == []
