"""Finding the run that a process is in. tests/tools/test_airflow.py does the same in a real task."""

import pytest

from etl_ledger import Ledger
from etl_ledger.errors import LedgerError
from tests.support import cli, published

TASK = ("airflow://prod/orders.load", "0190a0a0-0000-7000-8000-000000000000")


@pytest.fixture
def in_task(monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_PARENT_ID", "/".join(TASK))


@pytest.mark.parametrize("given", [(), ("load", TASK[1]), (None, TASK[1]), TASK])
def test_join_finds_the_task_however_its_job_is_spelled(in_task, given):
    run = Ledger().join(*given)
    assert (run.job, run.run_id, run.contribution.joined) == (*TASK, True)


def test_another_runs_id_is_left_alone_and_the_inner_run_comes_before_the_task(in_task, monkeypatch):
    assert Ledger().join("load", "1").job == "load"
    monkeypatch.setenv("ETL_LEDGER_JOB", "inner")
    monkeypatch.setenv("ETL_LEDGER_RUN_ID", "2")
    assert (Ledger().join().job, Ledger().join().run_id) == ("inner", "2")


def test_join_says_when_there_is_no_run():
    with pytest.raises(LedgerError, match="there is no run to join"):
        Ledger().join()


def test_a_task_that_skips_itself_has_not_failed(topics):
    class AirflowSkipException(Exception):
        pass

    with pytest.raises(AirflowSkipException), Ledger().run("load") as run, run.step("look"):
        raise AirflowSkipException("no file today")
    assert [event.status for event in published()] == ["STARTED", "STARTED", "SKIPPED", "SKIPPED"]


@pytest.mark.parametrize(("task", "status"), [("fetch", "SKIPPED"), (None, "FAILED")])
def test_nor_has_its_command(topics, monkeypatch, task, status):
    if task:
        monkeypatch.setenv("AIRFLOW_CTX_TASK_ID", task)
    cli("run", "--job", "fetch", "--", "sh", "-c", "exit 99", code=99)
    assert published()[-1].status == status
