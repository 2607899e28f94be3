import json
import os
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from etl_ledger.cli.main import app


class Importer:
    """`etl-ledger import` in this process, with the events that it would give to Kafka."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.sent = folder, []
        monkeypatch.setattr("etl_ledger.producer.commands.import_command.sending", self._sending)

    @contextmanager
    def _sending(self, settings, *, dry_run):
        yield self.sent.append

    def write(self, content, name="rejects.csv", mode="wb"):
        """Each writing is a minute after the last, however coarse the file system's clock."""
        path = self.folder / name
        before = path.stat().st_mtime if path.exists() else None
        with open(path, mode) as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (0, before + 60 if before else path.stat().st_mtime - 1800))
        return path

    def events(self, path, *options, input=None):
        self.sent = []
        arguments = ["import", str(path), "--job", "orders", *options]
        result = CliRunner().invoke(app, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.said = result.output
        return self.sent

    def rejects(self, path, *options, input=None):
        return [event for event in self.events(path, *options, input=input) if hasattr(event, "errors")]

    def read(self, content, *options, name="rejects.csv"):
        """Of each reject, its row or raw text, and the code, field and message of each error."""
        return [
            (json.loads(one.record) if one.raw is None else one.raw.decode(), [(*e.values(),) for e in one.errors])
            for one in self.rejects(self.write(content, name), *options)
        ]


@pytest.fixture
def importer(tmp_path, monkeypatch):
    return Importer(tmp_path, monkeypatch)
