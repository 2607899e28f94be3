"""Other tools' verdicts on rows, as a run's status and rejects. See docs/validators.md."""

from etl_ledger.producer.validators.dlt_loads import load_with_dlt
from etl_ledger.producer.validators.expectations import WITH_ROWS, report_expectations
from etl_ledger.producer.validators.pandera_schemas import valid_rows
from etl_ledger.producer.validators.postgres_copy import copy_csv

__all__ = ["WITH_ROWS", "copy_csv", "load_with_dlt", "report_expectations", "valid_rows"]
