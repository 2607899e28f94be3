"""Loading a dlt resource without its bad rows. dlt can discard them itself, but tells nobody which they were."""

from collections.abc import Callable
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.producer import frames
from etl_ledger.producer.frames.details import RowDetails
from etl_ledger.producer.scope import Scope


def load_with_dlt(scope: Scope, pipeline: Any, resource: Any, check: Callable[[Any], Any], **details: Any) -> Any:
    """Run the pipeline on the rows that pass `check`, reject the rest, add the counts, and return dlt's LoadInfo.

    `check` is a pydantic model, or a function that raises ValueError or returns False for a bad row. `details` are
    those of `reject_frame`.
    """
    validate, each, passed = getattr(check, "model_validate", check), RowDetails(details), 0

    def passes(row: Any) -> bool:
        nonlocal passed
        if frames.is_frame(row):
            raise LedgerError("load_with_dlt checks rows, and this resource yields frames; use valid_rows inside it")
        scope.add(read=1)
        try:
            if validate(row) is False:
                raise ValueError(f"fails {getattr(check, '__name__', 'its check')}")
        except ValueError as error:
            scope.reject(row, **each.with_errors(row, None, [error]))
            return False
        passed += 1
        return True

    if resource.incremental:  # a bad row from before its cursor is not seen again, and would look mended
        scope.contribution.incomplete = True
    # With what a failed run has left, `run` would load only that, read nothing, and succeed.
    if pipeline.has_pending_data and (earlier := pipeline.run()):
        earlier.raise_on_failed_jobs()
    loaded = pipeline.run(resource.with_name(resource.name).add_filter(passes))  # a copy, since a filter stays on
    loaded.raise_on_failed_jobs()  # a pipeline may be set not to

    trace, tables = pipeline.last_trace, pipeline.default_schema.data_tables(include_incomplete=True)
    roots = [table["name"] for table in tables if "parent" not in table]
    steps = [step for package in trace.last_extract_info.metrics.values() for step in package]
    extracted = sum(own.items_count for step in steps if (own := step["resource_metrics"].get(resource.name)))
    written = sum(trace.last_normalize_info.row_counts.get(name, 0) for name in roots)
    # What a cursor leaves out is filtered. What a schema contract discards later is neither, and shows as unaccounted.
    scope.add(read=0, written=written, filtered=max(0, passed - extracted))
    return loaded
