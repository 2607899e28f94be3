import pytest

from etl_ledger.rules.attention import Outcome, problems
from etl_ledger.rules.statuses import RunStatus

FINE = Outcome(RunStatus.SUCCEEDED, False, rejected=5, reject_ratio=0.05, unaccounted_rows=0, missing_rejects=0)
LIMITS = {"max_reject_ratio": 0.05, "max_rejects": 5}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"status": RunStatus.ABORTED, "missing_rejects": 1}, ["failed", "missing"]),
        ({"status": RunStatus.LOST}, ["lost"]),
        ({"rejected": 6}, ["rejects"]),
        ({"reject_ratio": 0.06}, ["rejects"]),
        ({"unaccounted_rows": -1}, ["unbalanced"]),
    ],
)
def test_a_run_has_its_problems_until_it_is_acknowledged(change, expected):
    last = FINE._replace(**change)
    assert problems(last, **LIMITS, overdue=False, bad_schedule=False) == expected
    acknowledged = last._replace(acknowledged=True)
    assert problems(acknowledged, **LIMITS, overdue=True, bad_schedule=True) == ["overdue", "schedule"]
