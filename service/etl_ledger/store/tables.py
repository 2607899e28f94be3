"""Every table; views.py has the views. docs/tables.md says which columns users may rely on."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

from etl_ledger.events.model import COUNTS
from etl_ledger.store.db.column_types import Json, JsonText, Name, Serial, Time

metadata = MetaData(naming_convention={"pk": "%(table_name)s_pkey"})

IDENTITY = ("job", "run_id", "occurred_at", "event_id")


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _key(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def _totals(*names: str) -> list[Column[Any]]:
    return [Column(name, BigInteger, nullable=False, server_default="0") for name in names]


def _events(name: str, *parts: Any) -> Table:
    return Table(
        name,
        metadata,
        Column("id", Serial, primary_key=True),
        *_required(Name, "event_id", "job", "run_id"),
        *_optional(Name, "batch_id", "step"),
        *_required(Time, "occurred_at", "received_at"),
        *parts,
        Index(f"{name}_identity", *IDENTITY, unique=True),
        Index(f"{name}_time", "occurred_at"),
        sqlite_autoincrement=True,
    )


def _outcome() -> list[Column[Any]]:
    return [
        Column("status", Name, nullable=False),
        Column("status_code", BigInteger),
        *_optional(Text, "message", "sql_state", "stack_trace"),
        Column("attempts", Integer, nullable=False),
        *_optional(Time, "started_at", "ended_at"),
        *_optional(BigInteger, *COUNTS),
        *_required(Time, "last_event_at"),
        # Events before `settled_from` can no longer change the row, so they are not read again.
        Column("settled_from", Time),
        *_totals("starts"),
    ]


def _limits() -> list[Column[Any]]:
    """What a job may declare about its incidents."""
    return [
        Column("cumulative", Boolean),
        *_optional(Integer, "retry_grace_seconds", "max_duration_seconds"),
        Column("min_rows", BigInteger),
        Column("severity", Name),
    ]


# Events, each stored once.

# What a run's rejects share. Users read it joined to reject_rows, as the view `rejects`.
reject_origins = Table(
    "reject_origins",
    metadata,
    *_key(BigInteger, "id"),  # keys.origin_id, of the columns as they first were
    Column("group_id", LargeBinary, nullable=False),  # see reject_causes
    *_required(Name, "job", "run_id", "disposition"),
    *_optional(Name, "batch_id", "step", "transformation", "dataset", "source"),
    Column("errors_start", Text, nullable=False),  # the JSON of their errors, up to the first one's message
    Index("reject_origins_run", "job", "run_id"),
    Index("reject_origins_group", "group_id"),
)

# On PostgreSQL it is partitioned by `occurred_at`, and the primary key is each partition's own. See db/partitions.py.
# JSON is kept as text, since it has been checked already. Columns of a fixed width come first, and so need no padding.
reject_rows = Table(
    "reject_rows",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(Time, "occurred_at", "received_at"),
    *_required(BigInteger, "origin_id", "event_hash"),  # keys.event_hash
    Column("key_hash", BigInteger),  # keys.value_hash: a key may be too long for an index
    Column("error_count", Integer, nullable=False),
    Column("truncated", Boolean, nullable=False),
    *_required(Name, "event_id"),
    *_optional(Name, "source_position"),
    *_required(Text, "record_key", "errors_rest"),
    *_optional(Text, "record", "attributes"),  # no attributes are null
    *_optional(LargeBinary, "raw", "original"),
    Index("reject_rows_identity", "occurred_at", "event_hash", unique=True),
    Index("reject_rows_origin", "origin_id", "occurred_at", "id"),
    Index("reject_rows_key", "key_hash"),
    sqlite_autoincrement=True,
)

# RESOLVED events. They are not rejects, so `count(*)` on rejects must not see them.
resolutions = _events(
    "resolutions",
    Column("dataset", Name),
    Column("record_key", Json, nullable=False),
    Column("key_hash", BigInteger),
    Index("resolutions_key", "key_hash"),
)

job_events = _events(
    "job_events",
    Column("status", Name, nullable=False),
    *_optional(Name, "parent_job", "parent_run_id", "owner", "checked_dataset"),
    *_optional(BigInteger, "status_code", *COUNTS, "max_rejects"),
    *_optional(Text, "message", "sql_state", "stack_trace", "log_url", "schedule"),
    Column("silence_limit_seconds", Integer),
    Column("max_reject_ratio", Double),
    Column("attributes", Json, nullable=False),
    Column("original", LargeBinary),
    *_optional(Name, "part", "run_kind"),
    *_limits(),
    Column("arrived_at", Time),  # see Event.arrived_at; the first release kept none
    Index("job_events_step", "job", "run_id", "step", "occurred_at"),
)

# The few heartbeats that still count, and the rest of what ingest/runs/side_data.py keeps for a run.
heartbeats = Table(
    "heartbeats", metadata, *_key(Name, "job", "run_id", "step"), Column("events", JsonText, nullable=False)
)

dead_letters = Table(
    "dead_letters",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("topic", Name, nullable=False),
    Column("kafka_partition", Integer, nullable=False),
    Column("kafka_offset", BigInteger, nullable=False),
    *_optional(LargeBinary, "key", "value"),
    Column("headers", Json, nullable=False),  # [[name, base64 or null], …]
    Column("reason", Name, nullable=False),
    Column("detail", Text, nullable=False),
    Column("received_at", Time, nullable=False),
    Column("sent_at", Time),  # Kafka's timestamp; the first release kept none
    Index("dead_letters_time", "received_at"),
    Index("dead_letters_reason", "reason", "id"),
    sqlite_autoincrement=True,
)

# A digest of every message that was ever a dead letter, so that a replay brings back none that was dealt with.
# Also of each of Kafka Connect's rejects: see connect_repeats.py.
dead_letters_seen = Table("dead_letters_seen", metadata, *_key(LargeBinary, "digest"))

# Digests of the dead letters that are not to come back even in a new database. See dead_letters.was_removed.
dead_letter_marks = Table("dead_letter_marks", metadata, *_key(LargeBinary, "digest"))

# Runs and jobs, derived from the events.

job_control = Table(
    "job_control",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(Name, "job", "run_id"),
    *_optional(Name, "batch_id", "owner", "parent_job", "parent_run_id", "last_step"),
    *_outcome(),
    Column("log_url", Text),
    *_totals("rejects_stored", "flagged_stored"),  # REJECTED and FLAGGED rows of the shown attempt
    *_optional(Time, "attempt_since", "attempt_until"),  # the shown attempt's time; null is unbounded
    *_required(Time, "first_event_at"),
    *_optional(Time, "status_received_at", "lost_after", "succeeded_at", "acknowledged_at"),
    *_optional(Text, "acknowledged_by", "acknowledged_note"),
    Column("declared", Json, nullable=False),  # see declared.py
    Column("ends_counted", Json, nullable=False),
    *_totals("most_rows_read"),
    *_optional(Name, "part", "run_kind"),
    Column("heard_at", Time),  # when its latest event arrived
    Column("finished_at", Time),  # when it ended or was last heard from, if it has an outcome; no later than heard_at
    Column("seconds_ahead", Double, nullable=False, server_default="0"),  # of its clock, as far as is known
    Index("job_control_finished", "job", "finished_at"),
    Index("job_control_run", "job", "run_id", unique=True),
    Index("job_control_job_time", "job", "last_event_at"),
    Index("job_control_time", "last_event_at"),
    Index("job_control_batch", "batch_id"),
    Index("job_control_parent", "parent_job", "parent_run_id"),
    Index(
        "job_control_running",
        "lost_after",
        postgresql_where=text("status = 'RUNNING'"),
        sqlite_where=text("status = 'RUNNING'"),
    ),
    sqlite_autoincrement=True,
)

# Runs whose end says something of their children, until that has been applied to those.
ended_parents = Table("ended_parents", metadata, *_key(Name, "job", "run_id"), *_required(Time, "arrived_at"))

job_steps = Table("job_steps", metadata, *_key(Name, "job", "run_id", "step"), *_outcome())

jobs = Table(
    "jobs",
    metadata,
    *_key(Name, "job"),
    Column("owner", Name),
    *_optional(Text, "schedule", "schedule_error"),
    Column("max_reject_ratio", Double),
    Column("max_rejects", BigInteger),
    Column("declared", Json, nullable=False),
    Column("last_run", BigInteger),  # job_control.id of the last run that ended or was lost, SKIPPED aside
    *_optional(Time, "due_at", "last_success_at", "last_failure_at", "first_ended_at"),
    Column("retired_at", Time),
    *_totals("rows_read", "runs_succeeded", "runs_failed", "runs_aborted", "runs_skipped", "runs_lost"),
    Column("overflow", Boolean, nullable=False),  # past the cap on jobs in /metrics
    *_limits(),
    Column("schedule_since", Time),  # when the schedule replaced another
    # Each change to one of its attempts has the next number, and those up to `reviewed` have been judged.
    *_totals("changes", "reviewed"),
    Column("review_at", Time),  # when its verdict may change though no event comes
)

# Incidents. The structs in rules/incidents say what the columns mean.


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))


def _work() -> list[Column[Any]]:
    return [*_optional(Name, "batch_id", "part", "owner"), *_required(Name, "run_kind"), Column("batch_time", Time)]


job_attempts = Table(
    "job_attempts",
    metadata,
    *_key(Name, "job", "run_id"),
    *_key(Time, "since"),
    *_required(Name, "status"),
    *_work(),
    *_optional(Name, "parent_job", "parent_run_id"),
    *_required(Time, "first_at", "last_at", "first_arrived_at", "last_arrived_at", "began_at"),
    *_optional(Time, "lost_at", "active_at"),
    *_optional(BigInteger, "status_code", *COUNTS, "min_rows", "max_duration_seconds"),
    *_totals("change", "rejects_stored", "rejects_excused"),
    Column("minutes", Json, nullable=False),
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("retry_expected", "overruled")),
    Index("job_attempts_change", "job", "change"),
    Index("job_attempts_time", "job", "run_kind", "began_at"),
    Index("job_attempts_status", "job", "status", "run_kind", "began_at"),
    _partial("job_attempts_batch", "job", "run_kind", "batch_time", "began_at", where="batch_time IS NOT NULL"),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(Name, "job", "kind", "severity", "state"),
    Column("owner", Name),
    *_required(Time, "opened_at"),
    *_optional(Time, "alerted_at", "closed_at"),
    Index("incidents_job", "job", "opened_at"),
    Index("incidents_opened", "opened_at"),
    Index("incidents_closed", "closed_at"),
    sqlite_autoincrement=True,
)

findings = Table(
    "findings",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("incident_id", BigInteger),
    *_required(Name, "job", "run_id", "kind", "severity"),
    *_required(Time, "since", "at"),
    *_optional(Double, "figure", "bound"),
    *_work(),
    *_optional(Name, "root_job", "root_run_id", "mended_by", "waiting_for"),
    *_optional(Time, "ended_at", "end_arrived_at", "active_at", "due_at", "due_seen_at"),
    *_optional(Time, "root_since", "mended_at", "acknowledged_at"),
    *_required(Boolean, "clock_wrong", "dismissed"),
    *_totals("depth"),
    Index("findings_incident", "incident_id", "at"),
    Index("findings_run", "job", "run_id"),
    Index("findings_time", "job", "at"),
    _partial("findings_unmended", "job", where="mended_at IS NULL"),
    _partial("findings_family", "root_job", where="mended_at IS NULL AND acknowledged_at IS NULL"),
    sqlite_autoincrement=True,
)

acknowledgements = Table(
    "acknowledgements",
    metadata,
    *_key(Name, "job", "run_id", "kind"),  # "" for no run, and for every kind
    *_key(Time, "at"),
    *_required(Time, "through"),
    Column("actor", Name),
)

pauses = Table(
    "pauses",
    metadata,
    Column("id", Serial, primary_key=True),
    *_optional(Name, "job", "owner"),
    *_required(Time, "since", "until", "at"),
    *_required(Name, "actor"),
    sqlite_autoincrement=True,
)

# One row: the incidents take account of every status event that Kafka held at this time.
incident_clock = Table("incident_clock", metadata, *_key(Integer, "id"), *_required(Time, "judged_through"))

# Totals. They outlive a purge. Each `id` is a digest of the columns that name the row, since some may be null.

reject_counts = Table(
    "reject_counts",
    metadata,
    *_key(LargeBinary, "id"),
    *_required(Name, "job", "run_id"),
    *_optional(Name, "step", "code"),
    *_required(Name, "disposition"),
    *_totals("rejects"),
    Index("reject_counts_run", "job", "run_id"),
)

# A group is the rejects of a run that agree in all of these columns and have the same codes and fields.
# It has a row for each of its errors, so `position = 0` counts each reject once. Any filter but the key
# is answered from here first, and only then from the rows of the group's origins.
reject_causes = Table(
    "reject_causes",
    metadata,
    *_key(LargeBinary, "group_id"),
    *_key(Integer, "position"),
    *_required(Name, "job", "run_id"),
    *_optional(Name, "step", "dataset", "source", "code", "field"),
    *_required(Name, "disposition"),
    *_totals("rejects"),
    *_required(Time, "first_at", "last_at"),
    Index("reject_causes_run", "job", "run_id"),
    Index("reject_causes_time", "last_at"),
)

# The series of etl_rejects_total, after the caps.
reject_series = Table(
    "reject_series",
    metadata,
    *_key(Name, "job", "step", "code", "disposition"),
    *_totals("rejects"),
)

job_codes = Table(
    "job_codes",
    metadata,
    *_key(Name, "job", "code"),
    *_required(Time, "first_seen_at"),
    Index("job_codes_time", "first_seen_at"),
)

dead_letter_totals = Table("dead_letter_totals", metadata, *_key(Name, "reason"), *_totals("seen", "waiting"))

# Bad records.

datasets = Table(
    "datasets",
    metadata,
    *_key(BigInteger, "id"),  # keys.dataset_id
    *_required(Name, "job"),
    Column("dataset", Name),
    *_totals("open", "resolved", "ignored"),
    *_optional(Time, "checked_through", "last_resolution_at"),
)

dataset_checks = Table(
    "dataset_checks",
    metadata,
    *_key(Name, "job", "run_id", "dataset"),
    *_required(Time, "checked_from"),
    Column("part", Name),  # its run's; null covers the whole dataset
    Index("dataset_checks_time", "job", "dataset", "part", "checked_from"),
)

# The bad records whose states do not yet agree with dataset_checks. See states.Scope.
pending_checks = Table(
    "pending_checks",
    metadata,
    *_key(BigInteger, "dataset_id"),
    *_key(Name, "kind", "name"),
    Column("after_time", Time),
)

# Users read it joined to the origin of its latest reject, as the view `bad_records`.
record_rows = Table(
    "record_rows",
    metadata,
    *_required(BigInteger, "dataset_id", "origin_id", "last_event_hash", "times_seen"),
    *_required(Time, "first_seen_at", "last_seen_at"),
    Column("resolved_at", Time),  # of the latest RESOLVED event, or when a person resolved it
    Column("last_occurred_at", Time),  # the latest reject's own time, where its clock was ahead of last_seen_at
    *_key(LargeBinary, "id"),  # keys.record_id
    Column("state", Name, nullable=False),
    Column("state_before", Name),  # its last reject: an upsert can return only the row as it has become
    Column("part", Name),  # of the run that last rejected it
    *_required(Text, "record_key", "errors_rest"),
    # The rest are null in most records, and then take no room there or in an index.
    Column("step_errors", Text),  # rules/step_errors.py, if several steps reported it; errors_rest has them all
    Column("causes", Text),  # rules.causes.as_text, where those of its origin's group are not its own
    Column("by_cause", Boolean),  # it is ignored only because all of its causes are
    Column("reopened_at", Time),  # by a person; only what is newer resolves it
    Column("assignee", Name),
    _partial("record_rows_reopened", "dataset_id", "state", "reopened_at", where="reopened_at IS NOT NULL"),
    _partial("record_rows_assignee", "assignee", "dataset_id", "state", "last_seen_at", where="assignee IS NOT NULL"),
    Index("record_rows_state", "dataset_id", "state", "last_seen_at"),
    _partial("record_rows_part", "dataset_id", "part", "state", "last_seen_at", where="part IS NOT NULL"),
)

# The causes that people have ignored, now or earlier. See admin/ignoring.py.
ignored_causes = Table(
    "ignored_causes",
    metadata,
    *_key(LargeBinary, "id"),  # a digest of the next four
    *_required(Name, "job"),
    *_optional(Name, "dataset", "code", "field"),
    *_required(Time, "until", "at"),
    *_required(Name, "actor"),
    Column("entry_id", BigInteger, nullable=False),  # in audit_log, which has the note
    Column("in_force", Boolean, nullable=False),
    # While its records do not all agree with in_force: the cursor of the next ones to look at, or "" for the first.
    Column("sweep_from", Text),
    *_totals("sweeps"),  # how often that search has been begun
    Index("ignored_causes_job", "job"),
)

# Keys such as "42.00" that are, or may be, a number which is now spelt otherwise. See spellings.py.
key_spellings = Table(
    "key_spellings",
    metadata,
    *_key(LargeBinary, "id"),  # keys.record_id of record_key
    *_required(Name, "job"),
    Column("dataset", Name),
    Column("record_key", Json, nullable=False),
    Column("number_hash", BigInteger, nullable=False),  # keys.value_hash, with every value read as a number
    Column("number_key", Json),  # null while nothing shows that it is a number
    Column("moving", Boolean, nullable=False, server_default=false()),  # stored events still have record_key
    Index("key_spellings_number", "number_hash"),
    Index("key_spellings_moving", "moving"),
    Index("key_spellings_job", "job"),
)

# Rows that people have sent back. rules/corrections.py has the states, and audit_log the note.

corrections = Table(
    "corrections",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(LargeBinary, "preview"),  # shared by those that were previewed together
    *_required(Name, "state", "actor"),
    *_required(Time, "at"),
    Column("reason", Text),  # why it cannot go, or came to nothing; it quotes no value
    # A draft that cannot go may lack any of the rest.
    Column("record_id", LargeBinary),
    Column("dataset_id", BigInteger),
    *_optional(Name, "job", "dataset"),
    Column("record_key", Json),
    *_optional(JsonText, "row_before", "row_after"),
    Column("hidden", Json),  # the columns that the job redacts
    Column("source_digest", LargeBinary),  # of the row as its source sent it
    Column("rejected_at", Time),  # when that was
    Column("event_hash", BigInteger),  # of the latest reject that is known to be of that row
    Column("ticket", LargeBinary),  # by which a load knows a row that it has loaded already
    Column("run_id", Name),  # the last repair that took it
    Column("position", BigInteger),  # among that repair's rows
    Column("ended_at", Time),
    Index("corrections_preview", "preview", "id"),
    Index("corrections_record", "record_id", "id"),
    Index("corrections_state", "state", "id"),
    _partial("corrections_waiting", "dataset_id", "id", where="state = 'waiting'"),
    _partial("corrections_run", "job", "run_id", "position", where="run_id IS NOT NULL"),
    sqlite_autoincrement=True,
)

# The runs that have taken corrections, until each of those has had its outcome or gone to another.
repairs = Table(
    "repairs",
    metadata,
    *_key(Name, "job", "run_id"),
    *_required(BigInteger, "dataset_id"),
    *_required(Time, "began_at"),
    *_totals("taken"),
)

# What people have removed or decided.

erasures = Table(
    "erasures",
    metadata,
    *_key(LargeBinary, "id"),  # keys.erasure_id
    *_required(Time, "erased_at"),
    Column("words", JsonText),  # mentions.Words; the first release kept none
    *_totals("pending"),  # how often it has been asked for since the tables were last searched for it
    Index("erasures_time", "erased_at"),
)

# The runs that rejected an erased key, and so may quote it.
erased_runs = Table("erased_runs", metadata, *_key(LargeBinary, "run", "erasure_id"))  # keys.run_digest

purges = Table(
    "purges",
    metadata,
    *_key(Time, "cut_off"),
    Column("pending", Boolean, nullable=False, server_default=false()),  # read from Kafka, and not yet carried out
    Column("with_runs", Boolean, nullable=False, server_default=false()),
)

# The last cut-off of each job that was purged by its name or its owner's.
job_purges = Table(
    "job_purges",
    metadata,
    *_key(Name, "job"),
    *_required(Time, "cut_off"),
    Column("pending", Boolean, nullable=False, server_default=false()),
)

# The times between which a run's rejects, its statuses or their texts have been purged. See retention/marks.py.
purged_runs = Table("purged_runs", metadata, *_key(LargeBinary, "id"), *_required(Time, "first_at", "last_at"))

# Each message of the decisions topic, and each that is still to be sent there. See outbox.py.
outbox = Table(
    "outbox",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(LargeBinary, "digest", "message"),
    Column("sent", Boolean, nullable=False, server_default=false()),
    Index("outbox_digest", "digest", unique=True),
    Index("outbox_sent", "sent", "id"),
    sqlite_autoincrement=True,
)

# Decisions that were read from Kafka, for a job, run or bad record whose events may still be on their way.
waiting_decisions = Table(
    "waiting_decisions",
    metadata,
    *_key(LargeBinary, "subject"),  # keys.record_id, keys.run_digest or keys.join_id
    *_key(Time, "decided_at"),
    *_required(Name, "kind"),
    *_required(LargeBinary, "message"),
    Index("waiting_decisions_kind", "kind"),
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", Serial, primary_key=True),
    *_required(Time, "at"),
    *_required(Name, "actor", "action"),
    *_optional(Name, "job", "run_id"),
    Column("record_id", LargeBinary),
    Column("note", Text),
    Column("incident_id", BigInteger),
    Column("assignee", Name),
    Index("audit_log_record", "record_id"),
    Index("audit_log_incident", "incident_id"),
    Index("audit_log_run", "job", "run_id"),
    sqlite_autoincrement=True,
)

# The service's own state.

kafka_offsets = Table(
    "kafka_offsets",
    metadata,
    *_key(Name, "topic"),
    *_key(Integer, "kafka_partition"),
    Column("topic_id", Name),
    Column("next_offset", BigInteger),  # everything before it is stored; null until the partition is first read
    Column("read_through", Time),  # everything that Kafka held at this time is stored
    *_totals("expired"),
    Column("expired_at", Time),
)

# How far the decisions topic has been read, and where it began then.
outbox_offsets = Table(
    "outbox_offsets",
    metadata,
    *_key(Name, "topic"),
    Column("topic_id", Name),
    *_required(BigInteger, "first_offset", "next_offset"),
)
