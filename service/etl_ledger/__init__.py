"""One rejects table, one control table and one set of alerts for every ETL job."""

from etl_ledger.errors import LedgerError
from etl_ledger.producer import validators
from etl_ledger.producer.ledger import Ledger
from etl_ledger.producer.repair.run import Repair
from etl_ledger.producer.run import Run, Step

__all__ = ["Ledger", "LedgerError", "Repair", "Run", "Step", "validators"]
