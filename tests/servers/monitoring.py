"""Prometheus and Alertmanager with the shipped files, and a webhook that stands in for every pager and channel."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import yaml

from tests.servers.local import Missing, free_port, listens, program, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
ROUTES = DEPLOY / "alertmanager/alertmanager.yaml"
SECRETS = "/etc/alertmanager/secrets/etl-ledger"


@contextmanager
def webhook():
    """Gives its URL, and the list of what it is sent: (receiver, "firing" or "resolved", summary, link)."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/pagerduty":
                state = {"trigger": "firing", "resolve": "resolved"}[body["event_action"]]
                received.append((body["routing_key"], state, body["payload"]["summary"], body["client_url"]))
            else:
                (message,) = body["attachments"]
                state, _, summary = message["title"].partition(": ")
                received.append((self.path.removeprefix("/"), state.lower(), summary, message["title_link"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@contextmanager
def _serve(folder, command, *options):
    port = free_port()
    arguments = [command, *options, f"--web.listen-address=127.0.0.1:{port}"]
    with (
        open(folder / f"{Path(command).name}.log", "wb") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
        subprocess.Popen(arguments, cwd=folder, stderr=log, env={}) as process,
    ):
        try:
            wait_for(lambda: listens(port) and http.get("/-/ready").is_success, what=f"{command}; see {log.name}")
            yield http
        finally:
            process.kill()


def alertmanager(folder, webhook_url):
    """It has the shipped file, with every address on the webhook, and looks for an alert's end each second."""
    try:
        command = program("alertmanager")
    except Missing:
        command = program("prometheus-alertmanager")  # Debian's name
    text = re.sub(r"https://\S+", f"{webhook_url}/pagerduty", ROUTES.read_text())
    assert yaml.safe_load(text)["global"]["pagerduty_url"].startswith(webhook_url)
    for name in re.findall(rf"{SECRETS}/([\w-]+)", text):
        (folder / name).write_text(f"{webhook_url}/{name}" if name.endswith("-channel") else name)
    text = text.replace(SECRETS, str(folder)).replace("group_interval: 1m", "group_interval: 1s")
    (folder / "alertmanager.yaml").write_text(text)
    return _serve(
        folder, command, "--config.file=alertmanager.yaml", "--storage.path=sent", "--cluster.listen-address="
    )


def prometheus(folder, ports, alertmanager_port):
    """It has the shipped rules as they are, and scrapes these ports as the job `ledger`."""

    def targets(*ports):
        return {"static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}]}

    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/rules.yaml")],
        "alerting": {"alertmanagers": [targets(alertmanager_port)]},
        "scrape_configs": [{"job_name": "ledger", **targets(*ports)}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    return _serve(folder, program("prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data")
