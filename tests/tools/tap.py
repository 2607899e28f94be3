"""Between a tool and the service: it passes each OpenLineage request on, and keeps what it said."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Tap(ThreadingHTTPServer):
    def __init__(self, service_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service_url, self.url, self.events = service_url, f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def as_lines(self):
        return "".join(json.dumps(event) + "\n" for event in self.events)

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.events.append(json.loads(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body))
        url = self.server.service_url + self.path
        answer = httpx.post(url, content=body, headers=dict(self.headers), timeout=60, trust_env=False)
        self.send_response(answer.status_code)
        self.send_header("content-length", str(len(answer.content)))
        self.end_headers()
        self.wfile.write(answer.content)

    def log_message(self, *_):
        pass
