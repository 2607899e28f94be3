"""`reject_frame` on a Spark frame, with every row stored afterwards."""

import subprocess
from contextlib import closing
from pathlib import Path

from benchmarks import drain
from etl_ledger.kafka.cluster import Cluster
from etl_ledger.settings import Settings
from tests.support import Service
from tests.tools.environments import activated, tool_environment

JOB = Path(__file__).with_name("spark_frame_job.py")


def run(folder, count=1_000_000):
    settings = Settings.load()
    for topic in settings.topics:
        Cluster(settings).create(topic, settings.topic_partitions)
    python = (programs := tool_environment("spark", "pyspark==4.3.0")) / "python"
    variables = activated(programs, SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=python)
    done = subprocess.run([python, JOB, str(count)], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds, bare, memory = map(float, done.stdout.split()[-3:])

    with closing(Service(folder)) as service, drain.connect() as conn:
        service.wait_until_ready().wait_until_caught_up(drain.MOST_SECONDS)
        found = conn.execute("SELECT status, rows_rejected, (SELECT count(*) FROM rejects) FROM job_control").fetchall()
    assert found == [("SUCCEEDED", count, count)], found
    return {
        f"reject_frame on {count:,} rows with local[2], s": seconds,
        "rows a second": count / seconds,
        "the same rows through a foreachPartition that does nothing, s": bare,
        "the peak memory of the driver's Python, MB": memory,
    }
