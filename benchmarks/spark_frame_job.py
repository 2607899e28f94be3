"""The job of the benchmark spark-frame. It runs in Spark's own environment, and is given the number of rows."""

import resource
import sys
import time

from pyspark.sql import SparkSession

from etl_ledger import Ledger

# The ten columns of workload.row.
COLUMNS = [
    "id AS order_id",
    "format_string('C%08d', pmod(hash(id), 16777216)) AS customer_id",
    "DATE '2026-12-30' AS ordered_on",
    "CAST(pmod(hash(id, 1), 65536) / -100 AS DECIMAL(9, 2)) AS amount",
    "'EUR' AS currency",
    "id % 9 AS quantity",
    "concat('SKU-', hex(crc32(string(id)))) AS sku",
    "concat(left(md5(string(id)), 10), '@example.com') AS email",
    "'Rotterdam' AS city",
    "left(sha2(string(id), 384), 72) AS note",
]

spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
frame = spark.range(int(sys.argv[1])).selectExpr(*COLUMNS)
spark.range(100).selectExpr(*COLUMNS).foreachPartition(list)  # so that starting the workers counts for neither
began = time.monotonic()
frame.foreachPartition(lambda rows: sum(1 for _ in rows))
bare, began = time.monotonic() - began, time.monotonic()
with Ledger().run("bench") as run, run.step("validate") as step:
    error = {"code": "NEGATIVE_AMOUNT", "field": "amount", "message": "must be above zero"}
    step.reject_frame(frame, key="order_id", dataset="ods.orders", **error)
print(time.monotonic() - began, bare, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 10**6)
spark.stop()
