"""The product as users get it: installed outside the checkout."""

import subprocess
import sys

import pytest

from tests.support import ROOT


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_that_is_built_from_the_source_distribution(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    run(tmp_path / "env/bin/pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel, cwd=tmp_path)
    said = run(tmp_path / "env/bin/etl-ledger", "demo", "--once", cwd=tmp_path)
    assert "SUCCEEDED" in said.upper()
    assert "FAILED" in said.upper()
