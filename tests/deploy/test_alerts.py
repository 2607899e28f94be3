"""Each alert fires when it should and only then, as promtool evaluates the shipped rules.

A sample is a minute. Unless a case says otherwise, three replicas report one healthy job, judged at minute 40.
"""

import re
import subprocess

import pytest
import yaml

from tests.servers.local import program
from tests.support import ROOT, required

RULES = ROOT / "deploy/prometheus/rules.yaml"
NAMES = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
GRAFANA = yaml.safe_load((ROOT / "deploy/grafana/alerts.yaml").read_text())["groups"][0]["rules"]

REJECTS = 'etl_rejects_total{step="s",code="C",disposition="rejected"}'
READ_THROUGH = 'etl_ledger_read_through_timestamp_seconds{topic="t"}'
LAG = 'etl_ledger_consumer_lag{topic="t"}'
OF_THE_REPLICA = {"etl_ledger_database_up": 1, "etl_ledger_kafka_up": 1, LAG: 0}
HEALTHY = OF_THE_REPLICA | {
    "etl_ledger_jobs": 1,
    READ_THROUGH: "0+60x60",
    'etl_ledger_dead_letters_waiting{reason="empty"}': 0,
    'info{owner="sales"}': 1,
    "last_run_failed": 0,
    "last_run_lost": 0,
    "overdue": 0,
    "last_run_reject_ratio": 0.05,
    "max_reject_ratio": 0.05,
    "last_run_rejects": 50,
    "last_run_unaccounted_rows": 0,
    "last_run_missing_rejects": 0,
    "etl_rows_read_total": "0+1000x60",
    'runs_total{status="failed"}': 3,
}
FAILED, LOST = {"last_run_failed": 1}, {"last_run_lost": 1}
COVERED, ACKNOWLEDGED = {"last_run_covered_by_parent": 1}, {"last_run_acknowledged": 1}
STREAM = {"running_since_timestamp_seconds": 0}
NEW_CODE = {'new_code_timestamp_seconds{code="C"}': 1}
DIRTY = {"last_run_reject_ratio": 0.25, "max_rejects": 10, "last_run_missing_rejects": 2}

CASES = {
    "a healthy job": ({}, []),
    "a failure": (FAILED | {"last_failure_timestamp_seconds": 2000}, ["EtlJobFailed"]),
    "a failure, with its rejects and the next start missed": (FAILED | DIRTY | {"overdue": 1}, ["EtlJobFailed"]),
    "a lost run": (LOST | {'runs_total{status="lost"}': "_x30 1x30"}, ["EtlRunLost"]),
    "a failed child": (FAILED | COVERED, []),
    "a lost child": (LOST | COVERED, []),
    "a child whose parent ended well": (FAILED | {"last_run_covered_by_parent": "1x30 stale"}, ["EtlJobFailed"]),
    "a late job": ({"overdue": 1}, ["EtlJobOverdue"]),
    "a late child that had failed": (FAILED | COVERED | {"overdue": 1}, ["EtlJobOverdue"]),
    "a late job whose last run is acknowledged": (ACKNOWLEDGED | {"overdue": 1}, ["EtlJobOverdue"]),
    "an acknowledged run": (
        ACKNOWLEDGED | DIRTY | NEW_CODE | {"last_run_unaccounted_rows": 4, "last_failure_timestamp_seconds": 2000},
        [],
    ),
    "a failure mended between scrapes": ({"last_failure_timestamp_seconds": "_x35 2100x25"}, ["EtlJobRecovered"]),
    "a mended failure that arrives late": ({'runs_total{status="failed"}': "3x34 4x25"}, ["EtlJobRecovered"]),
    "a lost run that a later one hides": ({'runs_total{status="lost"}': "_x35 1x25"}, ["EtlJobRecovered"]),
    "a failure mended a while ago": (
        {"last_failure_timestamp_seconds": 1200, 'runs_total{status="failed"}': "3x19 4x40"},
        [],
    ),
    "a ratio over the limit": ({"last_run_reject_ratio": 0.051}, ["EtlRejectRatioHigh"]),
    "a ratio under the job's own limit": ({"last_run_reject_ratio": 0.2, "max_reject_ratio": 0.3}, []),
    "a count over the limit": ({"max_rejects": 49, "last_run_reject_ratio": None}, ["EtlRejectCountHigh"]),
    "a count at the limit": ({"max_rejects": 50}, []),
    "over both limits": ({"last_run_reject_ratio": 0.25, "max_rejects": 10}, ["EtlRejectRatioHigh"]),
    "a stream that surges": (STREAM | {REJECTS: "0x25 0+300x35"}, ["EtlRejectsSurging"]),
    "a stream whose first rejects come at once": (STREAM | {REJECTS: "_x30 5000x30"}, ["EtlRejectsSurging"]),
    "a stream over its count": (
        STREAM | {REJECTS: "0+9x60", "etl_rows_read_total": 0, "max_rejects": 100},
        ["EtlRejectsSurging"],
    ),
    "a stream at its usual rate": (STREAM | {REJECTS: "9000+10x60"}, []),
    "a long run that says what it read only at its end": (STREAM | {REJECTS: "0+9x60", "etl_rows_read_total": 7}, []),
    "a short run that rejects much": ({"running_since_timestamp_seconds": 1500, REJECTS: "0x25 0+300x35"}, []),
    "a new code": (NEW_CODE, ["EtlNewErrorCode"]),
    "rows that vanished": ({"last_run_unaccounted_rows": 4}, ["EtlRowsUnaccounted"]),
    "rows that multiplied": ({"last_run_unaccounted_rows": -4}, ["EtlRowsUnaccounted"]),
    "rejects that never came": ({"last_run_missing_rejects": 2}, ["EtlRejectsMissing"]),
    "rejects still on their way": ({"last_run_missing_rejects": "0x34 2x25"}, []),
    "a bad schedule": ({"schedule_invalid": 1}, ["EtlScheduleInvalid"]),
    "dead letters": ({'etl_ledger_dead_letters_waiting{reason="empty"}': 3}, ["EtlLedgerDeadLetters"]),
    "a stalled consumer": ({READ_THROUGH: 60}, ["EtlLedgerBehind"]),
    "a consumer that never caught up": ({READ_THROUGH: None, LAG: 9}, ["EtlLedgerBehind"]),
    "a busy consumer": ({READ_THROUGH: "-120+60x60", LAG: 500_000}, []),
    "expired events": ({"etl_ledger_expired_unread_timestamp_seconds": 1800}, ["EtlLedgerEventsExpired"]),
    "events that expired long ago": ({"etl_ledger_expired_unread_timestamp_seconds": -3600}, []),
    "a read-only database": ({"etl_ledger_database_up": 0, READ_THROUGH: 60}, ["EtlLedgerDatabaseDown"]),
    "a database failover": ({"etl_ledger_database_up": "1x37 0x20"}, []),
    "Kafka out": ({"etl_ledger_kafka_up": 0, READ_THROUGH: 60}, ["EtlLedgerKafkaDown"]),
}


def replica(changes, pod="a", namespace="prod", span=(0, 60)):
    """One pod's series. A number holds over `span`, and then goes stale."""
    for series, values in (HEALTHY | changes).items():
        name, _, own = series.removesuffix("}").partition("{")
        name = name if name.startswith("etl_") else f"etl_job_{name}"
        job = "" if name.startswith("etl_ledger") else 'job_name="orders"'
        labels = ",".join(filter(None, [f'job="ledger",instance="{pod}",namespace="{namespace}"', job, own]))
        if isinstance(values, int | float):
            values = f"{'_ ' * span[0]}{values}x{span[1] - span[0]} stale"
        if values is not None:
            yield {"series": f"{name}{{{labels}}}", "values": values}


def steady(changes):
    """Changes that leave only series which follow a replica's span."""
    return {READ_THROUGH: None, "etl_rows_read_total": 5, **changes}


def expect(minute, query, *samples):
    expected = [{"labels": labels, "value": value} for labels, value in samples]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": expected}


def firing(minute, *names, by="alertname"):
    """Exactly these alerts fire, once each."""
    return expect(minute, f'count by ({by}) (ALERTS{{alertstate="firing"}})', *((f'{{{by}="{n}"}}', 1) for n in names))


@pytest.fixture
def promtool(tmp_path):
    with required():
        path = program("promtool", "prometheus")

    def check(inputs, *expectations, alerts=()):
        test = {"input_series": [*inputs], "promql_expr_test": [*expectations], "alert_rule_test": [*alerts]}
        file = tmp_path / "test.yaml"
        file.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [{"interval": "1m", **test}]}))
        done = subprocess.run([path, "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_right_alerts_fire_in_both_forms(promtool, case):
    changes, names = CASES[case]
    # Grafana's rule holds where Prometheus's is pending or firing.
    differences = [
        f"(count(({rule['data'][0]['model']['expr']}) > 0) or vector(0))"
        f' != (count(ALERTS{{alertname="{rule["title"]}"}}) or vector(0))'
        for rule in GRAFANA
    ]
    inputs = [series for pod in "abc" for series in replica(changes, pod)]
    promtool(inputs, firing(40, *names), *(expect(40, query) for query in differences))


def test_every_alert_has_a_firing_case_and_a_runbook_entry_with_steps():
    assert {name for _, names in CASES.values() for name in names} | {"EtlLedgerAbsent"} == set(NAMES)
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", (ROOT / "docs/alerts.md").read_text(), re.M | re.S))
    assert {name for name, text in entries.items() if "\n1. " in text} == set(NAMES)


def test_the_first_sample_of_a_new_job_fires_and_says_where_to_go(promtool):
    inputs = [
        {"series": 'etl_job_info{job="ledger",job_name="a&b/c"}', "values": "_x10 1x5"},
        {"series": 'etl_job_last_run_failed{job="ledger",job_name="a&b/c"}', "values": "_x10 1x5"},
    ]
    alert = {
        "exp_labels": {"job": "ledger", "job_name": "a&b/c", "owner": "unowned", "severity": "critical"},
        "exp_annotations": {
            "summary": "a&b/c failed.",
            "description": GRAFANA[0]["annotations"]["description"],
            "console_url": "http://localhost:8080/run?job=a%26b%2Fc",
            "runbook_url": "docs/alerts.md#etljobfailed",
        },
    }
    promtool(inputs, alerts=[{"eval_time": "11m", "alertname": "EtlJobFailed", "exp_alerts": [alert]}])


def test_a_restart_gives_no_alert(promtool):
    history = steady(STREAM | {REJECTS: 900_000, "last_failure_timestamp_seconds": -9000})
    inputs = [*replica(history, "old", span=(0, 20)), *replica(history, "new", span=(24, 60))]
    promtool(inputs, expect(60, 'count_over_time(ALERTS{alertstate="firing"}[1h])'))


def test_a_page_neither_resolves_nor_repeats_over_a_restart_and_an_outage(promtool):
    without_database = dict.fromkeys(HEALTHY) | OF_THE_REPLICA | {"etl_ledger_database_up": 0}
    inputs = [
        *replica(steady(FAILED), "first", span=(0, 10)),
        *replica(without_database, "second", span=(13, 40)),
        *replica(steady(FAILED), "third", span=(41, 50)),
        *replica(steady({}), "fourth", span=(51, 60)),
    ]
    unbroken = 'sum by (owner) (count_over_time(ALERTS{alertname="EtlJobFailed",alertstate="firing"}[1h]))'
    promtool(
        inputs,
        firing(30, "EtlJobFailed", "EtlLedgerDatabaseDown"),
        expect(55, unbroken, ('{owner="sales"}', 50)),
        firing(55),
    )


def test_an_alert_ends_when_its_job_is_retired(promtool):
    promtool(replica({"last_run_failed": "1x20 stale"}), firing(20, "EtlJobFailed"), firing(21))


def test_two_installations_do_not_speak_for_each_other(promtool):
    inputs = [*replica(FAILED), *replica(FAILED | COVERED, namespace="dev")]
    promtool(inputs, firing(5, "prod", by="namespace"))


def test_the_absence_of_one_installation_or_of_all_fires(promtool):
    inputs = [*replica({}), *replica(steady({}), namespace="dev", span=(0, 10))]
    promtool(inputs, firing(14), firing(20, "EtlLedgerAbsent"), firing(20, "dev", by="namespace"))
    promtool([], firing(6, "EtlLedgerAbsent"), firing(6, "platform", by="owner"))
