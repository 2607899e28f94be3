"""A result of Great Expectations as a status and flagged rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import RowError
from etl_ledger.producer import frames
from etl_ledger.producer.frames.details import RowDetails
from etl_ledger.producer.scope import Scope

# It gives 20 rows of each expectation unless it is asked for more, and never over 200.
WITH_ROWS = {"result_format": "COMPLETE", "include_unexpected_rows": True, "partial_unexpected_count": 200}

_Row = tuple[int | None, dict[Any, Any]]  # with its position in the frame, where that is known


def report_expectations(scope: Scope, result: Any, frame: Any = None, **details: Any) -> None:
    """Flag each unexpected row once, with all of its errors, and fail if a critical expectation has.

    `result` is a suite's, an expectation's or a checkpoint's. With `frame`, the pandas frame that was validated, there
    is no limit on the rows. `details` are those of `reject_frame`.
    """
    bad: dict[tuple[str, int], tuple[_Row, list[RowError]]] = {}
    faults, failed = [], False
    for outcome in _outcomes(result):
        config, found = _part(outcome, "expectation_config"), _part(outcome, "result") or {}
        error = _as_error(config)
        unexpected, count = _unexpected(found, frame), _unexpected_count(found)
        seen: Counter[str] = Counter()
        for position, row in unexpected:
            seen[text := rows.to_json(row)] += 1  # identical rows stay apart
            bad.setdefault((text, seen[text]), ((position, row), []))[1].append(error)
        raised = _has_raised(_part(outcome, "exception_info") or {})
        if raised or len(unexpected) < (count or 0):
            scope.contribution.incomplete = True
        counted = f"has {count} unexpected {'row' if count == 1 else 'rows'}"
        words = "could not be run" if raised else "failed" if count is None else counted
        if is_cut := len(unexpected) < (count or 0):
            words += f", of which {len(unexpected)} are reported"
            warn_once(
                "Great Expectations gave only some unexpected rows, so the run resolves no key; validate with"
                " result_format=validators.WITH_ROWS, and for over 200 pass a pandas frame with a unique index"
            )
        success = _part(outcome, "success")
        if is_cut or not success:
            faults.append(" ".join(filter(None, [error["code"], error["field"] and f"on {error['field']}", words])))
        failed |= raised or (not success and rows.as_text(_part(config, "severity")) not in ("warning", "info"))

    each = RowDetails({"disposition": "FLAGGED"} | details, frame)
    for (position, row), errors in bad.values():
        scope.reject(row, **each.with_errors(row, position, errors))
    if failed or (faults and scope.status == "SUCCEEDED"):
        scope.end_as("FAILED" if failed else "SUCCEEDED", "; ".join(faults))


def _part(whole: Any, name: str) -> Any:
    """Of one of its objects, or of the same as JSON."""
    return whole.get(name) if isinstance(whole, dict) else getattr(whole, name, None)


def _outcomes(result: Any) -> Iterator[Any]:
    if (suites := _part(result, "run_results")) is not None:
        for suite in suites.values():
            yield from _outcomes(suite)
    else:
        yield from [result] if (outcomes := _part(result, "results")) is None else outcomes


def _as_error(config: Any) -> RowError:
    given = {name: value for name, value in _part(config, "kwargs").items() if name != "batch_id"}
    column, kind = rows.as_text(given.pop("column", None)), _part(config, "type")
    limits = ", ".join(f"{name}={rows.as_text(value)}" for name, value in given.items() if name != "result_format")
    return {"code": kind, "field": column, "message": _part(config, "description") or f"fails {kind}({limits:.500})"}


def _has_raised(info: Mapping[str, Any]) -> bool:
    """It has either one report, or one for each metric that failed."""
    return bool(info.get("raised_exception", info))


def _unexpected_count(found: Mapping[str, Any]) -> int | None:
    """None for an expectation of no row in particular, such as of a mean."""
    is_query = "unexpected_rows" in (found.get("details") or {})
    count = found.get("observed_value" if is_query else "unexpected_count")
    return None if count is None else int(count)


def _unexpected(found: Mapping[str, Any], frame: Any) -> list[_Row]:
    labels = found.get("unexpected_index_list")
    if labels and not isinstance(labels[0], dict) and hasattr(frame, "iloc") and frame.index.is_unique:
        positions = frame.index.get_indexer(labels).tolist()
        if min(positions) >= 0:
            return list(zip(positions, frames.reportable_rows(frame.iloc[positions]), strict=True))
    listed = found.get("unexpected_rows", (found.get("details") or {}).get("unexpected_rows"))
    return [(None, dict(columns)) for row in frames.rows_in(listed) if (columns := rows.columns_of(row))]
