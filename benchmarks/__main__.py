"""`make bench`, or `make bench ARGS="drain latency"` for some. Run it on a machine that is otherwise idle."""

import os
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks import drain, incidents, loads, producer, serving, spark_frame
from tests.servers.kafka import LocalKafka
from tests.servers.postgres import LocalPostgres, fresh_database

POSTGRES = {"shared_buffers": "2GB", "max_wal_size": "16GB", "checkpoint_timeout": "15min"}
BENCHMARKS = {
    "drain": drain.against_the_peer_and_copy,
    "large-rows": drain.large_rows,
    "latency": serving.latency,
    "backlog": serving.behind_a_backlog,
    "incidents": incidents.a_year,
    "producer": producer.run,
    "spark-frame": spark_frame.run,
    "loads": lambda folder: loads.run(os.environ["ETL_LEDGER_DATABASE_URL"]),
    "ten-million": serving.ten_million,
}


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in [name for name in os.environ if name.startswith("ETL_LEDGER_")]:
        del os.environ[name]
    with closing(LocalKafka()) as kafka, closing(LocalPostgres(POSTGRES)) as postgres:
        kafka.start()
        postgres.start()
        for name in names or BENCHMARKS:
            with fresh_database(postgres.url) as url, tempfile.TemporaryDirectory() as folder:
                own = uuid.uuid4().hex[:8]
                settings = {"KAFKA": kafka.address, "DATABASE_URL": url, "SPOOL_DIR": f"{folder}/spool", "GROUP": own}
                settings |= {"REJECTS_TOPIC": f"{own}.rejects", "STATUS_TOPIC": f"{own}.status"}
                os.environ.update({f"ETL_LEDGER_{setting}": value for setting, value in settings.items()})
                print(f"\n{name}", flush=True)
                for figure, value in BENCHMARKS[name](Path(folder)).items():
                    print(f"  {figure:<72}{value:>12,.{2 if value < 100 else 0}f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
