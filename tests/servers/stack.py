"""Kafka and PostgreSQL by whichever means this machine has. `make stack` runs this module."""

import os
import signal
import sys
from contextlib import closing, contextmanager, suppress
from functools import cache

from tests.servers.kafka import LocalKafka
from tests.servers.local import Missing
from tests.servers.postgres import LocalPostgres, postgres_program


@cache
def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except Exception:
        return False


@contextmanager
def kafka():
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    elif _docker_answers():
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer().with_kraft().with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
        with container:
            yield container.get_bootstrap_server()
    else:
        with closing(LocalKafka()) as server:
            yield server.start().address


def why_no_postgres():
    """What `postgres` would raise, found without starting a server. None if one can be had."""
    try:
        postgres_program("initdb")
    except Missing as missing:
        if not os.environ.get("TEST_POSTGRES") and not _docker_answers():
            return str(missing)
    return None


@contextmanager
def postgres():
    if url := os.environ.get("TEST_POSTGRES"):
        yield url
    elif _docker_answers():
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer("postgres:17", driver=None) as container:
            yield container.get_connection_url()
    else:
        with closing(LocalPostgres()) as server:
            yield server.start().url


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), kafka() as address, postgres() as url:
        print("# Kafka and PostgreSQL are up. Ctrl-C stops them and deletes their data.")
        print(f"export ETL_LEDGER_KAFKA={address} ETL_LEDGER_DATABASE_URL={url}")
        print("# To run tests on these servers:")
        print(f"export TEST_KAFKA={address} TEST_POSTGRES={url}", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except Missing as missing:
        sys.exit(str(missing))
