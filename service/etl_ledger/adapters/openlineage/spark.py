"""Spark's actions as steps of their application's run, or of the run that `etl-ledger run` has made for it."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from etl_ledger.adapters.openlineage.facets import Fields, job_type, step_name, tags
from etl_ledger.events.hints import SPARK_ACTION
from etl_ledger.events.model import COUNTS, RunKey

_TAG = "enclosing_run"
# By the job itself, as when it stops a stream. Those that a shutdown cancels were cut short from outside.
_CANCELLED = re.compile(r"(\S+: )?(\[SPARK_JOB_CANCELLED\] )?Job \d+ cancelled(?!.*shut ?down)")
_OF_A_STEP = ("event_id", "occurred_at", "status", "message", "stack_trace", "attributes", *COUNTS)


def tag_variables(run: RunKey, environment: Mapping[str, str]) -> dict[str, str]:
    """What makes Spark's listener put this run's name on each event, with no change to the command.

    The first adds to any tags that the job sets. The second gives way to those, but reaches a driver in the cluster.
    """
    name = base64.b32encode(json.dumps(run).encode()).decode().rstrip("=")  # it passes through several parsers
    tag = f"etl_ledger_{_TAG}:{name}"
    others = (one for one in environment.get("OPENLINEAGE__RUN__TAGS", "").split(";") if one and _TAG not in one)
    return {
        "OPENLINEAGE__RUN__TAGS": ";".join([*others, tag]),
        "SPARK_SUBMIT_OPTS": f"{environment.get('SPARK_SUBMIT_OPTS', '')} -Dspark.openlineage.run.tags={tag}".lstrip(),
    }


def _enclosing_run(event: Any) -> RunKey | None:
    name = str(dict(tags(event)).get(_TAG, ""))
    try:
        job, run_id = json.loads(base64.b32decode(name + "=" * (-len(name) % 8)))
    except (ValueError, TypeError, RecursionError):
        return None
    return job, run_id


def is_from_spark(event: Any) -> bool:
    return job_type(event)[0] == "SPARK"


def steps(event: Any, fields: Fields) -> tuple[list[Fields], Fields | None]:
    """The steps that the event gives, and the status of a run, if it gives one."""
    job, parent = fields["job"], fields["parent_job"]
    is_application = job_type(event)[1] == "APPLICATION"
    # An action's name starts with its application's. Early listeners sent no application, and named another parent.
    in_application = bool(parent and fields["parent_run_id"] and job.startswith(f"{parent}."))
    enclosing = _enclosing_run(event)
    if is_application or not (enclosing or in_application):
        return [], None if enclosing else fields

    # Many actions have one name, and the second must not look like a retry of the first.
    action = step_name(job.removeprefix(f"{parent}."))
    step = {name: fields.get(name) for name in _OF_A_STEP} | {"step": f"{SPARK_ACTION}{action} {fields['run_id'][-6:]}"}
    if step["status"] == "FAILED" and _CANCELLED.match(step["message"] or ""):
        step["status"] = "SKIPPED"
    if enclosing:  # the driver's exit code says whether it has got over a failure, so that must not fail the run
        status = "ABORTED" if step["status"] == "FAILED" else step["status"]
        return [step | {"job": enclosing[0], "run_id": enclosing[1], "status": status}], None
    run = {"job": parent, "run_id": fields["parent_run_id"]}
    if step["status"] != "FAILED":
        return [step | run], None
    # The application will say COMPLETE whatever happens, and that of a stream not for months.
    return [step | run], fields | run | dict.fromkeys(("parent_job", "parent_run_id", *COUNTS))
