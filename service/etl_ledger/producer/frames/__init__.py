"""Data frames as rejects: those in this process, Spark's, and the rows that pandera has found fault with."""

from etl_ledger.producer.frames.reading import (
    frame_rows,
    held_values,
    is_column,
    is_frame,
    is_spark_frame,
    reportable_rows,
    rows_in,
)

__all__ = ["frame_rows", "held_values", "is_column", "is_frame", "is_spark_frame", "reportable_rows", "rows_in"]
