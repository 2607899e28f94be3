"""The second process stores what this one would, and nothing is lost when it cannot."""

import os
import signal
from contextlib import closing

import pytest

from etl_ledger.consumer import writer_process
from etl_ledger.consumer.writer_process import WriterProcess
from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database, DatabaseUnavailable
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.ingest.write import write
from tests.ledger_state import empty_ledger, records
from tests.servers.local import free_port
from tests.support import reject, rows

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)  # SQLite has one writer


@pytest.fixture
def process(db, monkeypatch):
    monkeypatch.setattr(writer_process, "FEWEST_REJECTS", 1)
    with closing(WriterProcess(db, 2)) as started:
        yield started


def test_it_stores_what_this_process_would(db, process):
    odd = {"raw": b"\x00\xff", "attributes": {"a": "é"}, "record": '{"n": 1.50}', "truncated": True, "batch_id": "b"}
    events = [reject(n, key={"id": str(n % 3)}, source=f"s{n % 2}", **odd if n % 4 else {}) for n in range(9)]
    batch = WriteBatch.of([*events, reject(20, key={"id": "0"}, disposition="RESOLVED")])
    assert process.write(batch, expect_repeats=False) == {"stored": 10}
    assert process.write(batch, expect_repeats=False) == {"duplicate": 10}
    with empty_ledger(db) as other:
        write(other, batch)
        assert (rows(db, "rejects"), records(db)) == (rows(other, "rejects"), records(other))


def test_a_batch_that_is_refused_is_left_to_this_process(db, process):
    with db.write() as conn:
        conn.exec_driver_sql("ALTER TABLE reject_origins ADD CHECK (job <> 'bad')")
    assert process.write(WriteBatch.of([reject(), reject(job="bad")]), expect_repeats=False) is None
    assert process.write(WriteBatch.of([reject()]), expect_repeats=False) == {"stored": 1}


def test_one_that_is_killed_is_done_without_and_later_started_again(process):
    assert process.write(WriteBatch.of([reject()]), expect_repeats=False) == {"stored": 1}
    os.kill(process._process.pid, signal.SIGKILL)
    batch = WriteBatch.of([reject()])
    assert [process.write(batch, expect_repeats=False) for _ in range(2)] == [None, None]
    process._start_at = 0
    assert process.write(batch, expect_repeats=False) == {"stored": 1}


def test_it_ends_when_the_service_has_gone(process):
    process.write(WriteBatch.of([reject()]), expect_repeats=False)
    for _ in range(2):
        process._free.get().close()
    assert process._process.wait(60) == 0


def test_an_outage_is_raised_as_it_would_be_here(process):
    nowhere = Database(Settings.load(database_url=f"postgresql://etl@127.0.0.1:{free_port()}/etl"))
    with closing(WriterProcess(nowhere, 1)) as lost, pytest.raises(DatabaseUnavailable):
        lost.write(WriteBatch.of([reject()]), expect_repeats=False)
