"""A PySpark job that ends as the variable ENDING says."""

import os

from pyspark.sql import SparkSession

ending = os.environ["ENDING"]
spark = SparkSession.builder.appName("Load orders").getOrCreate()
spark.range(100).write.mode("overwrite").parquet("orders")
orders = spark.read.parquet("orders")  # its listing of files is an action that never ends
print("a row: jane@example.com")
if ending == "driver":
    raise ValueError("the control total is wrong")
if ending in ("action", "caught"):
    try:
        orders.selectExpr("10 div (id - 5) as share").write.mode("overwrite").parquet("shares")
    except Exception:
        if ending == "action":
            raise
