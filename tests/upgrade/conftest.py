import pytest

from etl_ledger.store.db import schema
from tests.upgrade.dumps import first_release, loaded


@pytest.fixture
def released(database_url):
    with loaded(database_url, first_release) as db:
        yield db


@pytest.fixture
def upgraded(released):
    assert schema.migrate(released)
    return released
