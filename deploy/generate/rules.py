"""The alerts, as Prometheus rules and as Grafana's provisioned rules.

The database's series are absent in an outage or a restart. An alert that resolved then would page again
afterwards, so each form has its own way to keep the alerts as they stand until the series are back.
"""

import json
import re
from typing import Any

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from deploy.generate import defaults
from deploy.generate.alerts import ALERTS, JOB, Alert, series
from deploy.generate.defaults import INSTALLATION

_READABLE = series("etl_ledger_jobs")  # there whenever the database answers a scrape
_OWNERS = (
    f"topk by ({JOB}) (1, max by ({JOB}, owner) (\n"
    f'  label_replace({series("etl_job_info")}, "owner", "unowned", "owner", "")\n))'
)


def _query(alert: Alert) -> str:
    return f"({alert.query})\n* on ({JOB}) group_left (owner) {_OWNERS}" if alert.per_job else alert.query


def _labels(alert: Alert) -> dict[str, str]:
    own = {} if alert.per_job else {"job_name": "etl-ledger", "owner": defaults.SERVICE_OWNER}
    return {"severity": alert.severity, **own}


def _annotations(alert: Alert, value: str) -> dict[str, str]:
    return {
        "summary": alert.summary.replace("VALUE", value),
        "description": alert.first_step,
        "runbook_url": f"{defaults.RUNBOOK}#{alert.name.lower()}",
        **({"console_url": defaults.CONSOLE + alert.page} if alert.page else {}),
    }


def _prometheus_rule(alert: Alert) -> dict[str, Any]:
    query = _query(alert)
    if alert.from_database:
        labels = ", ".join(filter(None, [f"{JOB}, owner" if alert.per_job else INSTALLATION, alert.split_by]))
        firing = series("ALERTS", f'alertname="{alert.name}"', 'alertstate="firing"')
        # The value 0 keeps the figure out of the summary.
        query = f"({query})\nor (0 * max by ({labels}) ({firing})\n  unless on ({INSTALLATION}) {_READABLE})"
    return {
        "alert": alert.name,
        "expr": query,
        "for": alert.wait,
        "labels": _labels(alert),
        "annotations": _annotations(alert, "$value"),
    }


def for_prometheus() -> dict[str, Any]:
    return {"groups": [{"name": "etl-ledger", "rules": [_prometheus_rule(alert) for alert in ALERTS]}]}


def _grafana_rule(alert: Alert) -> dict[str, Any]:
    query = _query(alert)
    if alert.from_database:  # so that there is no data only in an outage, and KeepLast holds only then
        query = f"({query})\nor 0 * max by ({INSTALLATION}) ({_READABLE})"
    ask = (
        alerting.Query("A")
        .datasource_uid(defaults.DATASOURCE_UID)
        .relative_time_range(RelativeTimeRange(600, 0))
        .model(prometheus.Dataquery().ref_id("A").expr(query).instant())
    )
    judge = (
        alerting.Query("B")
        .datasource_uid("__expr__")
        .relative_time_range(RelativeTimeRange(0, 0))
        .model(expr.TypeMath().ref_id("B").expression("$A > 0"))
    )
    words = re.findall("[A-Z][a-z]+", alert.name.removeprefix("Etl").removeprefix("Ledger"))
    rule = (
        alerting.Rule(alert.name)
        .uid(defaults.UID_PREFIX + "-".join(words).lower())
        .queries([ask, judge])
        .condition("B")
        .for_val(alert.wait)
        .no_data_state("KeepLast" if alert.from_database else "OK")
        # When Prometheus itself is out, one rule says so and not all of them.
        .exec_err_state("Error" if alert.name == "EtlLedgerAbsent" else "KeepLast")
        .labels(_labels(alert))
        .annotations(_annotations(alert, "$values.A.Value"))
    )
    # The SDK builds the HTTP API's form. In a file, the group says these.
    built = json.loads(JSONEncoder().encode(rule.build()))
    return {"uid": built["uid"], "title": built["title"]} | {
        name: value for name, value in built.items() if name not in ("folderUID", "orgID", "ruleGroup")
    }


def for_grafana() -> dict[str, Any]:
    rules = [_grafana_rule(alert) for alert in ALERTS]
    group = {"orgId": 1, "name": "etl-ledger", "folder": "etl-ledger", "interval": "30s", "rules": rules}
    return {"apiVersion": 1, "groups": [group]}
