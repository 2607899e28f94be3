import os
import uuid
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from tests.servers import stack
from tests.servers.postgres import fresh_database
from tests.support import Service, required

pytest_plugins = ["tests.reading", "tests.workers"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test sees the developer's settings or spool."""
    for name in [name for name in os.environ if name.startswith("ETL_LEDGER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ETL_LEDGER_SPOOL_DIR", str(tmp_path / "spool"))


@pytest.fixture(scope="session")
def kafka():
    """The address of a real Kafka broker."""
    with required(), stack.kafka() as address:
        yield address


@pytest.fixture(scope="session")
def postgres():
    with required(), stack.postgres() as url:
        yield url


@pytest.fixture
def postgres_url(postgres):
    with fresh_database(postgres) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ledger.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def db(database_url, monkeypatch):
    """A migrated ledger on each database. Commands that the test runs use it too."""
    monkeypatch.setenv("ETL_LEDGER_DATABASE_URL", database_url)
    with closing(Database(Settings.load())) as database:
        migrate(database)
        yield database


@pytest.fixture
def topics(kafka, monkeypatch):
    """Point this test's environment at real Kafka, with topics and a group of its own."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    monkeypatch.setenv("ETL_LEDGER_KAFKA", kafka)
    monkeypatch.setenv("ETL_LEDGER_REJECTS_TOPIC", f"{name}.rejects")
    monkeypatch.setenv("ETL_LEDGER_STATUS_TOPIC", f"{name}.status")
    monkeypatch.setenv("ETL_LEDGER_GROUP", name)
    monkeypatch.setenv("ETL_LEDGER_TOPIC_PARTITIONS", "3")
    return Settings.load()


@pytest.fixture
def start_service(topics, postgres_url, monkeypatch, tmp_path):
    """Start replicas of `etl-ledger serve` on real Kafka and PostgreSQL. Keywords are settings."""
    monkeypatch.setenv("ETL_LEDGER_DATABASE_URL", postgres_url)
    with ExitStack() as replicas:

        def start(ready=True, **settings):
            service = replicas.enter_context(closing(Service(tmp_path, **settings)))
            return service.wait_until_ready() if ready else service

        yield start


@pytest.fixture
def service(start_service):
    return start_service()
