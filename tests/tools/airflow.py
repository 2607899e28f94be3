"""Airflow's API server, scheduler, triggerer and DAG processor, on loopback."""

import os
import signal
import subprocess
from contextlib import suppress

import httpx

from tests.servers.local import free_port, wait_for
from tests.tools.environments import activated, tool_environment

VERSIONS = ("apache-airflow==3.3.2", "apache-airflow-providers-openlineage==2.20.3")


class Airflow:
    """`home` has the folder `dags`. `setup` is the lines of shell that come before each of Airflow's commands."""

    def __init__(self, home, setup, **variables):
        self.home, self.setup, self.port, self.processes = home, setup, free_port(), []
        url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=f"{url}/api/v2", timeout=120, trust_env=False)
        settings = {
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": True,
            "CORE__PARALLELISM": 2,
            "API__BASE_URL": url,
            "API_AUTH__JWT_SECRET": "only for this test " * 5,
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 300,
            "CORE__DAGBAG_IMPORT_TIMEOUT": 300,
            "WORKERS__EXECUTION_API_TIMEOUT": 60,
        }
        own = {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self.environment = activated(tool_environment("airflow", *VERSIONS), AIRFLOW_HOME=home, **own, **variables)

    def _start(self, *arguments):
        with open(self.home / f"{arguments[0]}.log", "ab") as log:
            command = ["bash", "-ec", f'{self.setup}\nexec airflow "$@"', "airflow", *map(str, arguments)]
            self.processes.append(
                subprocess.Popen(
                    command, env=self.environment, cwd=self.home, stdout=log, stderr=log, start_new_session=True
                )
            )
        return self.processes[-1]

    def start(self):
        assert self._start("db", "migrate").wait(600) == 0, (self.home / "db.log").read_text()[-3000:]
        self._start("api-server", "--host", "127.0.0.1", "--port", self.port)
        wait_for(self._sign_in, 600, f"Airflow's API; see {self.home}")
        self._start("dag-processor")
        self._start("scheduler", "--skip-serve-logs")
        self._start("triggerer", "--skip-serve-logs")
        wait_for(lambda: self._call("GET", "/dags")["dags"], 600, f"the DAGs; see {self.home}")
        return self

    def _sign_in(self):
        with suppress(httpx.TransportError):
            token = self.http.get(f"http://127.0.0.1:{self.port}/auth/token").json()["access_token"]
            self.http.headers["authorization"] = f"Bearer {token}"
            return True

    def _call(self, method, path, **body):
        answer = self.http.request(method, path, json=body or None)
        assert answer.is_success, answer.text
        return answer.json()

    def trigger(self, dag, day=None):
        """Gives the run's path."""
        run = self._call("POST", f"/dags/{dag}/dagRuns", logical_date=day and f"{day}T00:00:00Z")
        return f"/dags/{dag}/dagRuns/{run['dag_run_id']}"

    def scheduled_run(self, dag):
        runs = wait_for(lambda: self._call("GET", f"/dags/{dag}/dagRuns")["dag_runs"], 600)
        return f"/dags/{dag}/dagRuns/{runs[0]['dag_run_id']}"

    def wait(self, path, *states):
        """For a run or a task to be in one of these states, and give it."""

        def reached():
            state = self._call("GET", path)["state"]
            return state if state in states else None

        return wait_for(reached, 900, f"{path} to be {states}; see {self.home}", pause=1)

    def ended(self, run):
        return self.wait(run, "success", "failed")

    def mark_run(self, run, state):
        self._call("PATCH", run, state=state)

    def mark_task(self, run, task, state):
        self._call("PATCH", f"{run}/taskInstances/{task}", new_state=state)

    def clear(self, run, only_failed=False):
        self._call("POST", f"{run}/clear", dry_run=False, only_failed=only_failed)

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        self.http.close()
