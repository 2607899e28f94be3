"""OpenLineage's run events as job statuses."""

from etl_ledger.adapters.openlineage.run_event import decode, to_statuses

__all__ = ["decode", "to_statuses"]
