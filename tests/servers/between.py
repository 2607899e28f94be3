"""What may stand between the service and PostgreSQL: PgBouncer, and a proxy that can hang."""

import shutil
import socket
import subprocess
import threading
from contextlib import suppress

import psycopg
from sqlalchemy import make_url

from tests.servers.local import free_port, listens, program, wait_for
from tests.servers.postgres import AS_USER, server_folder


class PgBouncer:
    """In transaction mode, with fewer connections to the server than clients."""

    def __init__(self, database_url):
        command = program("pgbouncer")
        self.folder, self.port = server_folder("pgbouncer"), free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/ledger"
        (self.folder / "users").write_text('"postgres" ""\n')
        self._configure(database_url)
        self.process = subprocess.Popen([command, "-q", self.folder / "ini"], cwd=self.folder, **AS_USER)
        wait_for(lambda: listens(self.port), what="PgBouncer to start")

    def _configure(self, database_url):
        target = make_url(database_url)
        (self.folder / "ini").write_text(
            f"[databases]\nledger = host={target.host} port={target.port} dbname={target.database}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self.folder / 'users'}\nadmin_users = postgres\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

    def switch_to(self, database_url):
        """Its clients keep their connections, and see no error."""
        self._configure(database_url)
        with psycopg.connect(self.url.replace("/ledger", "/pgbouncer"), autocommit=True) as admin:
            for command in ("PAUSE ledger", "RELOAD", "RESUME ledger"):
                admin.execute(command)

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class HangingProxy:
    """After `hang`, the connections that are open take packets and pass none on, for ever. New ones work."""

    def __init__(self, database_url):
        url = make_url(database_url)
        self._target = (url.host, url.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.set(port=self._listener.getsockname()[1]).render_as_string()
        self._sockets, self._hung = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = (self._listener.accept()[0], socket.create_connection(self._target))
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65_536):
                if source not in self._hung:
                    sink.sendall(data)
            if source not in self._hung:  # so that the server goes on holding the transaction's locks
                sink.shutdown(socket.SHUT_RDWR)

    def hang(self):
        self._hung.update(self._sockets)

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
