"""The initial schema."""

import sqlalchemy as sa
from alembic import op

from etl_ledger.store.db.column_types import Json, JsonText, Name, Serial, Time

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "rejects",
        sa.Column("id", Serial, nullable=False),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("batch_id", Name),
        sa.Column("step", Name),
        sa.Column("occurred_at", Time, nullable=False),
        sa.Column("received_at", Time, nullable=False),
        sa.Column("transformation", Name),
        sa.Column("dataset", Name),
        sa.Column("source", Name),
        sa.Column("source_position", Name),
        sa.Column("record_key", Json, nullable=False),
        sa.Column("record", JsonText),
        sa.Column("raw", sa.LargeBinary),
        sa.Column("error_count", sa.Integer, nullable=False),
        sa.Column("errors", Json, nullable=False),
        sa.Column("disposition", Name, nullable=False),
        sa.Column("truncated", sa.Boolean, nullable=False),
        sa.Column("attributes", Json, nullable=False),
        sa.Column("original", sa.LargeBinary),
        sa.Column("key_hash", sa.BigInteger),
        sa.Column("group_id", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("rejects_group", "rejects", ["group_id", "occurred_at"])
    op.create_index("rejects_identity", "rejects", ["job", "run_id", "occurred_at", "event_id"], unique=True)
    op.create_index("rejects_key", "rejects", ["key_hash"])
    op.create_index("rejects_time", "rejects", ["occurred_at"])
    op.create_table(
        "resolutions",
        sa.Column("id", Serial, nullable=False),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("batch_id", Name),
        sa.Column("step", Name),
        sa.Column("occurred_at", Time, nullable=False),
        sa.Column("received_at", Time, nullable=False),
        sa.Column("dataset", Name),
        sa.Column("record_key", Json, nullable=False),
        sa.Column("key_hash", sa.BigInteger),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("resolutions_identity", "resolutions", ["job", "run_id", "occurred_at", "event_id"], unique=True)
    op.create_index("resolutions_key", "resolutions", ["key_hash"])
    op.create_index("resolutions_time", "resolutions", ["occurred_at"])
    op.create_table(
        "job_events",
        sa.Column("id", Serial, nullable=False),
        sa.Column("event_id", Name, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("batch_id", Name),
        sa.Column("step", Name),
        sa.Column("occurred_at", Time, nullable=False),
        sa.Column("received_at", Time, nullable=False),
        sa.Column("status", Name, nullable=False),
        sa.Column("parent_job", Name),
        sa.Column("parent_run_id", Name),
        sa.Column("owner", Name),
        sa.Column("checked_dataset", Name),
        sa.Column("status_code", sa.BigInteger),
        sa.Column("rows_read", sa.BigInteger),
        sa.Column("rows_written", sa.BigInteger),
        sa.Column("rows_rejected", sa.BigInteger),
        sa.Column("rows_filtered", sa.BigInteger),
        sa.Column("max_rejects", sa.BigInteger),
        sa.Column("message", sa.Text),
        sa.Column("sql_state", sa.Text),
        sa.Column("stack_trace", sa.Text),
        sa.Column("log_url", sa.Text),
        sa.Column("schedule", sa.Text),
        sa.Column("silence_limit_seconds", sa.Integer),
        sa.Column("max_reject_ratio", sa.Double),
        sa.Column("attributes", Json, nullable=False),
        sa.Column("original", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("job_events_identity", "job_events", ["job", "run_id", "occurred_at", "event_id"], unique=True)
    op.create_index("job_events_step", "job_events", ["job", "run_id", "step", "occurred_at"])
    op.create_index("job_events_time", "job_events", ["occurred_at"])
    op.create_table(
        "heartbeats",
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("step", Name, nullable=False),
        sa.Column("events", JsonText, nullable=False),
        sa.PrimaryKeyConstraint("job", "run_id", "step"),
    )
    op.create_table(
        "dead_letters",
        sa.Column("id", Serial, nullable=False),
        sa.Column("topic", Name, nullable=False),
        sa.Column("kafka_partition", sa.Integer, nullable=False),
        sa.Column("kafka_offset", sa.BigInteger, nullable=False),
        sa.Column("key", sa.LargeBinary),
        sa.Column("value", sa.LargeBinary),
        sa.Column("headers", Json, nullable=False),
        sa.Column("reason", Name, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("received_at", Time, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("dead_letters_reason", "dead_letters", ["reason", "id"])
    op.create_index("dead_letters_time", "dead_letters", ["received_at"])
    op.create_table(
        "dead_letters_seen",
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "job_control",
        sa.Column("id", Serial, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("batch_id", Name),
        sa.Column("owner", Name),
        sa.Column("parent_job", Name),
        sa.Column("parent_run_id", Name),
        sa.Column("last_step", Name),
        sa.Column("status", Name, nullable=False),
        sa.Column("status_code", sa.BigInteger),
        sa.Column("message", sa.Text),
        sa.Column("sql_state", sa.Text),
        sa.Column("stack_trace", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("started_at", Time),
        sa.Column("ended_at", Time),
        sa.Column("rows_read", sa.BigInteger),
        sa.Column("rows_written", sa.BigInteger),
        sa.Column("rows_rejected", sa.BigInteger),
        sa.Column("rows_filtered", sa.BigInteger),
        sa.Column("last_event_at", Time, nullable=False),
        sa.Column("settled_from", Time),
        sa.Column("starts", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("log_url", sa.Text),
        sa.Column("rejects_stored", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("flagged_stored", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("attempt_since", Time),
        sa.Column("attempt_until", Time),
        sa.Column("first_event_at", Time, nullable=False),
        sa.Column("status_received_at", Time),
        sa.Column("lost_after", Time),
        sa.Column("succeeded_at", Time),
        sa.Column("acknowledged_at", Time),
        sa.Column("acknowledged_by", sa.Text),
        sa.Column("acknowledged_note", sa.Text),
        sa.Column("declared", Json, nullable=False),
        sa.Column("ends_counted", Json, nullable=False),
        sa.Column("most_rows_read", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("job_control_batch", "job_control", ["batch_id"])
    op.create_index("job_control_job_time", "job_control", ["job", "last_event_at"])
    op.create_index("job_control_parent", "job_control", ["parent_job", "parent_run_id"])
    op.create_index("job_control_run", "job_control", ["job", "run_id"], unique=True)
    op.create_index(
        "job_control_running",
        "job_control",
        ["lost_after"],
        postgresql_where=sa.text("status = 'RUNNING'"),
        sqlite_where=sa.text("status = 'RUNNING'"),
    )
    op.create_index("job_control_time", "job_control", ["last_event_at"])
    op.create_table(
        "job_steps",
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("step", Name, nullable=False),
        sa.Column("status", Name, nullable=False),
        sa.Column("status_code", sa.BigInteger),
        sa.Column("message", sa.Text),
        sa.Column("sql_state", sa.Text),
        sa.Column("stack_trace", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("started_at", Time),
        sa.Column("ended_at", Time),
        sa.Column("rows_read", sa.BigInteger),
        sa.Column("rows_written", sa.BigInteger),
        sa.Column("rows_rejected", sa.BigInteger),
        sa.Column("rows_filtered", sa.BigInteger),
        sa.Column("last_event_at", Time, nullable=False),
        sa.Column("settled_from", Time),
        sa.Column("starts", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("job", "run_id", "step"),
    )
    op.create_table(
        "jobs",
        sa.Column("job", Name, nullable=False),
        sa.Column("owner", Name),
        sa.Column("schedule", sa.Text),
        sa.Column("schedule_error", sa.Text),
        sa.Column("max_reject_ratio", sa.Double),
        sa.Column("max_rejects", sa.BigInteger),
        sa.Column("declared", Json, nullable=False),
        sa.Column("last_run", sa.BigInteger),
        sa.Column("last_started_at", Time),
        sa.Column("due_at", Time),
        sa.Column("last_success_at", Time),
        sa.Column("last_failure_at", Time),
        sa.Column("first_ended_at", Time),
        sa.Column("retired_at", Time),
        sa.Column("rows_read", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("runs_succeeded", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("runs_failed", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("runs_aborted", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("runs_skipped", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("runs_lost", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("overflow", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
    op.create_table(
        "reject_counts",
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("step", Name),
        sa.Column("code", Name),
        sa.Column("disposition", Name, nullable=False),
        sa.Column("rejects", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("reject_counts_run", "reject_counts", ["job", "run_id"])
    op.create_table(
        "reject_causes",
        sa.Column("group_id", sa.LargeBinary, nullable=False),
        sa.Column("position", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("step", Name),
        sa.Column("dataset", Name),
        sa.Column("source", Name),
        sa.Column("code", Name),
        sa.Column("field", Name),
        sa.Column("disposition", Name, nullable=False),
        sa.Column("rejects", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("first_at", Time, nullable=False),
        sa.Column("last_at", Time, nullable=False),
        sa.PrimaryKeyConstraint("group_id", "position"),
    )
    op.create_index("reject_causes_run", "reject_causes", ["job", "run_id"])
    op.create_index("reject_causes_time", "reject_causes", ["last_at"])
    op.create_table(
        "reject_series",
        sa.Column("job", Name, nullable=False),
        sa.Column("step", Name, nullable=False),
        sa.Column("code", Name, nullable=False),
        sa.Column("disposition", Name, nullable=False),
        sa.Column("rejects", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("job", "step", "code", "disposition"),
    )
    op.create_table(
        "job_codes",
        sa.Column("job", Name, nullable=False),
        sa.Column("code", Name, nullable=False),
        sa.Column("first_seen_at", Time, nullable=False),
        sa.PrimaryKeyConstraint("job", "code"),
    )
    op.create_index("job_codes_time", "job_codes", ["first_seen_at"])
    op.create_table(
        "dead_letter_totals",
        sa.Column("reason", Name, nullable=False),
        sa.Column("seen", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("waiting", sa.BigInteger, nullable=False, server_default="0"),
        sa.PrimaryKeyConstraint("reason"),
    )
    op.create_table(
        "datasets",
        sa.Column("id", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("dataset", Name),
        sa.Column("open", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("resolved", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("ignored", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("checked_through", Time),
        sa.Column("last_resolution_at", Time),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "dataset_checks",
        sa.Column("job", Name, nullable=False),
        sa.Column("run_id", Name, nullable=False),
        sa.Column("dataset", Name, nullable=False),
        sa.Column("checked_from", Time, nullable=False),
        sa.PrimaryKeyConstraint("job", "run_id", "dataset"),
    )
    op.create_table(
        "bad_records",
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("dataset_id", sa.BigInteger, nullable=False),
        sa.Column("job", Name, nullable=False),
        sa.Column("dataset", Name),
        sa.Column("source", Name),
        sa.Column("record_key", Json, nullable=False),
        sa.Column("state", Name, nullable=False),
        sa.Column("errors", Json, nullable=False),
        sa.Column("first_seen_at", Time, nullable=False),
        sa.Column("last_seen_at", Time, nullable=False),
        sa.Column("times_seen", sa.BigInteger, nullable=False),
        sa.Column("last_run_id", Name, nullable=False),
        sa.Column("last_event_id", Name, nullable=False),
        sa.Column("resolved_at", Time),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("bad_records_state", "bad_records", ["dataset_id", "state", "last_seen_at"])
    op.create_table(
        "erasures",
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("erased_at", Time, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("erasures_time", "erasures", ["erased_at"])
    op.create_table(
        "audit_log",
        sa.Column("id", Serial, nullable=False),
        sa.Column("at", Time, nullable=False),
        sa.Column("actor", Name, nullable=False),
        sa.Column("action", Name, nullable=False),
        sa.Column("job", Name),
        sa.Column("run_id", Name),
        sa.Column("record_id", sa.LargeBinary),
        sa.Column("note", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("audit_log_record", "audit_log", ["record_id"])
    op.create_table(
        "kafka_offsets",
        sa.Column("topic", Name, nullable=False),
        sa.Column("kafka_partition", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("topic_id", Name),
        sa.Column("next_offset", sa.BigInteger),
        sa.Column("read_through", Time),
        sa.Column("expired", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("expired_at", Time),
        sa.PrimaryKeyConstraint("topic", "kafka_partition"),
    )
    op.create_table(
        "purges",
        sa.Column("cut_off", Time, nullable=False),
        sa.PrimaryKeyConstraint("cut_off"),
    )
