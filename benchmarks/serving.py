"""How promptly the service answers: an event's way to its row, a scrape, and the console."""

import random
import statistics
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

from benchmarks import drain, pages, workload
from etl_ledger import Ledger
from tests.servers.local import wait_for
from tests.support import Service, publish, reject, status

RATE, SECONDS = 1000, 60


def _steady_job():
    chance = random.Random(1)
    with Ledger().run("steady") as run:
        began = time.monotonic()
        for number in range(RATE * SECONDS):
            time.sleep(max(0, began + number / RATE - time.monotonic()))
            run.reject(workload.row(number, chance), key="order_id", code="BAD")


def latency(folder):
    """From the call to reject() until another connection sees the row."""
    delays, last = [], 0
    with closing(Service(folder)) as service, drain.connect() as conn:
        service.wait_until_ready().wait_until_caught_up()
        threading.Thread(target=_steady_job, daemon=True).start()
        deadline = time.monotonic() + SECONDS * 3
        while len(delays) < RATE * SECONDS:
            assert time.monotonic() < deadline, service.log.read_text()
            time.sleep(0.005)
            new = conn.execute("SELECT id, occurred_at FROM rejects WHERE id > %s ORDER BY id", [last]).fetchall()
            now, last = datetime.now(UTC), new[-1][0] if new else last
            delays += [(now - moment).total_seconds() * 1000 for _, moment in new]
    cuts = statistics.quantiles(delays, n=100)
    return {"event to committed row, median, ms": cuts[49], "p99, ms (target: under 500)": cuts[98]}


def behind_a_backlog(folder):
    """From sending a FAILED until another connection sees it, again and again while a million rejects drain."""
    workload.backlog(workload.nights(1))
    delays = []
    with closing(Service(folder)) as service, drain.connect() as conn:

        def stored():
            return conn.execute("SELECT coalesce(sum(rejects), 0) FROM reject_series").fetchone()[0]

        service.wait_until_ready()
        wait_for(stored)
        while stored() < 950_000:
            job, began = f"failing{len(delays)}", time.monotonic()
            publish(status("FAILED", job=job))
            wait_for(lambda job=job: conn.execute("SELECT 1 FROM job_control WHERE job = %s", [job]).fetchone())
            delays.append(time.monotonic() - began)
            time.sleep(1)
    return {"failures sent": len(delays), "median, s": statistics.median(delays), "slowest, s (target: 2)": max(delays)}


def scrape(service):
    service.wait_until_caught_up()
    times = []
    for _ in range(21):
        began = time.monotonic()
        service.http.get("/metrics").raise_for_status()
        times.append((time.monotonic() - began) * 1000)
    return statistics.median(times)


def ten_million(folder):
    names = [f"small{number:04}" for number in range(1000)]
    counts = {"rows_read": 1000, "rows_written": 990, "rows_rejected": 10, "rows_filtered": 0}
    runs = ((status("STARTED", job=job, owner="team"), status("SUCCEEDED", 60, job=job, **counts)) for job in names)
    small, _ = workload.backlog(event for run in runs for event in run)
    with closing(Service(folder)) as service:
        figures = {"scrape, 1,000 jobs, no rejects, ms (target: under 300)": scrape(service.wait_until_ready())}
        service.stop()
    large, _ = workload.backlog(workload.nights(10))
    with closing(Service(folder)) as service:
        figures["events a second"] = drain.drain(service, small + large)
        figures["peak memory, MB (target: under 250)"] = workload.peak_megabytes(service.process.pid)
        with drain.connect() as conn:
            conn.execute("VACUUM ANALYZE")  # as autovacuum would, but not in the middle of a measurement
            (size,) = conn.execute("SELECT pg_database_size(current_database())").fetchone()
        figures["bytes of database for each reject"] = size / 10**7
        figures["scrape, 1,020 jobs, 10 million rejects, ms (target: the same)"] = scrape(service)
        workload.backlog(reject(job=job, code=f"C{code}") for job in names for code in range(10))
        figures["scrape, and ten codes in each job, ms"] = scrape(service)
        return figures | pages.run(service)
