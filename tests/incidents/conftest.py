import pytest

from tests.incidents.night import Night
from tests.ledger_state import carry_decisions, empty_ledger


@pytest.fixture
def night(db):
    """Afterwards, an empty database that is refilled with the night's events must alert for just what still fires."""
    night = Night(db)
    yield night
    if not db.postgres:  # the rules are the same on both, and this is the quicker
        with empty_ledger(db) as other:
            carry_decisions(db, other)
            refilled = night.refilled(other)
            assert refilled.alerts(ever=True) == night.alerts(ever=False)
