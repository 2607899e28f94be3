"""The rows that people send back, and the repairs that take them."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from etl_ledger.store.db import privileges, sql
from etl_ledger.store.db.column_types import Json, JsonText, Name, Serial, Time


def add_tables(schema: str | None) -> None:
    required: dict[str, Any] = {"id": Serial, "preview": sa.LargeBinary, "state": Name, "actor": Name, "at": Time}
    optional: dict[str, Any] = {
        "reason": sa.Text,
        "record_id": sa.LargeBinary,
        "dataset_id": sa.BigInteger,
        "job": Name,
        "dataset": Name,
        "record_key": Json,
        "row_before": JsonText,
        "row_after": JsonText,
        "hidden": Json,
        "source_digest": sa.LargeBinary,
        "rejected_at": Time,
        "event_hash": sa.BigInteger,
        "ticket": sa.LargeBinary,
        "run_id": Name,
        "position": sa.BigInteger,
        "ended_at": Time,
    }
    op.create_table(
        "corrections",
        *(sa.Column(name, kind, nullable=name in optional) for name, kind in (required | optional).items()),
        sa.PrimaryKeyConstraint("id", name="corrections_pkey"),
        schema=schema,
        sqlite_autoincrement=True,
    )
    for name, columns, condition in (
        ("preview", ["preview", "id"], None),
        ("record", ["record_id", "id"], None),
        ("state", ["state", "id"], None),
        ("waiting", ["dataset_id", "id"], "state = 'waiting'"),
        ("run", ["job", "run_id", "position"], "run_id IS NOT NULL"),
    ):
        where = sa.text(condition) if condition else None
        op.create_index(
            f"corrections_{name}", "corrections", columns, schema=schema, postgresql_where=where, sqlite_where=where
        )
    op.create_table(
        "repairs",
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("dataset_id", sa.BigInteger, nullable=False),
        sa.Column("began_at", Time, nullable=False),
        sa.Column("taken", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("job", "run_id", name="repairs_pkey"),
        schema=schema,
    )
    if sql.is_postgres(conn := op.get_bind()):
        readers = sql.qualified(conn, "rejects")
        privileges.revoke_defaults(conn, sql.qualified(conn, "corrections"), but_for_readers_of=readers)
