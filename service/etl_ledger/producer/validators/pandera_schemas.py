"""Validating with pandera until only good rows are left."""

import copy
from typing import Any, NamedTuple

from etl_ledger.errors import LedgerError
from etl_ledger.events.model import RowError
from etl_ledger.producer.frames import failure_cases, is_spark_frame
from etl_ledger.producer.frames.details import RowDetails
from etl_ledger.producer.scope import Scope

# A check such as "under twice the mean" may find new rows each time that some are taken out.
_MOST_ROUNDS = 10


class _BadRow(NamedTuple):
    row: dict[Any, Any]
    label: Any
    errors: list[RowError]


def valid_rows(scope: Scope, schema: Any, frame: Any, **details: Any) -> Any:
    """Reject the rows that fail a pandera schema or model, and return the rest as it has converted them.

    It raises pandera's error if taking rows out does not mend the frame. `details` are those of `reject_frame`.
    """
    from pandera.errors import SchemaErrors  # type: ignore[import-not-found]

    if is_spark_frame(frame):
        raise LedgerError("valid_rows takes pandas and Polars frames; give Spark's bad rows to reject_frame")
    schema = _listing_every_row(schema)
    if hasattr(type(frame), "collect"):  # of a lazy frame, pandera checks only the columns' names and types
        frame = frame.collect()
    each, origins = RowDetails(details, frame), list(range(len(frame)))
    is_pandas, rounds = hasattr(frame, "iloc"), 0
    bad: dict[int, _BadRow] = {}  # by position in the frame that was given
    while True:
        try:
            good, found = schema.validate(frame, lazy=True), failure_cases.Failures()
            if not bad:
                return good
        except SchemaErrors as error:
            found, rounds = failure_cases.read(error, frame), rounds + 1
            if not (found.rows or bad) or rounds > _MOST_ROUNDS or len(error.data) != len(frame):
                raise
        for position, row in found.rows.items():
            label = found.labels[position] if is_pandas else origins[position]
            errors = bad.setdefault(origins[position], _BadRow(row, label, [])).errors
            errors += [one for one in found.errors[position] if one not in errors]
        # A value that does not convert has kept some checks from running, so the other bad rows stay for those.
        leaving = {origins[position] for position in found.unconverted_rows()} or set(bad)
        for origin in sorted(leaving):
            row, label, errors = bad.pop(origin)
            scope.reject(row, **each.with_errors(row, origin, errors, label))
        kept = [position for position, origin in enumerate(origins) if origin not in leaving]
        frame, origins = frame.iloc[kept] if is_pandas else frame[kept], [origins[position] for position in kept]


def _listing_every_row(schema: Any) -> Any:
    """A copy that neither drops bad rows unreported nor lists only the first few."""
    schema = copy.deepcopy(schema.to_schema() if hasattr(schema, "to_schema") else schema)
    for part in filter(None, [schema, *schema.columns.values(), schema.index, *getattr(schema.index, "indexes", ())]):
        part.drop_invalid_rows = False
        for check in part.checks:
            check.n_failure_cases = None
    return schema
