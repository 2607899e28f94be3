"""Which run gets the work that is reported inside `etl-ledger run`."""

import pytest

from etl_ledger.errors import LedgerError
from etl_ledger.rules.nesting import Enclosing, Nesting, nest, nest_event

INSIDE, OUTSIDE = Enclosing("nightly", "r1", "b1"), Enclosing(None, None, None)


@pytest.mark.parametrize(
    ("enclosing", "job", "run_id", "run_exists", "expected"),
    [
        (OUTSIDE, "orders", "r2", False, Nesting("orders")),
        (OUTSIDE, "orders", "r2", True, Nesting("orders", "r2")),
        (INSIDE, None, None, False, Nesting("nightly", "r1")),
        (INSIDE, "nightly", "r1", False, Nesting("nightly", "r1")),
        (INSIDE, "nightly", "r2", False, Nesting("nightly", None, "nightly", "r1")),
        (INSIDE, "orders", None, True, Nesting("orders", None, "nightly", "r1")),
        (INSIDE, "orders", "r2", True, Nesting("orders", "r2")),
    ],
)
def test_work_joins_a_run_or_becomes_its_child(enclosing, job, run_id, run_exists, expected):
    assert nest(enclosing, job, run_id, run_exists=run_exists) == expected


def test_outside_a_run_the_job_must_be_named():
    with pytest.raises(LedgerError, match="name the job"):
        nest(OUTSIDE, None, None)


def test_only_a_status_of_another_job_gets_a_parent():
    ids = {"run_id": "r1", "batch_id": "b1"}
    assert nest_event(INSIDE, {"job": "orders"}) == {"job": "orders", **ids}
    assert nest_event(INSIDE, {"status": "FAILED"}) == {"job": "nightly", "status": "FAILED", **ids}
    assert nest_event(INSIDE, {"job": "orders", "status": "FAILED"})["parent_job"] == "nightly"
