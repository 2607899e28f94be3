"""The environment variables by which a command knows the run that it is in."""

import os

from etl_ledger.adapters.openlineage import spark
from etl_ledger.producer.declarations import WORK_VARIABLES
from etl_ledger.producer.run import Run
from etl_ledger.settings import PREFIX


def exported(run: Run) -> dict[str, str]:
    identity = {"JOB": run.job, "RUN_ID": run.run_id, "BATCH_ID": run.batch_id}
    variables = {PREFIX + name: value for name, value in identity.items() if value}
    variables |= spark.tag_variables((run.job, run.run_id), os.environ)
    return variables | {name: value for name, value in zip(WORK_VARIABLES, run.work, strict=True) if value is not None}
