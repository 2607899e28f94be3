"""What tells a load's new work from work that it does again."""

import sys

import pytest

from etl_ledger.events.model import TRIED_AGAIN
from etl_ledger.load import Task, add_control_columns, drive, load_staged


@pytest.mark.parametrize("side_table", [None, "progress"])
def test_only_a_row_that_was_rejected_before_is_marked_as_tried_again(job, side_table):
    def load():
        with job.run() as run:
            load_staged(run, job.url, "t", "s", side_table=side_table, chunk_size=2)
        return {reject.key["id"]: TRIED_AGAIN in reject.attributes for reject in job.rejects()}

    job.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER CHECK (n > 0), parent INTEGER REFERENCES t (id))",
        "CREATE TABLE s (id INTEGER PRIMARY KEY, n INTEGER, parent INTEGER)",
        "INSERT INTO s VALUES (1, 1, NULL), (2, 0, NULL), (4, 1, 99), (6, 0, NULL)",
    )
    if not side_table:
        add_control_columns(job.engine, "s")
    assert load() == {"2": False, "4": False, "6": False}
    job.sql("INSERT INTO s (id, n, parent) VALUES (3, 0, NULL), (5, 1, 98)", "UPDATE s SET n = 1 WHERE id = 6")
    assert load() == {"2": True, "3": False, "4": True, "5": False}


def test_a_driver_runs_its_tasks_once_for_each_part_and_kind_of_run(job):
    def batch(**work):
        with job.run(batch_id="7", **work) as run:
            return drive(run, job.engine, [Task("a", lambda _: None)])["a"]

    works = [{"part": "eu"}, {"part": "us"}, {}, {"part": "eu", "run_kind": "REPAIR"}]
    assert [batch(**work) for work in works] == ["SUCCEEDED"] * 4
    assert (job.end("a").part, job.end("a").run_kind) == ("eu", "REPAIR")
    assert [batch(**work) for work in [*works, {"run_kind": "LOAD"}]] == ["DONE"] * 5
    assert (job.name,) in job.sql("SELECT driver FROM etl_ledger_batches")


def test_ctrl_c_stops_the_driver_even_where_a_script_turns_it_into_an_exit_code(lite):
    def main(_):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            sys.exit(1)

    with pytest.raises(SystemExit), lite.run(batch_id="7") as run:
        drive(run, lite.engine, [Task("a", main), Task("b", lambda _: None)])
    ends = [(e.job, e.status, e.status_code) for e in lite.statuses() if e.status != "STARTED"]
    assert ends == [("a", "ABORTED", 130), (lite.name, "ABORTED", 130)]
