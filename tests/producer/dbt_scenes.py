"""What tests/tools/test_dbt.py recorded of one invocation of real dbt."""

import json
from collections import deque

from etl_ledger.adapters.dbt import manifest, results
from etl_ledger.adapters.dbt.log import command_in
from etl_ledger.events.model import JobStatus
from etl_ledger.producer.commands.dbt.command import DbtRequest, outcome
from etl_ledger.producer.commands.dbt.report import Report
from etl_ledger.producer.commands.dbt.warehouse import tables
from etl_ledger.producer.commands.supervisor import Ended
from etl_ledger.settings import ProducerSettings
from tests.recorded import recorded


class Scene:
    def __init__(self, name, command="build"):
        self.name, self.command = name, command.split()
        self.saved = json.loads(recorded(f"dbt/{name}.json.gz"))
        self.file = "sources.json" if command_in(self.command) == results.FRESHNESS else "run_results.json"
        self.answers = list(tables(self.saved["answers"].split("\n"), deque()))

    @property
    def results(self):
        return results.read(json.dumps(self.saved[self.file]))

    def node(self, name):
        """As the manifest has it, for a test to change."""
        return next(node for node in self.saved["manifest.json"]["nodes"].values() if node["name"] == name)

    def outcome(self, *, own_files=True, redact=()):
        request = DbtRequest(["dbt"], self.command, redact, 1000)
        ended = Ended(self.saved["code"], stdout=self.saved["output"])
        return outcome(request, ended, self.results if own_files else None)

    def events(self, redact=(), max_failing_rows=1000, **declared):
        """Those of its whole run, at dbt's times."""
        own, run = self.results, {"job": "shop", "run_id": self.name}
        described = manifest.read(json.dumps(self.saved["manifest.json"]).encode(), own.invocation_id)
        report = Report(ProducerSettings.load(), *run.values(), None, own, described, redact, max_failing_rows)
        found = list(report.events(lambda queries: self.answers[: len(queries)]))
        end = self.outcome(redact=redact)
        request = DbtRequest(["dbt"], self.command, redact, max_failing_rows)
        covered = request.coverage(self.name, own, described, succeeded=not self.saved["code"]).as_attributes()
        return [
            JobStatus(event_id="start", occurred_at=own.started_at, status="STARTED", **run, **declared),
            *found,
            JobStatus(event_id="covered", occurred_at=own.ended_at, status="RUNNING", attributes=covered, **run),
            JobStatus(event_id="end", occurred_at=own.ended_at, status=end.status, message=end.message, **run),
        ]

    def leave_files(self, project, *, log=True, manifest=True):
        """As dbt left them. Gives the result file."""
        for folder in ("target", "logs"):
            (project / folder).mkdir(exist_ok=True)
        for name in (self.file, *(["manifest.json"] if manifest else [])):
            (project / "target" / name).write_text(json.dumps(self.saved[name]))
        if log:
            (project / "logs/dbt.log").write_text(self.saved["log"].replace("/opt/project", str(project / "target")))
        return project / "target" / self.file
