"""Write the files in release_0001/ with the first release, f8a8a6f. Run it with that release's own Python:

python write_release_0001.py postgresql://user@host/an_empty_database
"""

import sqlite3
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from etl_ledger.events.json_form import to_json
from etl_ledger.store.batch import Batch, Letter
from etl_ledger.store.database import Database
from etl_ledger.store.write import write

from etl_ledger.adapters import submitted
from etl_ledger.events.model import JobStatus, Reject
from etl_ledger.producer import rejects
from etl_ledger.settings import Settings
from etl_ledger.store import dead_letters, decisions, erasure, keys, purge, schema

FOLDER = Path(__file__).with_name("release_0001")
START = datetime(2026, 6, 1, tzinfo=UTC)
LONG_SOURCE = "s3://feeds/" + "deep/" * 120 + "orders.csv"


def events():
    found = []

    def identity(job, run_id, day):
        moment = START + timedelta(days=day, seconds=len(found))
        return {"event_id": f"e{len(found)}", "occurred_at": moment, "job": job, "run_id": run_id}

    def status(word, job="orders", run_id="r1", day=10, **fields):
        found.append(JobStatus(**identity(job, run_id, day), status=word, **fields))

    def reject(row, key, dataset, run_id="r1", day=10, **fields):
        errors = [{"code": "BAD", "field": "amount", "message": "it is wrong"}]
        found.append(event := Reject(**identity("orders", run_id, day), dataset=dataset, errors=errors, **fields))
        rejects.fill(event, row, key, None)

    def posted(text, dataset):
        (fields,) = submitted.objects(text)
        found.append(submitted.to_event(Reject, fields | identity("orders", "r1", 10) | {"dataset": dataset}))

    status("STARTED", run_id="purged", day=0)
    reject({"id": Decimal("7.00")}, "id", "purged", run_id="purged", day=0)
    status("FAILED", run_id="purged", day=0, message="long ago")
    status("STARTED", owner="sales", schedule="0 2 * * *")
    reject({"id": Decimal("42.00"), "name": "Zoë"}, "id", "decimal")
    reject({"id": 42}, "id", "decimal")
    reject({"price": Decimal("9.50")}, "price", "fraction")
    reject({"version": "1.10"}, "version", "text")
    reject({"version": "2.0"}, "version", "text")
    posted('{"key": {"id": 43.0}}', "posted")
    reject({"id": "44.0"}, "id", "csv")
    found[-1].event_id = "0123456789abcdef-2"
    reject({"id": Decimal("99.00"), "name": "Forgotten"}, "id", "erased")
    reject({"id": 5}, "id", "long", source=LONG_SOURCE)
    reject({"id": 6}, {"id": 6}, "long", disposition="RESOLVED")
    status("FAILED", step="load", message="it broke", sql_state="23505")
    status("FAILED", message="it broke", rows_read=100)
    status("SUCCEEDED", job="retired")
    return found


def fill(url):
    db = Database(Settings.load(database_url=url))
    schema.migrate(db)
    assert schema._revisions() == ["0001"], "run this with the first release"
    letters = [Letter("etl.rejects", 0, n, 1000, None, b"garbage %d" % n, [], "undecodable", "no") for n in range(2)]
    write(db, Batch.of(events()))
    write(db, Batch(letters=letters))
    dead_letters.discard(db, [1], "steward")
    decisions.acknowledge(db, "orders", "r1", "known", "steward")
    decisions.retire(db, "retired", None, "steward")
    decisions.decide_records(db, [keys.record_id("orders", "decimal", {"id": "42.00"})], "ignore", "a test", "steward")
    decisions.decide_records(db, [keys.record_id("orders", "long", {"id": "5"})], "resolve", "mended", "steward")
    erasure.erase(db, {"id": "99.00"}, None, "steward", dry_run=False)
    purge.purge(db, START + timedelta(days=5))
    db.close()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "events.jsonl").write_text("".join(f"{to_json(event)}\n" for event in events()))
    with tempfile.TemporaryDirectory() as folder:
        fill(f"sqlite:///{folder}/ledger.db")
        (FOLDER / "sqlite.sql").write_text("\n".join(sqlite3.connect(f"{folder}/ledger.db").iterdump()) + "\n")
    fill(sys.argv[1])
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", sys.argv[1]], text=True)
    kept = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (FOLDER / "postgresql.sql").write_text("\n".join(kept) + "\n")
