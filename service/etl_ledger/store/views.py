"""The views that show narrow rows whole. Read through them by id, and search and write the tables beneath.

The migration defines them. They have every column that the first release's tables had, for users' own views.
"""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, Table

from etl_ledger.store.db.column_types import Json, JsonText, Name, Time

metadata = MetaData()

rejects = Table(
    "rejects",
    metadata,
    Column("id", BigInteger, primary_key=True),
    *(Column(name, Name) for name in ("event_id", "job", "run_id", "batch_id", "step")),
    *(Column(name, Time) for name in ("occurred_at", "received_at")),
    *(Column(name, Name) for name in ("transformation", "dataset", "source", "source_position")),
    Column("record_key", Json),
    Column("record", JsonText),
    Column("raw", LargeBinary),
    Column("error_count", Integer),
    Column("errors", Json),
    Column("disposition", Name),
    Column("truncated", Boolean),
    Column("attributes", Json),
    Column("original", LargeBinary),
    Column("key_hash", BigInteger),
    Column("group_id", LargeBinary),
    Column("origin_id", BigInteger),
)

bad_records = Table(
    "bad_records",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("dataset_id", BigInteger),
    *(Column(name, Name) for name in ("job", "dataset", "source")),
    Column("record_key", Json),
    Column("state", Name),
    Column("errors", Json),
    *(Column(name, Time) for name in ("first_seen_at", "last_seen_at")),
    Column("times_seen", BigInteger),
    Column("last_run_id", Name),
    *(Column(name, Time) for name in ("resolved_at", "last_occurred_at")),
    Column("part", Name),
    Column("origin_id", BigInteger),
    Column("assignee", Name),
    Column("reopened_at", Time),
    Column("by_cause", Boolean),
)
