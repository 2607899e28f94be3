"""`etl-ledger`, with random pauses before the calls of a Kafka consumer, as when another thread takes the core."""

import random
import time

import confluent_kafka

MOST_SECONDS = 0.003
_CALLS = "assign incremental_assign incremental_unassign unassign pause resume seek consume poll commit committed"


def _late(call):
    def late(self, *arguments, **keywords):
        time.sleep(random.uniform(0, MOST_SECONDS))
        return call(self, *arguments, **keywords)

    return late


if __name__ == "__main__":
    steady = confluent_kafka.Consumer
    confluent_kafka.Consumer = type("Consumer", (steady,), {n: _late(getattr(steady, n)) for n in _CALLS.split()})

    from etl_ledger.cli.main import main

    main()
