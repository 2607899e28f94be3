"""Real Spark with OpenLineage's listener. tests/adapters/test_spark.py replays what it sent."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.recipes import recipe
from tests.recorded import record
from tests.servers.local import jars
from tests.support import required, rows
from tests.tools.environments import activated, tool_environment
from tests.tools.tap import Tap

HERE = Path(__file__).parent
TOKEN = "only-for-this-test-" * 2


@pytest.fixture
def submit(start_service, tmp_path):
    """Runs a recipe, and gives its exit code, the one run that it made, and that run's steps."""
    with required():
        (jar,) = jars(HERE / "openlineage-spark.pom.xml").iterdir()
    programs = tool_environment("spark", "pyspark==4.3.0")
    service = start_service(ingest_token=TOKEN)
    shutil.copy(HERE / "spark_job.py", tmp_path / "load_orders.py")

    def run(lines, ending, kept=None, conf=""):
        (tmp_path / "spark-defaults.conf").write_text(f"spark.master local[1]\nspark.ui.enabled false\n{conf}")
        with closing(Tap(service.url)) as tap:
            ours = {"ETL_LEDGER_URL": tap.url, "ETL_LEDGER_INGEST_TOKEN": TOKEN, "OPENLINEAGE_JAR": jar}
            sparks = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_CONF_DIR": tmp_path, "PYSPARK_PYTHON": programs / "python"}
            environment = activated(programs, ENDING=ending, **ours, **sparks)
            done = subprocess.run(["bash", "-ec", lines], cwd=tmp_path, env=environment, capture_output=True, text=True)
        if kept:
            record(f"spark/{kept}.jsonl.gz", tap.as_lines())
            record(f"spark/{kept}.stdout.gz", done.stdout)
            record(f"spark/{kept}.stderr.gz", done.stderr)
        service.wait_until_caught_up()
        (stored,) = rows(service.db, "job_control")
        return done.returncode, stored, rows(service.db, "job_steps")

    return run


def test_a_failed_action_fails_the_application(submit):
    code, run, steps = submit(recipe("spark", "listener"), "action", kept="action")
    assert (code, run.job, run.status, run.owner) == (1, "default/load_orders", "FAILED", "sales")
    assert "DIVIDE_BY_ZERO" in run.message
    assert [step.rows_written for step in steps if step.status == "SUCCEEDED"] == [100]


def test_an_action_that_never_ends_leaves_a_success(submit):
    code, run, steps = submit(recipe("spark", "listener"), "well", kept="well")
    assert (code, run.status) == (0, "SUCCEEDED")
    assert sorted(step.status for step in steps) == ["RUNNING", "SUCCEEDED"]


@pytest.mark.parametrize(("ending", "said"), [("driver", "the control total is wrong"), ("action", "DIVIDE_BY_ZERO")])
def test_run_gives_one_run_with_the_drivers_exit(submit, ending, said):
    own_tags = "spark.openlineage.run.tags team:sales"
    code, run, steps = submit(recipe("spark", "run"), ending, kept=f"run-{ending}", conf=own_tags)
    assert (code, run.job, run.status, run.status_code, run.owner) == (1, "load_orders", "FAILED", 1, "sales")
    assert said in run.message
    assert "jane@" not in run.stack_trace
    assert 100 in [step.rows_written for step in steps]


def test_a_driver_that_gets_over_a_failure_succeeds_also_without_our_environment(submit):
    """A driver in the cluster has only Spark's own settings."""
    lines = recipe("spark", "run").replace("spark-submit", "env -u OPENLINEAGE__RUN__TAGS spark-submit")
    code, run, steps = submit(lines, "caught")
    assert (code, run.job, run.status) == (0, "load_orders", "SUCCEEDED")
    assert "ABORTED" in [step.status for step in steps]
