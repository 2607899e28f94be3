"""What pandera, Great Expectations and PostgreSQL really gave, replayed. tests/tools/test_validators.py records it."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import pandas
import polars
import pytest

from etl_ledger import Ledger, LedgerError, validators
from etl_ledger.events.contributions import contribution_of
from etl_ledger.events.model import JobStatus, Reject
from tests.recipes import recipe
from tests.recorded import recorded
from tests.support import only, published, rows, store
from tests.tools.validators_jobs import FRAMES

pytestmark = pytest.mark.usefixtures("topics")

ROW_ERRORS = {2: {"greater_than", "ordered"}, 3: {"not_nullable"}}
UNEXPECTED = {
    2: {"expect_column_values_to_be_between", "expect_column_pair_values_a_to_be_greater_than_b"},
    3: {"expect_column_values_to_not_be_null"},
}
TABLE = 'CREATE TABLE ods.orders (order_id int PRIMARY KEY, "Net Amount" numeric(5, 2), note varchar(12))'
BAD_CSV = """NOTE,Order ID,net_amount
"two
lines",1,1.50

"",2,
"a ""b"",
c",3,abc
,4,1
fine,5,123456
far too long a note,6,1"""
COPIED = [(1, "two\nlines"), (2, ""), (4, None)]
CSV_ERRORS = {3: ("6", "Net Amount"), 5: ("9", "Net Amount"), 6: ("10", "note")}


def codes(rejects):
    return {id_: {error["code"] for error in reject.errors} for id_, reject in rejects.items()}


@contextmanager
def reported(**options):
    """A run, and afterwards its end, its rejects, and whether it may resolve keys."""
    result = SimpleNamespace()
    with Ledger().run("orders", **options) as result.run:
        yield result
    events = published()
    result.end, result.all = only(JobStatus, events)[-1], only(Reject, events)
    result.rejects = {int(reject.key["order_id"]): reject for reject in result.all if reject.key}
    result.is_whole = not getattr(contribution_of(result.end), "incomplete", False)


def failure_cases(kind, name):
    table = json.loads(recorded("pandera/failure-cases.json"))[kind][name]
    return polars.DataFrame(table) if kind == "polars" else pandas.DataFrame(**table)


@pytest.mark.parametrize("kind", FRAMES)
def test_failure_cases_give_one_reject_a_row_with_all_of_its_errors(kind):
    frame = FRAMES[kind]()
    with reported() as got:
        got.run.reject_frame(frame, failures=failure_cases(kind, "rows"), key="order_id", source=frame["quantity"])
    assert (got.end.status, got.end.rows_rejected, got.is_whole) == ("SUCCEEDED", 2, True)
    assert codes(got.rejects) == ROW_ERRORS
    assert json.loads(got.rejects[2].record).items() >= {"order_id": 2, "amount": -1, "low": 5, "high": 2}.items()
    assert {"code": "greater_than", "field": "amount", "message": "fails greater_than(0)"} in got.rejects[2].errors
    assert [got.rejects[id_].source for id_ in (2, 3)] == ["2", "3"]


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_missing_column_fails_the_run_and_an_unconverted_one_blames_no_good_row(kind):
    with reported() as got:
        got.run.reject_frame(FRAMES[kind](), failures=failure_cases(kind, "schema"), key="order_id")
    assert (got.end.status, got.end.message) == ("FAILED", "the frame fails its schema: column_in_dataframe gone")
    assert (sorted(got.rejects), got.is_whole) == ([2, 3, 4], False)


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_failure_cases_alone_are_grouped_by_row_and_redacted(kind):
    with reported(redact="amount") as got:
        got.run.reject_frame(failure_cases(kind, "rows"))
    assert {len(reject.errors): reject.source_position for reject in got.all} == {1: None, 2: None}
    assert not any("-1" in reject.record for reject in got.all)


def test_cases_that_fit_no_row_of_a_shared_label_blame_none():
    with reported() as got:
        frame = FRAMES["repeated"]().assign(amount=1.0)
        got.run.reject_frame(frame, failures=failure_cases("repeated", "rows"), key="order_id")
    assert (got.end.status, got.all) == ("FAILED", [])
    assert "amount greater_than(0) in rows that the frame's index does not single out" in got.end.message


def expectations(name):
    return json.loads(recorded("great-expectations/results.json.gz"))[name]


def test_a_tables_unexpected_rows_are_flagged_once_each():
    with reported(redact="quantity") as got:
        validators.report_expectations(got.run, expectations("table"), key="order_id")
    assert (got.end.status, got.is_whole) == ("FAILED", True)
    assert codes(got.rejects) == UNEXPECTED | {4: {"unexpected_rows_expectation"}}
    assert [(one.disposition, json.loads(one.record)["quantity"]) for one in got.all] == [("FLAGGED", "[redacted]")] * 3


def test_an_expectation_that_could_not_run_fails_the_run_whatever_its_severity():
    with reported() as got:
        validators.report_expectations(got.run, expectations("broken"), FRAMES["pandas"](), key="order_id")
    assert (got.end.status, got.is_whole, codes(got.rejects)) == ("FAILED", False, UNEXPECTED)
    assert "expect_column_values_to_not_be_null on gone could not be run" in got.end.message


def test_a_warning_whose_rows_were_not_asked_for_succeeds_and_resolves_no_key():
    result = expectations("table")
    for outcome in result["results"]:
        outcome["expectation_config"]["severity"] = "warning"
        outcome["result"].pop("unexpected_rows", None)
    with reported() as got:
        validators.report_expectations(got.run, result, key="order_id")
    assert (got.end.status, got.is_whole) == ("SUCCEEDED", False)
    assert "has 1 unexpected row, of which 0 are reported" in got.end.message


def test_a_clean_second_run_of_a_recipe_resolves_the_rows_of_the_first(db):
    failed = expectations("table")
    passed = {"results": [one | {"success": True, "result": {"unexpected_count": 0}} for one in failed["results"]]}
    for result, state in ((failed, "open"), (passed, "resolved")):
        batch = MagicMock(**{"validate.return_value": result})
        exec(recipe("validators", "great-expectations"), {"batch": batch, "suite": None, "orders": None})
        store(db, *published())
        assert [record.state for record in rows(db, "bad_records")] == [state] * 3


def test_postgresqls_notices_lead_to_the_files_rows(tmp_path):
    """The server here may be too old for ON_ERROR, so a stand-in gives the notices of a real one."""
    columns = [("ods.orders", name, name, "text") for name in ("order_id", "Net Amount", "note")]
    connection = MagicMock(**{"info.server_version": 180000})
    cursor = connection.cursor.return_value.__enter__.return_value
    cursor.execute.side_effect, cursor.rowcount = [columns, [("notice",)], None, [("','",)], None], 3
    notices = json.loads(recorded("postgresql/copy-notices.json"))
    connection.add_notice_handler.side_effect = lambda handler: [
        handler(SimpleNamespace(source_file=file, message_primary=text)) for file, text in notices
    ]
    (tmp_path / "orders.csv").write_text(BAD_CSV)
    with reported() as got:
        validators.copy_csv(got.run, connection, "ods.orders", tmp_path / "orders.csv", key="order_id")
    assert {id_: (one.source_position, one.errors[0]["field"]) for id_, one in got.rejects.items()} == CSV_ERRORS
    assert json.loads(got.rejects[3].record) == {"note": 'a "b",\nc', "order_id": "3", "Net Amount": "abc"}
    assert (got.end.rows_read, got.end.rows_written, got.end.rows_rejected) == (6, 3, 3)

    connection.info.server_version = 160000
    with pytest.raises(LedgerError, match="needs PostgreSQL 17"):
        validators.copy_csv(got.run, connection, "ods.orders", tmp_path / "orders.csv")
