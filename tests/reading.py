"""Fixtures for tests that read the ledger as people do: through the web application and the commands."""

import json
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from etl_ledger.cli.main import app
from etl_ledger.kafka.producer import EventProducer
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from etl_ledger.store.incidents.review import review
from etl_ledger.web.api import ingest
from etl_ledger.web.app import create_app
from tests.incidents.night import read_through
from tests.servers.local import free_port
from tests.support import reject, status, store


@pytest.fixture
def client_for(tmp_path, monkeypatch):
    """The web application with these settings, without a socket. Nothing listens where its Kafka would be."""
    with ExitStack() as stack:

        def producer(settings):
            """FastAPI's caches keep every application, and its client would go on trying to connect."""
            made = EventProducer(settings)
            stack.callback(made.client.close)
            stack.callback(made.client.purge, blocking=False)
            return made

        monkeypatch.setattr(ingest, "EventProducer", producer)

        def make(migrated=True, **settings):
            own = {"database_url": f"sqlite:///{tmp_path / 'ledger.db'}", "kafka": f"127.0.0.1:{free_port()}"}
            db = stack.enter_context(closing(Database(Settings.load(**own | settings))))
            if migrated:
                migrate(db)
            probes = Mock(liveness=lambda: None, readiness=lambda: None)
            return TestClient(create_app(db, ServiceMetrics(db), probes), base_url="http://localhost:8080")

        yield make


@pytest.fixture
def web(db, client_for, database_url):
    return client_for(database_url=database_url)


@pytest.fixture
def api(web):
    return lambda path, **query: web.get(f"/api/v1{path}", params=query).raise_for_status().json()


@pytest.fixture
def command(db):
    """What a command prints, run in this process for speed. Its LedgerError is raised."""

    def run(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def judge(db):
    """As the watcher does. It looks twice, since nothing alerts at the first look."""
    now = datetime.now(UTC)
    for moment in (now - timedelta(seconds=10), now):
        read_through(db, moment)
        review(db, moment)


def order(number, seconds, code, field, **fields):
    row = {"order_id": number, "sku": "A1", "amount": "-5.00"}
    known = {"key": {"order_id": str(number)}, "record": json.dumps(row), "step": "validate", "dataset": "ods.orders"}
    return reject(seconds, code, field, **{**known, "source": "orders.csv", **fields})


@pytest.fixture
def nights(db):
    """`orders` succeeded a day ago and has now failed, with one old cause and one new. `stock` is fine."""
    good, bad = {"run_id": "good", "batch_id": "mon"}, {"run_id": "bad", "batch_id": "tue"}
    error = {"message": "duplicate key", "sql_state": "23505"}
    store(
        db,
        status("STARTED", -86_400, owner="sales", **good),
        order(1, -86_399, "NEGATIVE", "amount", **good),
        status("SUCCEEDED", -86_390, rows_read=100, rows_written=99, rows_rejected=1, rows_filtered=0, **good),
        status("STARTED", 0, log_url="https://logs.example/bad", **bad),
        status("STARTED", 1, step="validate", **bad),
        order(1, 2, "NEGATIVE", "amount", **bad),
        order(2, 3, "NEGATIVE", "amount", **bad),
        order(3, 4, "NO_PRODUCT", "sku", source="late.csv", **bad),
        status("SUCCEEDED", 5, step="validate", **bad),
        status("FAILED", 9, step="load", **error, **bad),
        status("FAILED", 10, rows_read=100, rows_written=90, rows_rejected=3, **error, **bad),
        status("STARTED", 6, job="stock", owner="depot", batch_id="tue", parent_job="orders", parent_run_id="bad"),
        status("SUCCEEDED", 8, job="stock", rows_read=10, rows_written=10),
    )
    judge(db)
