"""What a run does and says on a machine that has only Python."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

TESTS = """
from confluent_kafka.admin import AdminClient, NewTopic
from tests.servers.local import program
from tests.support import publish, published, reject, required

def test_plain(): pass
def test_each_database(database_url): pass
def test_postgres(postgres_url): pass
def test_real_broker(real_kafka): pass

def test_sending(topics):
    publish(reject())
    assert len(published()) == 1

def test_creating_a_topic(kafka):
    AdminClient({"bootstrap.servers": kafka}).create_topics([NewTopic("t", 1)])

def test_tool():
    with required():
        program("promtool", "prometheus")
"""
NO_JAVA = "java is not installed (Debian: default-jdk-headless maven)"
NO_POSTGRES = "PostgreSQL's initdb is not installed (Debian: postgresql)"


@pytest.fixture
def run(tmp_path):
    """Run TESTS with this suite's fixtures, where no program and no Docker engine can be found."""
    (tmp_path / "test_some.py").write_text(TESTS)
    own = {name: value for name, value in os.environ.items() if not name.startswith(("TEST_", "PYTEST_", "DOCKER_"))}
    bare = {"PATH": str(tmp_path), "TEST_PATH": "", "DOCKER_HOST": f"unix://{tmp_path}/none", "PYTHONPATH": str(ROOT)}

    def run(*options, ci=""):
        command = [sys.executable, "-m", "pytest", "-q", "--color=no", "-p", "tests.conftest", *options]
        done = subprocess.run(command, cwd=tmp_path, env=own | bare | {"CI": ci}, capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()

    return run


@pytest.mark.parametrize("workers", ["0", "1"])
def test_the_last_lines_count_what_was_not_tested_in_full_and_name_the_packages(run, workers):
    code, lines = run("-n", workers)
    assert code == 0, lines
    assert lines[-7].startswith("3 passed, 4 skipped in")
    assert lines[-6:] == [
        "Not everything was tested on this machine:",
        f"  2 skipped: {NO_JAVA}",
        f"  1 skipped: {NO_POSTGRES}",
        "  1 skipped: promtool is not installed (Debian: prometheus)",
        f"  1 ran on SQLite only: {NO_POSTGRES}",
        f"  1 ran on the embedded broker: {NO_JAVA}",
    ]


def test_nothing_is_added_when_no_test_lacked_anything(run):
    code, lines = run("-k", "plain")
    assert code == 0, lines
    assert lines[-1].startswith("1 passed, 6 deselected in")


def test_in_ci_nothing_skips_and_nothing_stands_in(run):
    code, lines = run(ci="true")
    assert code == 1, lines
    assert lines[-1].startswith("1 failed, 2 passed, 5 errors in")
    assert any(line.startswith("ERROR test_some.py::test_each_database[postgresql]") for line in lines)
