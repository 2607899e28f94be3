"""DAGs that go wrong in the ways that Airflow's users know. A file named `mended` beside this one ends the trouble."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

HERE = Path(__file__).parent
SALES = {"default_args": {"owner": "sales"}}


def broken():
    return not (HERE / "mended").exists()


@task
def fine():
    pass


@task
def load():
    if broken():
        raise ValueError("the feed has no header")


@task
def slow():
    while broken():
        time.sleep(1)


with DAG("regions", **SALES):

    @task
    def load_region(region, ds=None):
        if (region, ds) == ("eu", "2026-12-20") and broken():
            raise ValueError("the eu feed has no header")

    load_region.expand(region=["eu", "us"]) >> fine.override(task_id="report")()

with DAG("retried", **SALES):

    @task(retries=1, retry_delay=timedelta(seconds=1))
    def flaky(ti=None):
        if ti.try_number == 1:
            raise ConnectionError("the source is busy")

    flaky()

for name in ("run_marked", "task_marked"):
    with DAG(name, tags=["retry_grace_seconds:0"], **SALES):
        load() >> fine.override(task_id="report")()

with DAG("cleaned_up", **SALES):
    load() >> fine.override(task_id="clean_up", trigger_rule="all_done")()

with DAG("branches", tags=["schedule:0 2 * * *"], **SALES):

    @task.branch
    def choose():
        return "weekday"

    @task
    def weekday():
        raise AirflowSkipException("no file today")

    choose() >> [weekday(), fine.override(task_id="weekend")()]

with DAG("killed", **SALES):

    @task
    def too_big():
        os.kill(os.getpid(), signal.SIGKILL)

    too_big()

with DAG("stopped", **SALES):
    slow() >> fine.override(task_id="report")()

with DAG("marked_midway", **SALES):
    load() >> slow.override(trigger_rule="all_done")()

with DAG("paris", schedule="30 3 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Paris"), **SALES):
    fine()

with DAG("hourly", schedule=timedelta(hours=1), start_date=pendulum.datetime(2026, 1, 1)):
    fine()

with DAG("bad_rows", **SALES):

    @task
    def validate():
        exec((HERE / "join.recipe").read_text(), {"bad_rows": [{"order_id": 2, "amount": -5}]})

    @task
    def guess(ti=None):
        from airflow.providers.openlineage.plugins.macros import lineage_run_id

        from etl_ledger import Ledger

        with Ledger().join("guess", lineage_run_id(ti)) as run:
            run.reject({"order_id": 3}, key="order_id", code="GUESSED")

    validate() >> guess()
    exec((HERE / "command.recipe").read_text(), {"BashOperator": BashOperator})

with DAG("waits", **SALES):
    TimeDeltaSensor(task_id="deferred", delta=timedelta(seconds=60), deferrable=True)
    TimeDeltaSensor(task_id="rescheduled", delta=timedelta(seconds=60), mode="reschedule", poke_interval=15)

with DAG("shrinks", **SALES):

    @task
    def files():
        return ["good", "corrupt"] if broken() else ["good"]

    @task
    def load_file(name):
        if name == "corrupt":
            raise ValueError("the file is corrupt")

    load_file.expand(name=files())

with DAG("skips_inside", **SALES):

    @task
    def look(job):
        from etl_ledger import Ledger

        with Ledger().run(job):
            raise AirflowSkipException("no file today")

    look.expand(job=[None, "default/own_job"])
    in_task = "export OPENLINEAGE_PARENT_ID={{ macros.OpenLineageProviderPlugin.lineage_parent_id(ti) }}; "
    BashOperator(task_id="fetch", bash_command=in_task + "etl-ledger run --job default/fetch -- sh -c 'exit 99'")

for name in ("task_stopped", "cleared_midway"):
    with DAG(name, **SALES):
        slow()

with DAG("gives_up", **SALES):

    @task(retries=2)
    def hopeless():
        raise AirflowFailException("the password has expired")

    hopeless()
