from contextlib import closing
from datetime import UTC, datetime, timedelta

from etl_ledger.demo import backdate, history
from etl_ledger.settings import Settings
from etl_ledger.store.db.database import Database
from etl_ledger.store.db.schema import migrate
from tests.support import rows


def test_only_tonights_incidents_are_open(tmp_path):
    now = datetime.now(UTC)
    with closing(Database(Settings.load(database_url=f"sqlite:///{tmp_path / 'ledger.db'}"))) as db:
        migrate(db)
        backdate.store(db, history.events(now))
        incidents = rows(db, "incidents")
    assert sorted((one.state, one.job, one.kind, bool(one.alerted_at)) for one in incidents) == [
        ("mended", "load_payments", "failed", False),
        ("mended", "load_payments", "failed", True),
        ("mended", "nightly", "failed", True),
        ("mended", "sync_customers", "failed", False),
        ("open", "load_exchange_rates", "overdue", True),
        ("open", "load_payments", "reject_ratio", True),
        ("open", "load_stock_levels", "lost", True),
    ]
    assert all(one.alerted_at - one.opened_at < timedelta(hours=1) for one in incidents if one.alerted_at)
