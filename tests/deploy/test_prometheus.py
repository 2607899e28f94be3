"""From a job, through Kafka and two replicas, to the alerts of a real Prometheus."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import yaml

from etl_ledger import Ledger
from tests.servers.local import free_port, listens, program, wait_for
from tests.support import ROOT, publish, reject, required, status

DEPLOY = ROOT / "deploy"
VARIABLES = {"$namespace": "", "$job_name": ".*", "$job": "ledger", "$__range": "86400s", "$__rate_interval": "1m"}


@contextmanager
def prometheus(folder, services):
    """It has the shipped rules, with each wait cut from minutes to seconds."""
    with required():
        command = program("prometheus")
    rules = re.sub(r"(?m)^(    for: \d+)m$", r"\1s", (DEPLOY / "prometheus/rules.yaml").read_text())
    (folder / "rules.yaml").write_text(rules)
    targets = [service.url.removeprefix("http://") for service in services]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "ledger", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with (
        open(folder / "prometheus.log", "wb") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
        subprocess.Popen([command, *options], cwd=folder, stderr=log) as process,
    ):
        try:
            wait_for(lambda: listens(port) and http.get("/-/ready").is_success, what=f"Prometheus; see {log.name}")
            yield http
        finally:
            process.kill()


def query(http, text):
    answer = http.post("/api/v1/query", data={"query": text}).json()
    assert answer["status"] == "success", (text, answer)
    return answer["data"]["result"]


def alerts(http, **labels):
    found = http.get("/api/v1/alerts").json()["data"]["alerts"]
    return [alert for alert in found if alert["state"] == "firing" and labels.items() <= alert["labels"].items()]


def panel_queries():
    for path in sorted((DEPLOY / "grafana/dashboards").iterdir()):
        for panel in json.loads(path.read_text())["panels"]:
            (target,) = panel["targets"]
            yield panel["title"], re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


def test_a_failure_pages_once_and_clears_after_a_good_run_and_every_query_answers(start_service, tmp_path):
    replicas = [start_service(ready=False), start_service(ready=False)]
    with prometheus(tmp_path, [replica.wait_until_ready() for replica in replicas]) as http:
        wait_for(lambda: len(query(http, "etl_ledger_jobs")) == 2 and not alerts(http))

        ledger = Ledger()
        with pytest.raises(KeyError), ledger.run("load orders", owner="sales"):
            raise KeyError("amount")
        wait_for(lambda: len(query(http, "etl_job_last_run_failed == 1")) == 2)
        (page,) = wait_for(lambda: alerts(http, job_name="load orders"))
        routing = {"job_name": "load orders", "owner": "sales", "severity": "critical"}
        assert page["labels"] == {"alertname": "EtlJobFailed", "job": "ledger", **routing}
        assert page["annotations"]["console_url"] == "http://localhost:8080/run?job=load+orders"

        with ledger.run("load orders"):
            pass
        wait_for(lambda: alerts(http, alertname="EtlJobRecovered") and not alerts(http, alertname="EtlJobFailed"))
        assert (
            len(query(http, 'count_over_time(ALERTS{alertstate="firing",severity="critical",owner="sales"}[1h])')) == 1
        )

        # Something for every panel to show.
        bad_rows = [reject(step="check", dataset="ods", key={"id": str(number)}) for number in range(25)]
        publish(*bad_rows, b"noise", status("STARTED"), status("SUCCEEDED", 9, rows_read=100, schedule="* * * * *"))
        wait_for(lambda: "25%" in str(alerts(http, alertname="EtlRejectRatioHigh")), what="the ratio in a summary")
        (letters,) = wait_for(lambda: alerts(http, alertname="EtlLedgerDeadLetters"))
        assert letters["annotations"]["summary"] == "Messages were set aside as undecodable: 1."
        panels = dict(panel_queries())
        for title, text in panels.items():
            wait_for(lambda text=text: query(http, text), 20, f"data in the panel {title!r}")
        assert [row["value"][1] for row in query(http, panels["Top error codes"])] == ["25"]

        (group,) = http.get("/api/v1/rules").json()["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        (provisioned,) = yaml.safe_load((DEPLOY / "grafana/alerts.yaml").read_text())["groups"]
        in_grafana = [rule["data"][0]["model"]["expr"] for rule in provisioned["rules"]]
        for text in in_grafana:
            query(http, text)
        every_query = " ".join([*panels.values(), *in_grafana, *(rule["query"] for rule in group["rules"])])
        declared = re.findall(r"# TYPE (\w+)", replicas[0].http.get("/metrics").text)
        stored = http.get("/api/v1/label/__name__/values").json()["data"]
        assert set(re.findall(r"(\w+)\{", every_query)) <= {*declared, *stored}
