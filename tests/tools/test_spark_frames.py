"""`reject_frame` with real PySpark. Its executors have none of the driver's variables, and another working folder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from etl_ledger.producer.delivery.remote import BATCH_EVENTS
from etl_ledger.producer.redaction.redactor import hashed
from tests.producer.test_spark_task import RECORD
from tests.recipes import recipe
from tests.recorded import record
from tests.servers.local import free_port, program
from tests.support import cli, required, rows
from tests.tools.environments import activated, tool_environment

SECRET, PASSWORD = "a-secret-for-redaction", "a-password-for-kafka"


@pytest.fixture
def spark(service, tmp_path):
    """Runs some of spark_frames_job.py's jobs in one session, and gives all that it printed."""
    with required():
        program("java", "default-jdk-headless")

    def run(programs, settings, *jobs):
        executor = tmp_path / "executor"
        executor.write_text(
            "#!/bin/sh\nunset $(env | grep -o '^ETL_LEDGER_[A-Z_]*')\n"
            f'cd {tmp_path}/events && HOME={tmp_path} exec {programs}/python "$@"\n'
        )
        executor.chmod(0o755)
        (tmp_path / "events").mkdir()
        (tmp_path / "kafka.properties").write_text(f"sasl.password={PASSWORD}\n")
        (tmp_path / "recipe.py").write_text(recipe("spark", "bad-rows"))
        settings |= {
            "spark.ui.enabled": "false",
            "spark.sql.session.timeZone": "Europe/Amsterdam",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": str(tmp_path / "events"),
        }
        variables = activated(
            programs,
            SPARK_LOCAL_IP="127.0.0.1",
            SPARK_SETTINGS=json.dumps(settings),
            PYSPARK_PYTHON=executor,
            BARE_PYTHON=Path(sys.executable).resolve(),
            NO_BROKER=f"127.0.0.1:{free_port()}",
            TZ="America/New_York",
            ETL_LEDGER_KAFKA_CONFIG="kafka.properties",
            ETL_LEDGER_REDACT_SECRET=SECRET,
        )
        command = [programs / "python", Path(__file__).with_name("spark_frames_job.py"), *jobs]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-5000:]
        service.wait_until_caught_up()
        events = "".join(path.read_text() for path in (tmp_path / "events").rglob("events_*"))
        assert "SparkListenerTaskEnd" in events
        assert [secret for secret in (SECRET, PASSWORD) if secret in events + done.stdout + done.stderr] == []
        return "\n".join(line for line in done.stderr.splitlines() if "etl-ledger:" in line)

    return run


def counts(service, job):
    last = max(rows(service.db, "job_control", job=job), key=lambda run: run.started_at)
    return last.status, last.rows_rejected, last.rejects_stored


def messages_in(settings):
    consumer = Consumer({"bootstrap.servers": settings.kafka, "group.id": "counter"})
    partitions = (TopicPartition(settings.rejects_topic, number) for number in range(settings.topic_partitions))
    total = sum(consumer.get_watermark_offsets(partition, timeout=30)[1] for partition in partitions)
    consumer.close()
    return total


def check_what_every_session_does(service, logged):
    assert counts(service, "load_orders") == ("SUCCEEDED", 150, 150)
    assert {row.record_key["order_id"] for row in rows(service.db, "rejects", job="load_orders")} == {
        str(number) for number in range(50, 200)
    }

    (stored,) = rows(service.db, "rejects", job="values")
    assert stored.record_key == {"price": "12345678901234567890.1", "day": "2026-01-02"}
    assert (stored.record, stored.errors[0]["message"]) == (RECORD, "UTC+01:00")

    zero, one = sorted(rows(service.db, "rejects", job="details"), key=lambda row: row.record_key["id"])
    assert counts(service, "details") == ("SUCCEEDED", 0, 0)
    assert (zero.disposition, zero.errors[0]["code"], zero.source_position) == ("FLAGGED", "ZERO", None)
    assert one.record_key == {"id": "1", "ssn": hashed("078-05-1121", SECRET)}
    assert json.loads(one.record) == {"order_id": 1, "amount": -1, "ssn": "[redacted]"}
    assert [error["code"] for error in one.errors] == ["NEGATIVE", "BAD_SSN"]
    assert one.errors[1]["message"] == "no such number: [redacted]"
    assert (one.attributes, one.source, one.source_position) == ({"twice": "-2"}, None, "-1")
    assert "reject_frame's source (UNRESOLVED_COLUMN" in logged
    assert "reject_frame's transformation (TypeError)" in logged
    assert "reject_frame's source_position raised ZeroDivisionError" in logged

    assert counts(service, "broken") == ("SUCCEEDED", 4, 0)
    assert "REJECTS ARE MISSING from a Spark frame of 4 rows" in logged
    assert "foreachBatch" in logged
    assert "078-05" not in logged
    assert rows(service.db, "dataset_checks") == []


def test_executors_publish_each_row_once(spark, service, topics, tmp_path):
    jobs = ("recipe", "values", "details", "broken", "retried", "texts", "kafka_down", "not_installed")
    logged = spark(tool_environment("spark", "pyspark==4.3.0"), {"spark.master": "local[1,2]"}, *jobs)
    check_what_every_session_does(service, logged)

    total = BATCH_EVENTS + 80 + 30
    assert counts(service, "retried") == ("SUCCEEDED", total, total)
    assert [step.rows_rejected for step in rows(service.db, "job_steps", job="retried")] == [total]
    assert messages_in(topics) == len(rows(service.db, "rejects")) + BATCH_EVENTS
    assert sum(row.record_key == {"order_id": "3"} for row in rows(service.db, "rejects", job="retried")) == 4

    assert counts(service, "not_installed") == ("SUCCEEDED", 7, 0)
    assert "install the driver's version of etl-ledger in the executors' Python (No module named" in logged
    assert service.metrics().value("etl_job_last_run_missing_rejects", job_name="not_installed") == 7
    assert [row.state for row in rows(service.db, "bad_records", job="not_installed")] == ["open"]

    assert "5 REJECTS ARE MISSING: the executors could not send them (Kafka at 127.0.0.1" in logged
    cli("flush")
    service.wait_until_caught_up()
    assert counts(service, "kafka_down") == ("SUCCEEDED", 5, 5)
    record("spark/frame-values.json", (tmp_path / "values.json").read_text())


def test_spark_connect(spark, service):
    settings = {
        "spark.master": "local[1,2]",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port()),
    }
    programs = tool_environment("spark-connect", "pyspark[connect]==4.3.0", "pandas==2.3.3")
    logged = spark(programs, settings, "recipe", "values", "details", "broken", "pandas_on_spark")
    check_what_every_session_does(service, logged)
    stored = {row.record for row in rows(service.db, "rejects", job="pandas_on_spark")}
    assert stored == {'{"order_id":0,"amount":0}', '{"order_id":1,"amount":-1}'}
