"""The error for a name or an id that the ledger does not have."""

from etl_ledger.errors import LedgerError


class NotFound(LedgerError):
    """There is no such job, run, reject or record."""
