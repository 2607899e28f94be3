"""A stand-in for the service's /repairs/take, for tests of the job's side that need no ledger."""

import json
import threading
from contextlib import contextmanager
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Desk:
    """It gives every repair the same rows, as the service does after one was killed."""

    def __init__(self):
        self.rows = []  # each row's key, and its JSON
        self.hidden = {}  # by position, the columns that the job redacts
        self.page_size, self.more = 2, {}
        self.answers = []  # to give first, each a status and a body
        self.requests = []

    def send_back(self, *rows, key="id"):
        self.rows = [({key: str(row[key])}, json.dumps(row)) for row in rows]

    def answer(self, headers, body):
        self.requests.append((headers, body))
        if self.answers:
            return self.answers.pop(0)
        items = [
            json.dumps({"position": position, "ticket": md5(str(key).encode()).hexdigest(), "key": key})[:-1]
            + f', "hidden": {json.dumps(self.hidden.get(position, []))}, "row": {row}}}'
            for position, (key, row) in enumerate(self.rows, 1)
            if 0 < position - body["after"] <= self.page_size
        ]
        return 200, json.dumps(self.more | {"items": None}).replace("null}", f"[{','.join(items)}]}}")


@contextmanager
def desk_for(monkeypatch):
    desk = Desk()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, text = desk.answer(self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("ETL_LEDGER_URL", f"http://127.0.0.1:{server.server_port}")
        yield desk
        server.shutdown()
