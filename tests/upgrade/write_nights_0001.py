"""Write months of runs, and what then alerts, with the first release, f8a8a6f. Run it with that release's own Python:

python write_nights_0001.py postgresql://user@host/an_empty_database
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from etl_ledger.events.json_form import to_json
from etl_ledger.store.batch import Batch
from etl_ledger.store.database import Database
from etl_ledger.store.write import write

from etl_ledger.events.model import JobStatus
from etl_ledger.settings import Settings
from etl_ledger.store import decisions, health, schema, silence, tables

FOLDER = Path(__file__).with_name("release_0001")
LAST_NIGHT = datetime(2026, 6, 1, 2, tzinfo=UTC)
NOW = LAST_NIGHT + timedelta(hours=8)


def events():
    found = []

    def run(job, night, end, minutes=1, counts=None, **fields):
        start = LAST_NIGHT + timedelta(days=night)
        fields = {
            "job": job,
            "run_id": f"r{night}",
            "batch_id": f"{start:%Y-%m-%d}",
            "silence_limit_seconds": 600,
        } | fields
        found.append(JobStatus(event_id=f"e{len(found)}", occurred_at=start, status="STARTED", **fields))
        if end:
            ended = start + timedelta(minutes=minutes)
            found.append(JobStatus(event_id=f"e{len(found)}", occurred_at=ended, status=end, **fields, **counts or {}))

    for night in range(-90, 1):
        run(
            "had_failures",
            night,
            ["FAILED", None, "ABORTED"][night % 3] if night % 4 else "SUCCEEDED",
            schedule="0 2 * * *",
        )
    for night in range(-9, 0):
        for job in ("failing", "lost", "acknowledged", "retired"):
            run(job, night, "FAILED")
        run("overdue", night, "SUCCEEDED", schedule="0 2 * * *")
        run("stopped_long_ago", night - 30, "SUCCEEDED")
        run("slow_and_small", night, "SUCCEEDED", counts={"rows_read": 5000})
        run("over_its_limit", night, "SUCCEEDED", counts={"rows_read": 200, "rows_rejected": 200})
    for job in ("failing", "acknowledged", "retired"):
        run(job, 0, "FAILED")
    run("lost", 0, None)
    run("slow_and_small", 0, "SUCCEEDED", 300, {"rows_read": 5})
    run("over_its_limit", 0, "SUCCEEDED", counts={"rows_read": 200, "rows_rejected": 20})
    run("running", 0, None, silence_limit_seconds=9 * 3600)
    for driver, end in (("failed_driver", "FAILED"), ("good_driver", "SUCCEEDED")):
        run(driver, 0, end, 5, owner="platform")
        run(f"child_of_{driver}", 0, "FAILED", owner="finance", parent_job=driver, parent_run_id="r0")
    return found


def fill(url):
    db = Database(Settings.load(database_url=url))
    schema.migrate(db)
    assert schema._revisions() == ["0001"], "run this with the first release"
    write(db, Batch.of(events()))
    with db.write() as conn:
        marks = [{"topic": topic, "kafka_partition": 0, "read_through": NOW} for topic in db.settings.topics]
        conn.execute(tables.kafka_offsets.insert(), marks)
    silence.mark_lost(db)
    decisions.acknowledge(db, "acknowledged", None, "known", "steward")
    decisions.retire(db, "retired", None, "steward")
    with db.read() as conn:
        alerting = [
            job.row.job for job in health.job_health(conn, db.settings) if job.troubled and not job.covered_by_parent
        ]
    db.close()
    return alerting


def save(name, text):
    (FOLDER / name).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    save("nights.jsonl.gz", "".join(f"{to_json(event)}\n" for event in events()))
    with tempfile.TemporaryDirectory() as folder:
        fill(f"sqlite:///{folder}/ledger.db")
        save("nights.sqlite.sql.gz", "\n".join(sqlite3.connect(f"{folder}/ledger.db").iterdump()))
    (FOLDER / "alerting.json").write_text(json.dumps(fill(sys.argv[1])) + "\n")
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", sys.argv[1]], text=True)
    save("nights.postgresql.sql.gz", "\n".join(line for line in dump.splitlines() if not line.startswith(("--", "\\"))))
