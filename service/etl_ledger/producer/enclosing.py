"""The run that this process is in: that of `etl-ledger run`, or of an Airflow task."""

import logging
import os
import sys
from datetime import datetime

from etl_ledger.adapters.openlineage.airflow import BATCH_DATES
from etl_ledger.rules.nesting import Enclosing
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

# As OpenLineage's own tools take it: namespace/job/run id.
PARENT_VARIABLE = "OPENLINEAGE_PARENT_ID"


def enclosing_run(settings: ProducerSettings) -> Enclosing:
    exported = Enclosing(settings.job, settings.run_id, settings.batch_id)
    if exported.job or exported.run_id:
        return exported
    task = lineage_run()
    return task._replace(batch_id=settings.batch_id or task.batch_id) if task else exported


def lineage_run() -> Enclosing | None:
    """The run that a scheduler reports through OpenLineage."""
    job, _, run_id = os.environ.get(PARENT_VARIABLE, "").strip().rpartition("/")
    return _airflow_task() or (Enclosing(job, run_id, None) if job and run_id else None)


def _airflow_task() -> Enclosing | None:
    """Airflow has imported all of this before it runs a task, and no other process should wait for it."""
    macros = sys.modules.get("airflow.providers.openlineage.plugins.macros")
    tasks = sys.modules.get("airflow.sdk") or sys.modules.get("airflow.operators.python")
    if not (macros and tasks):
        return None
    try:
        context = tasks.get_current_context()
        job = f"{macros.lineage_job_namespace()}/{macros.lineage_job_name(context['ti'])}"
        dates = (getattr(context["dag_run"], name, None) for name in BATCH_DATES)
        batch_id = next((date.isoformat() for date in dates if isinstance(date, datetime)), None)
        return Enclosing(job, macros.lineage_run_id(context["ti"]), batch_id)
    except Exception as error:  # outside a task, as when a DAG's file is parsed; each version has its own error
        log.debug("etl-ledger: this is not an Airflow task: %s", error)
        return None
