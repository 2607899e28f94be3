"""Real dbt on real PostgreSQL, through a real service. tests/producer/test_dbt.py replays what this records."""

import json
import signal
import subprocess
from decimal import Decimal
from functools import partial

import psycopg
import pytest

from tests.recipes import recipe
from tests.recorded import record
from tests.servers.local import wait_for
from tests.servers.postgres import fresh_database
from tests.support import COMMAND, cli, rows
from tests.tools.dbt_project import postgres_output, write_project
from tests.tools.environments import activated, tool_environment

ORDERS = """
    CREATE SCHEMA raw;
    CREATE TABLE raw.orders AS
    SELECT n AS order_id, 'customer ' || n AS customer, 'new' AS status, n * 1.10 AS amount,
           'person' || n || '@example.com' AS email, NULL::jsonb AS note, now() - interval '50 hours' AS loaded_at
    FROM generate_series(1, 40) n"""
BUILD, FRESHNESS = recipe("dbt", "build").splitlines()
IMPORT = recipe("dbt", "import").strip()
# Stands before dbt on PATH, to keep what the second process prints.
SHIM = """#!/bin/sh
case "$2" in --inline) "{dbt}" "$@" | tee -a "{answers}";; *) exec "{dbt}" "$@";; esac
"""


@pytest.fixture(scope="session")
def programs():
    return tool_environment("dbt", "dbt-core==1.11.17", "dbt-postgres==1.11.0", "dbt-duckdb==1.11.1")


class Shop:
    def __init__(self, folder, programs, service, url):
        self.folder, self.service, self.url = folder, service, url
        self.answers = folder.parent / "answers"
        shim = folder.parent / "bin/dbt"
        shim.parent.mkdir()
        shim.write_text(SHIM.format(dbt=programs / "dbt", answers=self.answers))
        shim.chmod(0o755)
        self.environment = activated(f"{shim.parent}:{programs}", DBT_TARGET="prod")

    def sql(self, text):
        with psycopg.connect(self.url, autocommit=True) as conn:
            done = conn.execute(text)
            return done.fetchall() if done.description else None

    def start(self, line, cwd=None, **variables):
        self.answers.write_text("")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        where = {"cwd": cwd or self.folder, "env": self.environment | variables}
        return subprocess.Popen(["sh", "-c", f"exec {line}"], text=True, preexec_fn=hear_ctrl_c, **pipes, **where)

    def finish(self, process, code, scene=None):
        self.output = process.communicate(timeout=600)[0]
        assert process.returncode == code, self.output
        if scene:
            self._record(scene, code)
        self.service.wait_until_caught_up()
        return max(rows(self.service.db, "job_control"), key=lambda run: run.last_event_at, default=None)

    def run(self, line, code=0, scene=None, **more):
        """Gives the latest run."""
        return self.finish(self.start(line, **more), code, scene)

    def _record(self, scene, code):
        names = ("run_results.json", "sources.json", "manifest.json")
        files = {
            name: json.loads(path.read_text()) for name in names if (path := self.folder / "target" / name).exists()
        }
        if "manifest.json" in files:
            files["manifest.json"] = {name: files["manifest.json"][name] for name in ("metadata", "nodes", "sources")}
        log = (self.folder / "logs/dbt.log").read_text().split("\n")
        kept = "\n".join(line for line in log if "[Thread-" not in line)
        content = {"code": code, "output": self.output, "answers": self.answers.read_text(), "log": kept, **files}
        record(f"dbt/{scene}.json.gz", json.dumps(content))

    def steps(self, run):
        return {step.step.split(".")[2]: step for step in rows(self.service.db, "job_steps", run_id=run.run_id)}

    def records(self, state="open"):
        found = rows(self.service.db, "bad_records", state=state)
        return sorted((one.dataset, *one.record_key.values()) for one in found)

    def wait_for_incidents(self, *expected):
        def found():
            return sorted((one.job, one.kind) for one in rows(self.service.db, "incidents", state="open"))

        wait_for(lambda: found() == sorted(expected), what=f"the incidents {expected}")

    def wait_until_slow(self):
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        wait_for(lambda: self.sql(query), 300, "the slow model")

    def end_slow(self):
        query = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        self.sql(f"{query} AND datname = current_database()")


@pytest.fixture
def shop(tmp_path, programs, service, postgres):
    with fresh_database(postgres) as url:
        shop = Shop(write_project(tmp_path / "shop", postgres_output(url)), programs, service, url)
        shop.sql(ORDERS)
        yield shop


def test_failing_rows_are_bad_records_until_their_own_test_passes(shop):
    shop.sql("""
        UPDATE raw.orders SET customer = NULL WHERE order_id <= 3;
        UPDATE raw.orders SET amount = -12345678901234567890.10, note = '{"fee": 0.10}' WHERE order_id = 5;
        UPDATE raw.orders SET status = 'lost' WHERE order_id = 6""")
    run = shop.run(BUILD, 1, "failing")
    assert (run.status, run.status_code, run.owner) == ("FAILED", 1, "analytics")
    assert run.message.startswith("exit code 1: 2 of 8 nodes failed; test.shop.")
    assert "Done. PASS=3" in shop.output
    steps = shop.steps(run)
    assert (steps["orders"].rows_written, steps["large_orders"].status) == (40, "SKIPPED")
    assert (steps["not_null_orders_customer"].rows_written, steps["not_null_orders_customer"].rows_rejected) == (
        None,
        3,
    )
    *customers, status, refund = shop.records()
    assert customers == [("orders.customer:not_null", key) for key in "123"]
    assert (status, refund[0]) == (("orders.status:accepted_values", "lost"), "orders:no_refunds")
    listed = cli("rejects", "--job", "shop", "--code", "no_refunds", "--json").stdout
    assert "-12345678901234567890.10" in listed
    assert "0.10" in listed.replace("890.10", "")
    assert "person5@" not in (shop.folder / "logs/dbt.log").read_text()
    assert "not_null (flagged)" in cli("explain", "shop").stdout
    shop.wait_for_incidents(("shop", "failed"))

    shop.sql("UPDATE raw.orders SET customer = 'found', status = 'new' WHERE order_id IN (1, 6)")
    shop.run(BUILD.replace("build", "--max-failing-rows 1 build"), 1, "cut")
    assert shop.records("resolved") == [status]
    shop.run(BUILD, 1, "fewer")
    assert shop.records("resolved") == [customers[0], status]

    shop.sql("UPDATE shop.orders SET customer = 'found', amount = abs(amount)")
    assert shop.run("etl-ledger dbt --job shop retry", 0, "retry").status == "SUCCEEDED"
    assert shop.records() == []
    shop.wait_for_incidents()


def test_a_test_that_errors_or_is_not_selected_resolves_nothing(shop):
    shop.sql("UPDATE raw.orders SET customer = NULL, amount = -1 WHERE order_id = 1")
    shop.run(BUILD, 1)
    before = shop.records()
    shop.sql("UPDATE shop.orders SET customer = 'found'; ALTER TABLE shop.orders DROP amount")
    run = shop.run("etl-ledger dbt --job shop test --store-failures --exclude not_null_orders_customer", 1, "errored")
    assert "Database Error" in run.message
    assert shop.records() == before != []
    assert shop.run("etl-ledger dbt --job shop build --select nothing", 0, "nothing").status == "SKIPPED"
    shop.wait_for_incidents(("shop", "failed"))


def test_warnings_count_towards_the_limits_and_redaction_holds(shop):
    shop.sql("UPDATE raw.orders SET email = 'twice' || order_id / 2 || '@example.com' WHERE order_id BETWEEN 20 AND 25")
    line = "etl-ledger dbt --job shop --redact email --max-rejects 2 build --store-failures"
    run = shop.run(line, 0, "warning", ETL_LEDGER_REDACT_SECRET="a long random text")
    assert (run.status, run.flagged_stored) == ("SUCCEEDED", 3)
    assert [key[:5] for _, key in shop.records()] == ["hmac:"] * 3
    assert "twice" not in repr([rows(shop.service.db, name) for name in ("rejects", "job_events", "bad_records")])
    shop.wait_for_incidents(("shop", "reject_ratio"))
    assert "19.35% of a table's rows failed a test" in cli("explain", "shop").stdout  # 6 of the view's 31
    shop.run("etl-ledger dbt --job other --max-rejects 5 --max-reject-ratio 0.5 test")
    shop.wait_for_incidents(("shop", "reject_ratio"), ("other", "reject_count"))


def test_a_compile_error_is_never_last_nights_success(shop):
    shop.run("dbt build", 0, "clean")
    assert shop.run(IMPORT).status == "SUCCEEDED"
    (shop.folder / "models/broken.sql").write_text("select * from {{ ref('nowhere') }}")
    run = shop.run(BUILD, 2, "compile_error")
    assert (run.status, shop.steps(run)) == ("FAILED", {})
    assert "depends on a node named 'nowhere' which was not found" in run.message
    assert shop.run(f"{BUILD} --log-format json", 2, "compile_error_json").message == run.message
    for _ in range(2):
        shop.run(IMPORT)
        assert len(rows(shop.service.db, "job_control", status="FAILED")) == 3
    inside = f"etl-ledger run --job shop -- sh -c 'rm -r logs; dbt build --log-level-file none; {IMPORT}'"
    assert "before this run began" in shop.run(inside, 1).message
    shop.wait_for_incidents(("shop", "failed"))

    (shop.folder / "models/broken.sql").unlink()
    assert shop.run("etl-ledger dbt --job shop docs generate", 0, "docs").status == "SKIPPED"
    shop.run(IMPORT, 1)
    assert "`dbt docs generate` wrote it" in shop.output


def test_signals_and_two_invocations_at_once(shop):
    slow = "build --select orders slow --vars 'slow: true' --exclude-resource-type test"
    first = shop.start(f"etl-ledger dbt --job by_hand {slow}")
    shop.wait_until_slow()
    shop.run("etl-ledger dbt --job other test --select no_refunds")
    other = rows(shop.service.db, "job_control", job="other")[0]
    assert (other.status, list(shop.steps(other))) == ("SUCCEEDED", ["no_refunds"])
    first.send_signal(signal.SIGINT)
    run = shop.finish(first, 2, "interrupted")
    assert (run.job, run.status, run.status_code, list(shop.steps(run))) == ("by_hand", "ABORTED", 130, ["orders"])
    shop.run(IMPORT)
    assert rows(shop.service.db, "job_control", job="shop")[0].status == "ABORTED"

    shop.end_slow()
    second = shop.start(f"etl-ledger dbt --job stopped {slow}")
    shop.wait_until_slow()
    second.terminate()
    run = shop.finish(second, -signal.SIGTERM)
    assert (run.job, run.status, run.status_code, shop.steps(run)) == ("stopped", "ABORTED", 143, {})
    shop.wait_for_incidents(("by_hand", "interrupted"), ("shop", "interrupted"), ("stopped", "failed"))


def test_commands_inside_a_run_share_it(shop):
    shop.sql("UPDATE raw.orders SET status = 'lost' WHERE order_id = 6")
    commands = "etl-ledger dbt parse && etl-ledger dbt run && etl-ledger dbt test --store-failures"
    run = shop.run(f"etl-ledger run --job shop --max-rejects 0 -- sh -c '{commands}'")
    assert len(rows(shop.service.db, "job_control")) == 1
    assert (run.status, run.flagged_stored, len(shop.steps(run))) == ("SUCCEEDED", 1, 8)
    shop.wait_for_incidents(("shop", "reject_count"))


def test_a_stale_source_says_how_stale_and_a_missing_one_says_why(shop):
    run = shop.run(FRESHNESS, 1, "stale")
    assert (run.status, run.part) == ("FAILED", "freshness")
    assert "source.shop.raw.orders: stale: its newest row was loaded 2 days 2 hours ago" in run.message
    assert run.message.endswith("its error_after is 24 hours")
    shop.sql("DROP TABLE raw.orders")
    assert 'relation "raw.orders" does not exist' in shop.run(FRESHNESS, 1, "no_source").message
    shop.run("etl-ledger import target/sources.json --job imported")
    assert 'relation "raw.orders" does not exist' in rows(shop.service.db, "job_control", job="imported")[0].message
    shop.wait_for_incidents(("shop_sources", "failed"), ("imported", "failed"))


def test_another_adapter_in_another_environment_and_folder(tmp_path, programs, service):
    folder = write_project(tmp_path / "a shop", {"type": "duckdb", "path": str(tmp_path / "shop.duckdb")})
    (folder / "models/orders.sql").write_text("""
        {{ config(materialized='table', unique_key='email') }}
        select 1 as order_id, null::text as customer, 'new' as status, '007' as email,
               12345678901234567890.10::decimal(30, 2) as amount, '{{ var("note") }}' as note,
               timestamp '2026-01-02 03:04:05.678901' as loaded_at, true as gift""")
    with open(folder / "dbt_project.yml", "w") as file:
        file.write('name: shop\nprofile: shop\ndata_tests: {+store_failures: true, +schema: "odd%}{ ü"}\n')
    shop = Shop(folder, programs, service, None)
    shop.environment["PATH"] = "/usr/bin:/bin"
    where = "--project-dir 'a shop' --profiles-dir 'a shop' --vars 'note: Zoë'"
    line = f"{COMMAND} dbt --job shop --dbt {programs}/dbt build {where} --select orders --indirect-selection cautious"
    run = shop.run(line, 1, cwd=tmp_path, DBT_TARGET_PATH="elsewhere")
    assert run.flagged_stored == 1, shop.output
    assert shop.records() == [("orders.customer:not_null", "007")]
    listed = json.loads(cli("rejects", "--job", "shop", "--json").stdout, parse_float=Decimal)
    assert listed[0]["record"] == {
        "order_id": 1,
        "customer": None,
        "status": "new",
        "amount": Decimal("12345678901234567890.10"),
        "email": "007",
        "note": "Zoë",
        "loaded_at": "2026-01-02T03:04:05.678901",
        "gift": True,
    }
