"""Load patterns that work in the user's own database and report through the producer. See docs/load.md."""

from etl_ledger.load.checks import Check, check, in_range, is_type, length, lookup, matches, required
from etl_ledger.load.control_columns import add_control_columns
from etl_ledger.load.driver import Task, drive
from etl_ledger.load.options import LoadOptions
from etl_ledger.load.outcomes import BatchFailed, LoadAborted, Loaded, LoadFailed, Outcome
from etl_ledger.load.procedures import Procedure
from etl_ledger.load.single_transaction import load_rows
from etl_ledger.load.snapshots import load_snapshot, roll_back_snapshot
from etl_ledger.load.staged import load_staged

__all__ = [
    "BatchFailed",
    "Check",
    "LoadAborted",
    "LoadFailed",
    "LoadOptions",
    "Loaded",
    "Outcome",
    "Procedure",
    "Task",
    "add_control_columns",
    "check",
    "drive",
    "in_range",
    "is_type",
    "length",
    "load_rows",
    "load_snapshot",
    "load_staged",
    "lookup",
    "matches",
    "required",
    "roll_back_snapshot",
]
