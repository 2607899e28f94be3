"""How promptly the service answers: an event's way to its row, a scrape, and the console."""

import random
import statistics
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

from benchmarks import drain, figures, workload
from etl_ledger import Ledger
from tests.servers.local import wait_for
from tests.support import Service, publish, status

RATE, SECONDS = 1000, max(2, round(60 * figures.SCALE))


def _steady_job():
    chance = random.Random(1)
    with Ledger().run("steady") as run:
        began = time.monotonic()
        for number in range(RATE * SECONDS):
            time.sleep(max(0, began + number / RATE - time.monotonic()))
            run.reject(workload.row(number, chance), key="order_id", code="BAD")


def latency(folder):
    with closing(Service(folder)) as service:
        return latency_of(service.wait_until_ready())


def latency_of(service):
    """From the call to reject() until another connection sees the row."""
    service.wait_until_caught_up()
    delays, seen, since = [], set(), datetime.now(UTC)
    # Two writers commit in any order, so it looks on from the first id that it has not seen.
    query = "SELECT id, occurred_at FROM reject_rows WHERE occurred_at >= %s AND id > %s"
    threading.Thread(target=_steady_job, daemon=True).start()
    deadline, complete_to = time.monotonic() + SECONDS * 3, 0
    with drain.connect() as conn:
        while len(delays) < RATE * SECONDS:
            assert time.monotonic() < deadline, service.log.read_text()
            time.sleep(0.005)
            found = conn.execute(query, [since, complete_to]).fetchall()
            now = datetime.now(UTC)
            delays += [(now - moment).total_seconds() * 1000 for id_, moment in found if id_ not in seen]
            seen.update(id_ for id_, _ in found)
            while complete_to + 1 in seen:
                complete_to += 1
            if found and not complete_to:
                complete_to = min(seen)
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
        while stored() < 0.95 * workload.REJECTS_A_NIGHT:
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
