"""A file that is imported again: unchanged, appended to, or written anew."""

import gzip
import hashlib
import os
import shutil
from contextlib import contextmanager

import pytest

from etl_ledger import LedgerError
from tests.servers.local import wait_for
from tests.support import at, rows, status, store

INFORMATICA = ("--columns", "operation,mark,sku,sku_mark,label,label_mark", "--code", "REJECTED", "--key", "sku")
HEADER = "sku,errorCode\n"


def informaticas(*skus):
    return "".join(f"0,D,{sku},D,Nut,O\n" for sku in skus)


def plain(*skus):
    return "".join(f"{sku},ODD\n" for sku in skus)


@pytest.fixture(params=["alone", "inside a run"])
def tonight(request, importer, monkeypatch):
    """The keys that an import sends. Inside `etl-ledger run`, each import is in a new run."""
    nights = iter(range(100))

    def run(path, *options, input=None):
        if request.param != "alone":
            monkeypatch.setenv("ETL_LEDGER_JOB", "orders")
            monkeypatch.setenv("ETL_LEDGER_RUN_ID", f"night-{next(nights)}")
        found = importer.rejects(path, "--key", "sku", *options, input=input)
        new = [one for one in found if (one.run_id, one.event_id, one.occurred_at) not in stored]
        stored.update((one.run_id, one.event_id, one.occurred_at) for one in new if "--dry-run" not in options)
        return [int(one.key["sku"]) for one in new]

    stored = set()
    return run


def test_informaticas_file_adds_only_its_new_lines(importer, tonight):
    path = importer.write(informaticas(1, 2))
    assert [tonight(path, *INFORMATICA) for _ in range(2)] == [[1, 2], []]
    for added in ([3], [1, 3, 3]):
        importer.write(informaticas(*added), mode="ab")
        assert [tonight(path, *INFORMATICA) for _ in range(2)] == [added, []]


@pytest.mark.parametrize("now", [(1, 2), (1,), (1, 3, 4), (9, 2, 3)])
def test_a_file_that_is_written_again_is_sent_whole(importer, tonight, now):
    tonight(importer.write(informaticas(1, 2)), *INFORMATICA)
    assert tonight(importer.write(informaticas(*now)), *INFORMATICA) == list(now)


def test_a_new_file_in_the_old_ones_place_is_sent_whole_though_it_begins_the_same(importer, tonight):
    tonight(path := importer.write(informaticas(1, 2)), *INFORMATICA)
    importer.write(informaticas(1, 2, 3), "new").replace(path)
    assert tonight(path, *INFORMATICA) == [1, 2, 3]


def test_a_file_that_is_deleted_and_made_again_is_sent_whole_though_it_may_get_the_same_inode(importer, tonight):
    tonight(path := importer.write(informaticas(1, 2)), *INFORMATICA)
    # Birth times are as coarse as the kernel's tick.
    born, probe = path.stat().st_ctime_ns, importer.folder / "probe"
    wait_for(lambda: probe.touch() or probe.stat().st_ctime_ns > born)
    path.unlink()
    assert tonight(importer.write(informaticas(1, 2, 3)), *INFORMATICA) == [1, 2, 3]


def test_another_tools_file_that_has_grown_loses_no_row_and_gets_a_note(importer, tonight, caplog):
    tonight(importer.write(HEADER + plain(1, 2)))
    assert tonight(importer.write(HEADER + plain(1, 2, 3))) == [1, 2, 3]
    assert "give --appended" in caplog.text


def test_with_appended_only_content_counts(importer, tonight):
    path = importer.write(HEADER + plain(1, 2))
    assert tonight(path, "--appended") == [1, 2]
    for now, new in (((1, 2), []), ((1, 2, 2), [2]), ((5, 6, 7, 8), [5, 6, 7, 8])):
        importer.write(HEADER + plain(*now), "copy").replace(path)
        assert tonight(path, "--appended") == new


def test_a_pipe_and_a_gzip_file_may_be_appended_to(importer, tonight):
    assert [tonight("-", "--appended", input=HEADER + plain(*now)) for now in ((1,), (1, 2))] == [[1], [2]]
    for sku in (1, 2):
        path = importer.write(gzip.compress((HEADER + plain(sku)).encode()), "r.csv.gz", "ab")
        assert tonight(path, "--appended") == [sku]


def test_a_last_line_that_was_half_written_is_sent_again_whole(importer, tonight):
    assert tonight(importer.write("errorCode,sku\nODD,1\nODD,2"), "--appended") == [1, 2]
    assert tonight(importer.write("3\nODD,4", mode="ab"), "--appended") == [23, 4]
    assert tonight(importer.write("\nODD,5\n", mode="ab"), "--appended") == [5]


def test_whole_sends_what_was_sent_before(importer, tonight):
    tonight(importer.write(informaticas(1)), *INFORMATICA)
    assert tonight(importer.write(informaticas(2), mode="ab"), *INFORMATICA, "--whole") == [1, 2]


def test_a_dry_run_or_a_failed_import_moves_no_bookmark(importer, tonight, monkeypatch):
    @contextmanager
    def losing(settings, *, dry_run):
        yield lambda event: None
        raise LedgerError("events were lost")

    tonight(importer.write(informaticas(1)), *INFORMATICA)
    path = importer.write(informaticas(2), mode="ab")
    assert tonight(path, *INFORMATICA, "--dry-run") == [2]
    with monkeypatch.context() as patch:
        patch.setattr("etl_ledger.producer.commands.import_command.sending", losing)
        with pytest.raises(LedgerError):
            tonight(path, *INFORMATICA)
    assert tonight(importer.write(informaticas(3), mode="ab"), *INFORMATICA) == [2, 3]


def test_a_bookmark_is_for_one_job_and_cluster_and_holds_no_value(importer, monkeypatch, tmp_path):
    importer.events(importer.write(informaticas("secret")), *INFORMATICA)
    path = importer.write(informaticas(2), mode="ab")
    assert len(importer.rejects(path, *INFORMATICA, "--job", "other")) == 2
    monkeypatch.setenv("ETL_LEDGER_REJECTS_TOPIC", "development")
    assert len(importer.rejects(path, *INFORMATICA)) == 2
    saved = [one.read_text() for one in (tmp_path / "spool").rglob("*") if one.is_file()]
    assert (len(saved), "secret" in "".join(saved)) == (3, False)


def test_with_no_bookmark_every_row_is_sent(importer, tmp_path, caplog):
    importer.events(importer.write(informaticas(1)), *INFORMATICA)
    shutil.rmtree(tmp_path / "spool")
    (tmp_path / "spool").write_text("no folder")
    assert len(importer.rejects(importer.write(informaticas(2), mode="ab"), *INFORMATICA)) == 2
    assert "ETL_LEDGER_SPOOL_DIR" in caplog.text


def test_a_file_that_went_into_a_run_is_no_new_run_on_its_own(importer):
    first = importer.rejects(path := importer.write(HEADER + plain(1)), "--run-id", "r")
    assert importer.events(path) == []
    assert "has not changed since it went into the run r" in importer.said
    assert importer.rejects(path, "--run-id", "r") == first


def test_a_file_has_the_ids_and_times_that_the_first_release_gave_it(importer):
    os.utime(path := importer.write(HEADER + plain(1)), (0, 1_750_000_000))
    name = hashlib.sha256(f"{HEADER}{plain(1)}2025-06-15T15:06:40+00:00".encode()).hexdigest()[:16]
    assert [(one.run_id, one.event_id, one.occurred_at.microsecond) for one in importer.events(path)] == [
        (f"import-{name}", f"{name}-{end}", line) for end, line in (("started", 0), ("2", 2), ("succeeded", 3))
    ]


@pytest.mark.parametrize(("options", "state"), [([], "open"), (["--appended"], "resolved")])
def test_rows_that_were_left_out_resolve_no_key_unless_the_user_vouches_for_it(db, importer, options, state):
    os.utime(path := importer.write(informaticas(1)), (0, at(0).timestamp()))  # by the clock of the statuses below
    store(db, *importer.events(path, *INFORMATICA, "--dataset", "stock"))
    importer.write(informaticas(2), mode="ab")
    os.utime(path)
    joined = importer.events(path, *INFORMATICA, "--dataset", "stock", "--run-id", "r1", *options)
    store(db, status("STARTED", 3000, checked_dataset="stock"), *joined, status("SUCCEEDED", 7200))
    assert {row.record_key["sku"]: row.state for row in rows(db, "bad_records")} == {"1": state, "2": "open"}


def test_two_imports_of_a_growing_file_into_one_run_add_up(db, importer):
    events = [status("STARTED")]
    for added in ((1, 2), (3,)):
        path = importer.write(informaticas(*added), mode="ab")
        for _ in range(2):
            events += importer.events(path, *INFORMATICA, "--run-id", "r1", "--rows-read", "10")
    store(db, *events)
    (run,) = rows(db, "job_control", job="orders")
    assert (run.rows_read, run.rows_rejected, run.rejects_stored) == (20, 3, 3)
