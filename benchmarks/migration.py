"""Upgrading a large database of the first release."""

import subprocess
import time

from benchmarks import drain, figures, workload
from tests.support import COMMAND
from tests.upgrade.dumps import first_release

REJECTS = round(10_000_000 * figures.SCALE)
DAYS = 200  # at fifty million a month there would be fewer, and so fewer partitions

# As workload.nights has them: each night a run of each of twenty jobs, all at once, and every key different.
_REJECTS = """
    INSERT INTO rejects (event_id, job, run_id, batch_id, step, occurred_at, received_at, dataset, source,
        source_position, record_key, record, error_count, errors, disposition, truncated, attributes, key_hash,
        group_id)
    SELECT left(md5(job || day), 16) || '-' || n, job, md5(job || day), day::text, (%(steps)s::text[])[cause],
        at, at + interval '1 s', 'dwh.orders', 's3://feeds/orders/' || day || '.csv', n::text,
        ('{"order_id":"' || n || '"}')::json,
        format('{"order_id":%%s,"customer_id":"C%%s","ordered_on":"2026-12-30","amount":-%%s.25,"currency":"EUR",'
            '"quantity":%%s,"sku":"SKU-%%s","email":"%%s@example.com","city":"Rotterdam","note":"%%s"}',
            n, left(noise, 8), mod(n, 650), mod(n, 9), right(noise, 8), left(noise, 10),
            noise || md5(noise) || left(noise, 8))::json,
        1, (%(errors)s::text[])[cause]::json, 'REJECTED', false, '{}', hashtextextended(noise, 0),
        decode(md5(job || day || cause), 'hex')
    FROM generate_series(1, %(count)s::bigint) n,
        LATERAL (SELECT 'job' || mod(n, 20) AS job, mod(n / 20, 4) + 1 AS cause, md5(n::text) AS noise,
            current_date - %(days)s::int + ((n - 1) * %(days)s / %(count)s)::int AS day OFFSET 0) own,
        LATERAL (SELECT day + n * interval '100 us' AS at) moment"""
_DERIVED = """
    INSERT INTO bad_records SELECT decode(md5(id::text), 'hex'), hashtextextended(job, 0), job, dataset, source,
        record_key, 'open', errors, occurred_at, occurred_at, 1, run_id, event_id FROM rejects;
    INSERT INTO reject_causes SELECT group_id, 0, job, run_id, step, dataset, source, NULL, NULL, disposition,
        count(*), min(occurred_at), max(occurred_at)
    FROM rejects GROUP BY group_id, job, run_id, step, dataset, source, disposition"""
_INDEXES = """
    SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid IN ('rejects'::regclass, 'bad_records'::regclass) AND NOT indisprimary"""
_FINGERPRINT = """
    SELECT (SELECT (count(*), sum(hashtextextended((id, event_id, job, run_id, batch_id, step, occurred_at, received_at,
        dataset, source, source_position, record_key, record, errors, attributes)::text, 0)))::text FROM rejects),
    (SELECT (count(*), sum(hashtextextended((id, job, dataset, source, record_key, state, errors, first_seen_at,
        last_seen_at, times_seen)::text, 0)))::text FROM bad_records)"""


def fill(conn):
    """The first release's own tables, with REJECTS rejects and as many bad records."""
    conn.execute(first_release("postgresql").encode())
    conn.execute("RESET search_path; TRUNCATE rejects, bad_records")
    indexes = conn.execute(_INDEXES).fetchall()
    conn.execute(f"DROP INDEX {', '.join(name for name, _ in indexes)}")  # to build them afterwards is far quicker
    errors = [f'[{{"code":"{code}","field":"{name}","message":"{text}"}}]' for _, code, name, text in workload.CAUSES]
    steps = [cause[0] for cause in workload.CAUSES]
    conn.execute(_REJECTS, {"count": REJECTS, "days": DAYS, "errors": errors, "steps": steps})
    conn.execute(_DERIVED)
    for _, definition in indexes:
        conn.execute(definition)
    conn.execute("VACUUM ANALYZE")
    conn.execute("CHECKPOINT")


def ten_million(folder):
    with drain.connect() as conn, open(folder / "migrate.log", "w+") as log:

        def size():
            return conn.execute("SELECT pg_database_size(current_database())").fetchone()[0]

        fill(conn)
        before = conn.execute(_FINGERPRINT).fetchone()
        peak = start = size()
        began = time.monotonic()
        with subprocess.Popen([COMMAND, "migrate"], stdout=log, stderr=log) as process:
            while process.poll() is None:
                peak = max(peak, size())
                time.sleep(0.2)
        seconds = time.monotonic() - began
        assert process.returncode == 0, (folder / "migrate.log").read_text()
        assert conn.execute(_FINGERPRINT).fetchone() == before
        return {
            f"upgrading {REJECTS:,} rejects and as many bad records, s": seconds,
            "database at the start, MB": start / 10**6,
            "peak disk against the start, times (target: 2 or less)": peak / start,
            "disk at the end against the start, times": size() / start,
        }
