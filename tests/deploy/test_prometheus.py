"""From jobs, through Kafka, two replicas, Prometheus and Alertmanager, to each owner's pager."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.servers import monitoring
from tests.servers.local import free_port, wait_for
from tests.servers.monitoring import DEPLOY
from tests.servers.postgres import LocalPostgres
from tests.support import cli, publish, reject, required, rows, status

VARIABLES = {"$namespace": "", "$job_name": ".*", "$job": "ledger", "$__range": "86400s", "$__rate_interval": "1m"}
OVER_THE_LIMIT = "dirty rejected a greater share of its rows than it allows."


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def attempt(job, run_id, began, ended=None, end=None, **fields):
    """Times are seconds ago."""
    times = {"STARTED": began, end: ended}
    return [
        status(word, job=job, run_id=run_id, occurred_at=ago(seconds), **fields)
        for word, seconds in times.items()
        if seconds is not None
    ]


def query(http, text):
    answer = http.post("/api/v1/query", data={"query": text}).json()
    assert answer["status"] == "success", (text, answer)
    return answer["data"]["result"]


def wait_for_evaluations(http, count):
    """Each rule has then been evaluated that many times more."""

    def so_far():
        return float(re.search(r"(?m)^prometheus_rule_group_iterations_total\S* (\S+)", http.get("/metrics").text)[1])

    goal = so_far() + count + 1
    wait_for(lambda: so_far() >= goal, what="Prometheus to evaluate its rules")


def by_receiver(received):
    found = defaultdict(list)
    for receiver, state, summary, _ in sorted(received):
        found[receiver].append(f"{state}: {summary}")
    return found


def test_each_owner_is_paged_once_for_each_failure_over_a_restart_and_an_outage(
    servers, start_service, tmp_path, monkeypatch
):
    ports = free_port(), free_port()
    with required():
        database = servers.enter_context(closing(LocalPostgres())).start()
        webhook_url, received = servers.enter_context(monitoring.webhook())
        alertmanager = servers.enter_context(monitoring.alertmanager(tmp_path, webhook_url))
        http = servers.enter_context(monitoring.prometheus(tmp_path, ports, alertmanager.base_url.port))
    monkeypatch.setenv("ETL_LEDGER_DATABASE_URL", database.url)

    def start_replicas():
        return [replica.wait_until_ready() for replica in [start_service(ready=False, http_port=p) for p in ports]]

    def wait_until_shown_by(count):
        wait_for(lambda: len(query(http, "etl_ledger_incidents_shown")) == count, 90, f"{count} replicas' incidents")
        wait_for_evaluations(http, 3)

    def wait_for_notifications(count):
        wait_for(lambda: len(received) >= count, 90, f"{count} notifications; see {tmp_path}")

    # The night so far. Every failure's grace has passed.
    replicas = start_replicas()
    sales, finance = {"owner": "sales"}, {"owner": "finance"}
    publish(
        *attempt("regions", "eu", 400, 300, "FAILED", batch_id="eu", **sales),
        *attempt("regions", "us", 400, 275, "SUCCEEDED", batch_id="us", **sales),
        *attempt("retried", "first", 400, 300, "FAILED", **sales),
        *attempt("retried", "second", 280, **sales),
        *(e for n in (500, 410, 320) for e in attempt("thrice", f"try{n}", n, n - 10, "FAILED", **finance)),
        *attempt("silent", "r1", 0, silence_limit_seconds=1, **sales),
        *attempt("nightly", "n1", 400, 290, "FAILED", owner="platform"),
        *attempt("child", "c1", 390, 300, "FAILED", parent_job="nightly", parent_run_id="n1", **finance),
        *attempt("dirty", "r1", 400, 300, "SUCCEEDED", rows_read=100, **sales),
        *(reject(job="dirty", occurred_at=ago(350), step="s", dataset="ods", key={"id": str(n)}) for n in range(25)),
    )
    wait_for_notifications(6)
    first = {
        "sales-pager": ["firing: regions failed.", "firing: silent stopped reporting before it ended."],
        "sales-channel": [f"firing: {OVER_THE_LIMIT}"],
        "finance-pager": ["firing: child failed.", "firing: thrice failed."],
        "platform-pager": ["firing: nightly failed."],
    }
    wait_until_shown_by(2)
    assert by_receiver(received) == first
    (incident,) = rows(replicas[0].db, "incidents", job="regions")
    assert ("sales-pager", "firing", "regions failed.", f"http://localhost:8080/incident?id={incident.id}") in received

    # Both replicas are gone at once, and then the database. Jobs go on meanwhile.
    assert [replica.stop() for replica in replicas] == [0, 0]
    wait_until_shown_by(0)
    replicas = start_replicas()
    wait_until_shown_by(2)
    database.stop()
    wait_until_shown_by(0)
    publish(
        *attempt("retried", "second", None, 0, "SUCCEEDED", **sales),
        *attempt("silent", "r1", None, 0, "FAILED", **sales),
        *attempt("nightly", "n2", 20, 10, "SUCCEEDED", owner="platform"),
        *attempt("stray", "r1", 200, 100, "FAILED"),
    )
    assert by_receiver(received) == first
    database.start()
    wait_for_notifications(8)

    cli("runs", "ack", "regions", "--note", "the feed is late")
    wait_for_notifications(9)
    wait_until_shown_by(2)
    assert by_receiver(received) == first | {
        "sales-pager": [*first["sales-pager"], "resolved: regions failed."],
        "platform-pager": ["firing: nightly failed.", "firing: stray failed.", "resolved: nightly failed."],
    }
    assert [run.status for run in rows(replicas[0].db, "job_control", job="silent")] == ["FAILED"]
    # These reached Alertmanager, which told nobody.
    recovered = alertmanager.get("/api/v2/alerts", params={"filter": 'alertname="EtlJobRecovered"'}).json()
    assert sorted(alert["labels"]["job_name"] for alert in recovered) == ["nightly", "retried"]

    check_that_every_query_answers(http, replicas[0])


def panel_queries():
    for path in sorted((DEPLOY / "grafana/dashboards").iterdir()):
        for panel in json.loads(path.read_text())["panels"]:
            (target,) = panel["targets"]
            yield panel["title"], re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


def check_that_every_query_answers(http, replica):
    publish(b"noise")  # so that every panel has something to show
    panels = dict(panel_queries())
    for title, text in panels.items():
        wait_for(lambda text=text: query(http, text), 30, f"data in the panel {title!r}")
    assert [row["value"][1] for row in query(http, panels["Top error codes"])] == ["25"]
    assert [row["value"][1] for row in query(http, panels["Failed"])] == ["3"]
    listed = sorted(row["metric"]["job_name"] for row in query(http, panels["Open incidents"]))
    assert listed == ["child", "dirty", "silent", "stray", "thrice"]

    (group,) = http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    (provisioned,) = yaml.safe_load((DEPLOY / "grafana/alerts.yaml").read_text())["groups"]
    in_grafana = [rule["data"][0]["model"]["expr"] for rule in provisioned["rules"]]
    for text in in_grafana:
        query(http, text)
    every_query = " ".join([*panels.values(), *in_grafana, *(rule["query"] for rule in group["rules"])])
    declared = re.findall(r"# TYPE (\w+)", replica.http.get("/metrics").text)
    stored = http.get("/api/v1/label/__name__/values").json()["data"]
    assert set(re.findall(r"(\w+)\{", every_query)) <= {*declared, *stored}
