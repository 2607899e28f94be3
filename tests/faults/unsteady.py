"""`etl-ledger` on a Kafka client that is late and forgetful.

Each call of a consumer comes after a random pause, as when another thread takes the core. Whether that brings
out one of the client's races depends on the machine's speed, so it also does outright what those races do: now
and then a message is not delivered, the first time that it is fetched.
"""

import random
import time

import confluent_kafka
from confluent_kafka import Consumer

MOST_SECONDS = 0.003
SKIPPED_SHARE = 0.002
_CALLS = "assign incremental_assign incremental_unassign unassign pause resume seek poll commit committed"
_fetched = set()


def _late(call):
    def late(self, *arguments, **keywords):
        time.sleep(random.uniform(0, MOST_SECONDS))
        return call(self, *arguments, **keywords)

    return late


def _is_skipped(message):
    where = (message.topic(), message.partition(), message.offset())
    first = not message.error() and where not in _fetched
    _fetched.add(None if message.error() else where)
    return first and random.random() < SKIPPED_SHARE


def _consume(self, *arguments):
    return [message for message in Consumer.consume(self, *arguments) if not _is_skipped(message)]


if __name__ == "__main__":
    calls = {name: getattr(Consumer, name) for name in _CALLS.split()} | {"consume": _consume}
    confluent_kafka.Consumer = type("Consumer", (Consumer,), {name: _late(call) for name, call in calls.items()})

    from etl_ledger.cli.main import main

    main()
