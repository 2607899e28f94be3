from etl_ledger.store.db import revisions
from tests.support import publish, reject, rows


def test_a_replica_that_finds_the_database_newer_stops_and_the_events_wait(start_service):
    service = start_service()
    publish(reject())
    service.wait_for_rows("rejects")

    def set_revision(revision):
        with service.db.write(any_revision=True) as conn:
            conn.exec_driver_sql(f"LOCK TABLE {revisions.VERSION_TABLE}" if service.db.postgres else "SELECT 1")
            conn.exec_driver_sql(f"UPDATE {revisions.VERSION_TABLE} SET version_num = '{revision}'")

    set_revision("9999")
    publish(reject())
    assert service.process.wait(60) == 1
    assert "a newer etl-ledger has migrated the database (to 9999); upgrade this one" in service.log.read_text()
    set_revision(revisions.CURRENT)
    assert (len(rows(service.db, "rejects")), rows(service.db, "dead_letters")) == (1, [])
    start_service().wait_for_rows("rejects", 2)
