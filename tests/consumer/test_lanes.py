"""On PostgreSQL, rejects have two writers."""

from tests.servers.local import wait_for
from tests.support import publish, reject, rows, status


def test_a_write_of_rejects_that_waits_for_a_lock_holds_up_no_status(postgres, service):
    publish(reject(job="held"))
    service.wait_for_rows("rejects")
    with service.db.write() as conn:
        conn.exec_driver_sql("SELECT 1 FROM job_control WHERE job = 'held' FOR UPDATE")
        publish(reject(job="held"))
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        wait_for(lambda: conn.exec_driver_sql(waiting).first())
        publish(status("FAILED", job="other"))
        service.wait_for_rows("job_control", job="other", status="FAILED")
    service.wait_for_rows("rejects", 2)


def test_writers_that_share_runs_and_keys_count_each_reject_once(postgres, start_service):
    assert start_service().stop() == 0
    events = [reject(job=f"j{n % 3}", key={"id": str(n % 600)}) for n in range(12_000)]
    for partition, share in enumerate((events[:7000], events[5000:])):
        publish(*share, partition=partition)
    service = start_service()
    service.wait_until_caught_up()
    assert [run.rejects_stored for run in rows(service.db, "job_control")] == [4000] * 3
    assert [record.times_seen for record in rows(service.db, "bad_records")] == [20] * 600
    assert "reading again" not in service.log.read_text()
