"""The narrow tables that take the place of `rejects` and `bad_records`, and the views under those names."""

from typing import Any

import sqlalchemy as sa

from etl_ledger.store.db import sql
from etl_ledger.store.db.column_types import Name, Serial, Time


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def add_tables(schema: str | None) -> None:
    from alembic import op  # here, since every replica imports this module for its views

    postgres = sql.is_postgres(op.get_bind())
    op.create_table(
        "reject_origins",
        sa.Column("id", sa.BigInteger, nullable=False, autoincrement=False),
        *_required(sa.LargeBinary, "group_id"),
        *_required(Name, "job", "run_id", "disposition"),
        *_optional(Name, "batch_id", "step", "transformation", "dataset", "source"),
        *_required(sa.Text, "errors_start"),
        sa.PrimaryKeyConstraint("id", name="reject_origins_pkey"),
        schema=schema,
    )
    op.create_index("reject_origins_run", "reject_origins", ["job", "run_id"], schema=schema)
    op.create_index("reject_origins_group", "reject_origins", ["group_id"], schema=schema)
    op.create_table(
        "reject_rows",
        sa.Column("id", Serial, *[sa.Identity()] if postgres else [], nullable=False, primary_key=not postgres),
        *_required(Time, "occurred_at", "received_at"),
        *_required(sa.BigInteger, "origin_id", "event_hash"),
        *_optional(sa.BigInteger, "key_hash"),
        *_required(sa.Integer, "error_count"),
        *_required(sa.Boolean, "truncated"),
        *_required(Name, "event_id"),
        *_optional(Name, "source_position"),
        *_required(sa.Text, "record_key", "errors_rest"),
        *_optional(sa.Text, "record", "attributes"),
        *_optional(sa.LargeBinary, "raw", "original"),
        schema=schema,
        sqlite_autoincrement=True,
        postgresql_partition_by="RANGE (occurred_at)",
    )
    op.create_index("reject_rows_identity", "reject_rows", ["occurred_at", "event_hash"], unique=True, schema=schema)
    op.create_index("reject_rows_origin", "reject_rows", ["origin_id", "occurred_at", "id"], schema=schema)
    op.create_index("reject_rows_key", "reject_rows", ["key_hash"], schema=schema)
    op.create_table(
        "record_rows",
        *_required(sa.BigInteger, "dataset_id", "origin_id", "last_event_hash", "times_seen"),
        *_required(Time, "first_seen_at", "last_seen_at"),
        *_optional(Time, "resolved_at", "last_occurred_at"),
        *_required(sa.LargeBinary, "id"),
        *_required(Name, "state"),
        *_optional(Name, "state_before", "part"),
        *_required(sa.Text, "record_key", "errors_rest"),
        *_optional(sa.Text, "step_errors", "causes"),
        *_optional(sa.Boolean, "by_cause"),
        *_optional(Time, "reopened_at"),
        *_optional(Name, "assignee"),
        sa.PrimaryKeyConstraint("id", name="record_rows_pkey"),
        schema=schema,
    )
    op.create_index("record_rows_state", "record_rows", ["dataset_id", "state", "last_seen_at"], schema=schema)
    for name, given, columns in (
        ("part", "part", ["dataset_id", "part", "state", "last_seen_at"]),
        ("reopened", "reopened_at", ["dataset_id", "state", "reopened_at"]),
        ("assignee", "assignee", ["assignee", "dataset_id", "state", "last_seen_at"]),
    ):
        where = sa.text(f"{given} IS NOT NULL")
        op.create_index(
            f"record_rows_{name}", "record_rows", columns, schema=schema, postgresql_where=where, sqlite_where=where
        )


def add_views(conn: sa.Connection) -> None:
    """Each has its table's columns in their order, and then new ones. The join is left out where no column needs it."""
    json, name = ("::json", '::text COLLATE "C"') if sql.is_postgres(conn) else ("", "")
    errors = f"(o.errors_start || r.errors_rest){json} AS errors"
    columns = {
        ("rejects", "reject_rows"): f"""
            r.id, r.event_id, o.job, o.run_id, o.batch_id, o.step, r.occurred_at, r.received_at, o.transformation,
            o.dataset, o.source, r.source_position, r.record_key{json} AS record_key, r.record{json} AS record, r.raw,
            r.error_count, {errors}, o.disposition, r.truncated, coalesce(r.attributes, '{{}}'){json} AS attributes,
            r.original, r.key_hash, o.group_id, r.origin_id""",
        ("bad_records", "record_rows"): f"""
            r.id, r.dataset_id, o.job, o.dataset, o.source, r.record_key{json} AS record_key, r.state, {errors},
            r.first_seen_at, r.last_seen_at, r.times_seen, o.run_id AS last_run_id, NULL{name} AS last_event_id,
            r.resolved_at, r.last_occurred_at, r.part, r.origin_id, r.assignee, r.reopened_at, r.by_cause""",
    }
    for (view, table), listed in columns.items():
        rows = (
            f"{sql.qualified(conn, table)} r LEFT JOIN {sql.qualified(conn, 'reject_origins')} o ON o.id = r.origin_id"
        )
        conn.exec_driver_sql(f"CREATE VIEW {sql.qualified(conn, view)} AS SELECT {listed} FROM {rows}")
