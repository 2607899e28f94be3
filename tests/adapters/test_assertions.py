"""Data quality checks in OpenLineage events, as real dbt-ol sent them for tests/tools/dbt_ol_project."""

import json
from datetime import UTC, datetime

import pytest

from etl_ledger.adapters import openlineage
from tests.adapters.replay import events_of, tell
from tests.incidents.conftest import night  # noqa: F401
from tests.incidents.night import HOUR

# ruff: noqa: F811


@pytest.mark.parametrize("name", ["build", "structured"])
def test_dbt_ol_pages_once_and_names_the_test_column_and_count(night, command, name):
    tell(night, events_of(f"dbt-ol/{name}.jsonl.gz"))
    assert night.wait(HOUR).paged == [("dbt/dbt-run-shop", None)]
    said = " ".join(command("explain", "dbt/dbt-run-shop").split())
    assert "not_null_orders_amount on shop.shop.orders.amount: 3 rows" in said


def status_of(*checks, facet="dataQualityAssertions", kind="COMPLETE"):
    dataset = {"namespace": "db", "name": "orders", "inputFacets": {facet: {"assertions": list(checks)}}}
    event = {"eventType": kind, "eventTime": "2026-01-01T00:00:00Z", "inputs": [dataset]}
    event |= {"run": {"runId": "r"}, "job": {"namespace": "n", "name": "j"}}
    (status,) = openlineage.decode(json.dumps(event).encode(), datetime.now(UTC))
    return status.status, status.message


def test_a_failed_check_fails_a_run_that_says_complete():
    check = {"expectationType": "expect_column_values_to_be_unique", "column": "id", "success": False}
    assert status_of(check, check | {"success": True}, facet="greatExpectations_assertions") == (
        "FAILED",
        "1 of 2 checks failed: expect_column_values_to_be_unique on orders.id",
    )
    assert status_of(check, kind="START") == ("STARTED", None)


def test_a_warning_or_a_skipped_check_fails_nothing_and_no_rows_value_is_quoted():
    failed = {"assertion": "max", "success": False}
    checks = [failed | {"severity": "warn", "actual": "jane@example.com", "expected": 5}, failed | {"status": "skip"}]
    assert status_of(*checks) == ("SUCCEEDED", "1 of 1 checks failed: max on orders: expected 5 (a warning)")
    assert status_of("odd", None, {"success": "?"}) == ("SUCCEEDED", None)
