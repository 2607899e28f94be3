"""A stand-in for a schema registry, as far as confluent-kafka's client asks: no real one can be installed."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID


class RegistryStandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://reader:p%40ss@127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.schemas = {}  # by id
        self.details = {}  # by id: a schema's references and type
        self.subjects = {}  # the id of each one's version 1
        self.no_version = (404, 40401)
        self.outage = None  # the HTTP status to answer everything with
        self.refused = 0
        self.unknown_id = (404, 40403)  # Redpanda with ACLs answers 403
        self.listing = 200  # the HTTP status of the list of subjects
        self.registering = None  # the HTTP status to refuse a new schema with

    def add(self, schema, references=(), subject=None, kind="AVRO"):
        """`references` are subjects. Gives the five bytes that frame its data."""
        self.schemas[number := len(self.schemas) + 1] = json.dumps(schema)
        listed = [{"name": name, "subject": name, "version": 1} for name in references]
        self.details[number], self.subjects[subject] = {"references": listed, "schemaType": kind}, number
        return b"\0" + number.to_bytes(4)

    def describe(self, number):
        own = {"id": number, "guid": str(UUID(int=number)), "schema": self.schemas[number]}
        return own | self.details.get(number, {})

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("content-length") or 0)) or "{}")
        status, answer = self._answer(self.path.partition("?")[0].strip("/").split("/"), sent)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _answer(self, path, sent):
        schemas, schema = self.server.schemas, sent.get("schema")
        if self.server.outage:
            self.server.refused += 1
            return self.server.outage, {"error_code": self.server.outage, "message": "out"}
        if self.headers.get("authorization") != "Basic " + base64.b64encode(b"reader:p@ss").decode():
            return 401, {"error_code": 401, "message": "who?"}
        known = next((number for number, text in schemas.items() if text == schema), None)
        match path:
            case ["subjects"]:
                return self.server.listing, [] if self.server.listing == 200 else {"error_code": 403, "message": "no"}
            case ["subjects", _, "versions"] if self.server.registering:
                return self.server.registering, {"error_code": self.server.registering, "message": "incompatible"}
            case ["subjects", _, "versions"]:
                schemas[number := known or len(schemas) + 1] = schema
                self.server.details[number] = {"references": sent.get("references", [])}
                return 200, self.server.describe(number)
            case ["subjects", subject, "versions", "1"] if subject in self.server.subjects:
                return 200, {"subject": subject, "version": 1} | self.server.describe(self.server.subjects[subject])
            case ["subjects", _, "versions", _]:
                return self.server.no_version[0], {"error_code": self.server.no_version[1], "message": "no"}
            case ["schemas", "guids", guid] if UUID(guid).int in schemas:
                return 200, self.server.describe(UUID(guid).int)
            case ["subjects", subject] if known:
                return 200, {"subject": subject, "id": known, "version": 1, "schema": schema}
            case ["schemas", "ids", number] if int(number) in schemas:
                return 200, self.server.describe(int(number))
            case ["schemas", "ids", _]:
                return self.server.unknown_id[0], {"error_code": self.server.unknown_id[1], "message": "no"}
        return 404, {"error_code": 40403, "message": "Schema not found"}
