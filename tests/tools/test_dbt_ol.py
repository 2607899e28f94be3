"""Real dbt-ol. tests/adapters/test_assertions.py replays what it sent."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

from tests.recipes import recipe
from tests.recorded import record
from tests.servers.postgres import fresh_database
from tests.support import rows
from tests.tools.environments import activated, tool_environment
from tests.tools.tap import Tap

TOKEN = "only-for-this-test-" * 2


@pytest.mark.parametrize(("name", "option"), [("build", ""), ("structured", " --consume-structured-logs")])
def test_a_failed_test_is_named_with_its_column_and_count(start_service, postgres, tmp_path, name, option):
    programs = tool_environment("dbt-ol", "dbt-core==1.11.17", "dbt-postgres==1.11.0", "openlineage-dbt==1.54.0")
    service = start_service(ingest_token=TOKEN)
    project = shutil.copytree(Path(__file__).with_name("dbt_ol_project"), tmp_path / "project")
    with fresh_database(postgres) as address, closing(Tap(service.url)) as tap:
        url = make_url(address)
        warehouse = {"PGPORT": url.port, "PGUSER": url.username, "PGPASSWORD": url.password or ""}
        ours = {"ETL_LEDGER_URL": tap.url, "ETL_LEDGER_INGEST_TOKEN": TOKEN}
        environment = activated(programs, PGDATABASE=url.database, **warehouse, **ours)
        lines = recipe("openlineage", "dbt-ol").replace("dbt-ol", f"dbt-ol{option}")
        assert subprocess.run(["bash", "-ec", lines], cwd=project, env=environment).returncode == 1
    record(
        f"dbt-ol/{name}.jsonl.gz", tap.as_lines().replace(url.database, "shop").replace(str(url.port) + '"', '5432"')
    )
    service.wait_until_caught_up()
    failed = {run.parent_job: run for run in rows(service.db, "job_control", status="FAILED")}
    assert failed.keys() == {None, "dbt/dbt-run-shop"}
    assert f"not_null_orders_amount on {url.database}.shop.orders.amount: 3 rows" in failed["dbt/dbt-run-shop"].message
