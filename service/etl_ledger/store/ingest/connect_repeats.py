"""Store a source record once, though Kafka Connect writes it again after a restart, perhaps with another timestamp."""

from dataclasses import replace

from sqlalchemy import Connection

from etl_ledger.events.connect import CONNECT_RUN
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import WriteBatch
from etl_ledger.store.tables import dead_letters_seen


def without_repeats(conn: Connection, batch: WriteBatch) -> WriteBatch:
    """The unique index of reject_rows has the time in it, and so cannot find these."""
    if not any(group.run_id == CONNECT_RUN for group in batch.groups.values()):
        return batch
    first: dict[bytes, int] = {}
    for index, (row, _) in enumerate(batch.rejects):
        if row.run_id == CONNECT_RUN:
            first.setdefault(keys.digest(CONNECT_RUN, row.job, row.event_id), index)
    sql.give_way_to_restore(conn, [dead_letters_seen.name])
    digests = sorted(first)  # so that two replicas take their locks in one order
    added = sql.append_new(conn, dead_letters_seen, ["digest"], [[digest] for digest in digests], ["digest"])
    new = {first[digests[position]] for position in added}
    kept = [keyed for index, keyed in enumerate(batch.rejects) if index in new or keyed[0].run_id != CONNECT_RUN]
    return replace(batch, rejects=kept)
