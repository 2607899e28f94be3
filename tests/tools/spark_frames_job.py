"""Spark jobs that reject frames. tests/tools/test_spark_frames.py runs them in Spark's environment."""

import json
import os
import sys
import threading
from pathlib import Path

from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from etl_ledger import Ledger
from etl_ledger.producer.delivery import remote
from etl_ledger.producer.delivery.remote import BATCH_EVENTS
from etl_ledger.producer.frames import spark_driver

VALUES = """
SELECT 9007199254740993 AS id, 'again' AS id, CAST('12345678901234567890.10' AS DECIMAL(38, 2)) AS price,
  CAST(0.1 AS FLOAT) AS rate, DOUBLE('NaN') AS nan, X'00FF' AS blob, DATE '2026-01-02' AS day, NULL AS nothing,
  TIMESTAMP '2026-10-25 00:30:00.000001Z' AS summer, TIMESTAMP '2026-10-25 01:30:00Z' AS winter,
  TIMESTAMP_NTZ '2026-01-02 03:04:05' AS wall, make_date(10000, 1, 1) AS far, INTERVAL '2' DAY AS wait,
  named_struct('name', 'Zoë', 'seen', array(TIMESTAMP '2026-01-01 00:00:00Z', NULL)) AS customer,
  map(DATE '2026-01-02', 1.50) AS by_day, array(map(7, named_struct('a', X'01', 'a', 2)), NULL) AS deep,
  parse_json('{"a": [1.10]}') AS extra
"""


def orders(spark, count):
    return spark.range(count, numPartitions=3).selectExpr("id AS order_id", "-id AS amount")


def recipe(spark):
    exec(Path("recipe.py").read_text(), {"orders": orders(spark, 200).selectExpr("order_id", "amount + 50 AS amount")})


def retried(spark):
    """The first try dies once a batch is on Kafka. Ten rows come three times, from different partitions."""
    seen = []

    def message(row):
        seen.append(None)
        if TaskContext.get().attemptNumber() == 0 and len(seen) > BATCH_EVENTS:
            os._exit(1)
        return f"try {TaskContext.get().attemptNumber()}"

    again = orders(spark, 10).repartition(2)
    frame = orders(spark, BATCH_EVENTS + 80).withColumn("noise", F.udf(lambda: os.urandom(8).hex())())
    frame = frame.unionByName(again.union(again).union(again), allowMissingColumns=True)
    with Ledger().run("retried") as run, run.step("validate") as step:
        step.reject_frame(frame, key="order_id", code="BAD", message=message)


def values(spark):
    with Ledger().run("values") as run:
        run.reject(spark.sql(VALUES), key=["price", "day"], message=lambda row: row.customer.seen[0].tzname())


def details(spark):
    frame = orders(spark, 2).withColumn("ssn", F.concat(F.lit("078-05-112"), "order_id"))
    lock = threading.Lock()
    with Ledger().run("details", redact="ssn") as run:
        run.flag(
            frame,
            key=[F.col("order_id").alias("id"), "ssn"],
            code=F.when(F.col("amount") < 0, "NEGATIVE").otherwise("ZERO"),
            errors=[("BAD_SSN", "ssn", F.concat(F.lit("no such number: "), "ssn"))],
            attributes={"twice": F.col("amount") * 2},
            source=F.col("misspelt"),
            source_position=lambda row: 1 // row["amount"],
            transformation=lambda row: lock,
        )
        run.reject_frame(frame.where("false"), code="NONE")


def broken(spark):
    with Ledger().run("broken", checked_dataset="ods.orders") as run:
        frame = orders(spark, 4).withColumn("boom", F.raise_error(F.lit("the value 078-05-1120")))
        run.reject_frame(frame, key="order_id", dataset="ods.orders")
        run.reject_frame(spark.readStream.format("rate").load())


def kafka_down(spark):
    def impatient(_):
        remote.WAIT_SECONDS = 0.1

    with Ledger(kafka=os.environ["NO_BROKER"]).run("kafka_down") as run:
        run.reject_frame(orders(spark, 5), message=impatient)


def pandas_on_spark(spark):
    with Ledger().run("pandas_on_spark") as run:
        run.reject_frame(orders(spark, 2).pandas_api(index_col="order_id"), key="order_id")


def not_installed(spark):
    with Ledger().run("not_installed") as run:
        run.reject({"order_id": 1}, key="order_id", dataset="ods.orders")
    spark.sparkContext.pythonExec = os.environ["BARE_PYTHON"]
    with Ledger().run("not_installed", checked_dataset="ods.orders") as run:
        run.reject_frame(orders(spark, 7), key="order_id", dataset="ods.orders")


def texts(spark):
    """What Spark gives a task, for the tests that have no Spark."""
    frame, kind, _ = spark_driver.as_texts(spark.sql(VALUES))
    Path("values.json").write_text(json.dumps({"type": kind, "row": frame.first().row}) + "\n")


if __name__ == "__main__":
    settings = json.loads(os.environ["SPARK_SETTINGS"])
    server = session = SparkSession.builder.config(map=settings).getOrCreate()
    if port := settings.get("spark.connect.grpc.binding.port"):
        from pyspark.sql.connect.session import SparkSession as ConnectSession

        os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
        session = ConnectSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
    try:
        for name in sys.argv[1:]:
            globals()[name](session)
    finally:
        session.stop()
        server.stop()
