"""Sending many records back in one action, and repairing them."""

import os
import subprocess
import sys
import time
from contextlib import closing

from benchmarks import drain, figures, workload
from tests.servers.local import wait_for
from tests.support import COMMAND, Service, reject

RECORDS = round(100_000 * figures.SCALE)

_REPAIR = """
import os
from etl_ledger import Ledger
from etl_ledger.load import load_rows
with Ledger().repair("many", dataset="target") as run:
    load_rows(run, os.environ["ETL_LEDGER_DATABASE_URL"], "target", run.rows())
"""


def _rejects(job, count):
    for number in range(count):
        record = f'{{"order_id":{number},"amount":-{number}.50,"note":"{number:0300}"}}'
        yield reject(field="amount", job=job, dataset="target", key={"order_id": str(number)}, record=record)


def _measured(*command, **settings):
    """Its seconds and its peak megabytes."""
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | settings) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, figures.peak_megabytes(process.pid))
            time.sleep(0.1)
    assert process.returncode == 0
    return time.monotonic() - began, peak


def run(folder):
    found = {}
    workload.backlog([*_rejects("few", RECORDS // 10), *_rejects("many", RECORDS)])
    with closing(Service(folder)) as service, drain.connect() as conn:
        service.wait_until_ready().wait_until_caught_up(600)
        conn.execute("CREATE TABLE target (order_id bigint PRIMARY KEY, amount numeric, note text)")
        for job, count in (("few", RECORDS // 10), ("many", RECORDS)):
            sending = ["records", "send-back", "--job", job, "--set", "amount=1.50", "--note", "all", "--yes"]
            found[f"sending back {count:,}, s"], found[f"sending back {count:,}, MB"] = _measured(COMMAND, *sending)
        repair = _measured(sys.executable, "-c", _REPAIR, ETL_LEDGER_URL=service.url)
        found["their repair, s"], found["their repair, MB"] = repair
        began, resolved = time.monotonic(), "SELECT resolved FROM datasets WHERE job = 'many'"
        wait_for(lambda: conn.execute(resolved).fetchone()[0] == RECORDS, 900)
        found["until all are resolved, s"] = time.monotonic() - began
        assert conn.execute("SELECT count(*) FROM target WHERE amount = 1.5").fetchone()[0] == RECORDS
        return found | {"the service's peak, MB": figures.peak_megabytes(service.process.pid)}
