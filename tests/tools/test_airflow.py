"""One real Airflow goes through all its DAGs once. tests/adapters/test_airflow.py replays that, with the waits."""

import shutil
from contextlib import closing
from pathlib import Path

from tests.recipes import recipe
from tests.recorded import record
from tests.servers.local import wait_for
from tests.support import cli, rows
from tests.tools.airflow import Airflow
from tests.tools.tap import Tap

TOKEN = "only-for-this-test-" * 2
ONCE = ("run_marked", "task_marked", "retried", "cleaned_up", "branches", "killed", "bad_rows", "waits", "gives_up")
ONCE += ("shrinks", "skips_inside")


def test_airflow(start_service, tmp_path):
    service = start_service(ingest_token=TOKEN)
    dags = shutil.copytree(Path(__file__).with_name("airflow_dags"), tmp_path / "airflow" / "dags")
    (dags / "join.recipe").write_text(recipe("airflow", "join"))
    (dags / "command.recipe").write_text(recipe("airflow", "command"))
    (tmp_path / "rejects.csv").write_text("order_id,errorCode\n7,NO_CUSTOMER\n")

    def alerting():
        found = rows(service.db, "incidents", state="open", severity="critical")
        return sorted((one.job.removeprefix("default/"), one.kind) for one in found if one.alerted_at)

    with closing(Tap(service.url)) as tap:
        given = {"ETL_LEDGER_URL": tap.url, "ETL_LEDGER_INGEST_TOKEN": TOKEN, "REJECT_FILE": tmp_path / "rejects.csv"}
        with closing(Airflow(dags.parent, recipe("airflow", "transport"), **given)) as airflow:
            airflow.start()
            runs = {dag: airflow.trigger(dag) for dag in ONCE}
            airflow.ended(twentieth := airflow.trigger("regions", "2026-12-20"))
            for run in (airflow.trigger("regions", "2026-12-21"), *runs.values()):
                airflow.ended(run)

            def running(dag):
                run = airflow.trigger(dag)
                service.wait_for_rows("job_control", job=f"default/{dag}.slow")
                return run

            airflow.mark_run(running("stopped"), "failed")
            airflow.mark_run(running("marked_midway"), "success")
            airflow.mark_task(running("task_stopped"), "slow", "failed")
            airflow.clear(running("cleared_midway"))

            lasting = [("cleaned_up.load", "failed"), ("gives_up", "failed"), ("killed", "failed")]
            mendable = [(dag, "failed") for dag in ("regions", "run_marked", "shrinks", "task_marked")]
            wait_for(lambda: len(alerting()) >= len(lasting + mendable), 300, alerting, pause=1)
            assert alerting() == sorted(lasting + mendable)
            said = cli("explain", "default/regions").stdout
            assert "default/regions.load_region, part 0: the eu feed has no header" in said

            airflow.mark_run(runs["run_marked"], "success")
            airflow.mark_task(runs["task_marked"], "load", "success")
            (dags / "mended").touch()
            airflow.clear(twentieth, only_failed=True)
            airflow.clear(runs["shrinks"])
            try:
                wait_for(lambda: alerting() == lasting, 300, pause=1)
                wait_for(lambda: not rows(service.db, "job_control", status="RUNNING"))
            finally:
                record("airflow/events.jsonl.gz", tap.as_lines())

    assert len([one for one in rows(service.db, "incidents", severity="critical") if one.alerted_at]) == len(
        lasting + mendable
    )
    tasks = {run.job: run for run in rows(service.db, "job_control", parent_job="default/bad_rows")}
    stored = rows(service.db, "rejects")
    assert {(one.job, one.record_key["order_id"]) for one in stored} == {
        ("default/bad_rows.validate", "2"),
        ("default/bad_rows.guess", "3"),
        ("default/bad_rows.load", "7"),
    }
    assert all(one.run_id == tasks[one.job].run_id for one in stored)
    assert {(run.status, run.rejects_stored, run.batch_id) for run in tasks.values()} == {
        ("SUCCEEDED", 1, rows(service.db, "job_control", job="default/bad_rows")[0].batch_id)
    }
    assert all(job.job.startswith("default/") for job in rows(service.db, "jobs"))
