"""The library's entry point."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from datetime import timedelta
from functools import partial
from typing import Any, cast

from etl_ledger.errors import LedgerError
from etl_ledger.events import choices, rows
from etl_ledger.producer import arguments
from etl_ledger.producer.declarations import Declarations, PartAndKind, warn_of_bad_schedule
from etl_ledger.producer.enclosing import PARENT_VARIABLE, enclosing_run, lineage_run
from etl_ledger.producer.redaction import stderr_notice
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.repair.client import Client
from etl_ledger.producer.repair.run import Repair
from etl_ledger.producer.repair.taken import TakenRows
from etl_ledger.producer.reporter import Reporter
from etl_ledger.producer.run import Run, new_run_id
from etl_ledger.rules.nesting import nest
from etl_ledger.settings import ProducerSettings

HEARTBEAT_SECONDS = 60.0
SILENCE_LIMIT_SECONDS = 600
REPAIR_SILENCE_LIMIT_SECONDS = 120  # a killed repair keeps its rows from the next for this long


def redactor_for(settings: ProducerSettings, columns: str | Iterable[str]) -> Redactor | None:
    """For a command. Under `etl-ledger repair` it also redacts what the job does."""
    taken = TakenRows.enclosing()
    names = [*_columns_to_redact(columns), *_columns_to_redact(sorted(taken.hidden) if taken else ())]
    return _redactor(settings, names) if names else None


def _redactor(settings: ProducerSettings, names: Iterable[str]) -> Redactor:
    secret = settings.redact_secret
    return Redactor(names, secret.get_secret_value() if secret else None)


def _columns_to_redact(columns: Any) -> list[str]:
    given = columns if isinstance(columns, Mapping) else arguments.listed(columns)
    names = [name for name in map(rows.as_text, given) if name]
    if names:
        stderr_notice.give()
    return names


class Ledger:
    """Reports runs to Kafka. Settings come from ETL_LEDGER_* variables, and keywords override them."""

    def __init__(
        self, settings: ProducerSettings | None = None, *, redact: str | Iterable[str] = (), **overrides: Any
    ) -> None:
        self._redact = _columns_to_redact(redact)
        if settings is None:
            settings = ProducerSettings.load(**overrides)
        elif overrides:
            settings = type(settings).load(**(dict(settings) | overrides))
        self.settings = settings
        self._taken = TakenRows.enclosing()
        self._make_run: Callable[..., Run] = Run

    def _for_repair(self, taken: TakenRows | None, make_run: Callable[..., Run] = Run) -> "Ledger":
        """A copy whose runs are that repair, or are a part of it."""
        ledger = copy(self)
        ledger._taken, ledger._make_run = taken, make_run
        return ledger

    def run(
        self,
        job: str | None = None,
        *,
        run_id: str | None = None,
        batch_id: Any = None,
        owner: str | None = None,
        schedule: str | None = None,
        max_reject_ratio: float | None = None,
        max_rejects: int | None = None,
        checked_dataset: str | None = None,
        log_url: str | None = None,
        redact: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        parent: tuple[str, str] | None = None,
        silence_limit_seconds: int = SILENCE_LIMIT_SECONDS,
        part: Any = None,
        run_kind: str | None = None,
        cumulative: bool | None = None,
        retry_grace_seconds: int | timedelta | None = None,
        max_duration_seconds: int | timedelta | None = None,
        min_rows: int | None = None,
        severity: str | None = None,
    ) -> Run:
        """A run for a `with` block, which reports its start, heartbeats and end. See docs/library.md."""
        run_id = arguments.name(run_id, "run_id")
        run_id = run_id if run_id and run_id.strip() else None
        enclosing = enclosing_run(self.settings)
        nesting = nest(enclosing, arguments.name(job, "job"), run_id)
        if not nesting.job.strip():
            raise LedgerError("the job's name is empty")
        parent_job, parent_run_id = _parent(parent) or (nesting.parent_job, nesting.parent_run_id)
        joined_run_id = None if parent else nesting.joined_run_id
        ratio = arguments.number(max_reject_ratio, "max_reject_ratio")
        silence = arguments.seconds(silence_limit_seconds, "silence_limit_seconds") or SILENCE_LIMIT_SECONDS
        given = PartAndKind.of(part, run_kind)
        if self._taken:  # a job's usual script may run inside a repair, and must not turn that into a load
            given = PartAndKind(None if joined_run_id else given.part, "REPAIR")
        work = given.within(PartAndKind.enclosing())
        sent = given if joined_run_id else work  # the run that it joins may not be the enclosing one
        declared = Declarations(
            parent_job=parent_job,
            parent_run_id=parent_run_id,
            owner=arguments.name(owner, "owner"),
            schedule=rows.as_text(schedule),
            max_reject_ratio=None if ratio is None else float(ratio),
            max_rejects=arguments.whole(max_rejects, "max_rejects"),
            checked_dataset=arguments.name(checked_dataset, "dataset"),
            log_url=rows.as_text(log_url),
            attributes=arguments.attributes(attributes),
            silence_limit_seconds=None if joined_run_id else silence,
            part=sent.part or None,
            run_kind=sent.run_kind,
            cumulative=arguments.choice(choices.flag, cumulative, "cumulative"),
            retry_grace_seconds=arguments.seconds(retry_grace_seconds, "retry_grace_seconds"),
            max_duration_seconds=arguments.seconds(max_duration_seconds, "max_duration_seconds"),
            min_rows=arguments.whole(min_rows, "min_rows"),
            severity=arguments.choice(choices.severity, severity, "severity"),
        )
        warn_of_bad_schedule(nesting.job, declared.schedule)
        redactor = _redactor(self.settings, [*self._redact, *_columns_to_redact(redact)])
        batch = arguments.name(batch_id, "batch_id") or arguments.name(enclosing.batch_id, "batch_id")
        run_id = joined_run_id or run_id or new_run_id()
        reporter = Reporter(self.settings, nesting.job, run_id, batch, redactor, self._taken)
        if reporter.redactor:
            redactor.remember(attributes, declared.attributes)

        def new_child(job: str, /, **options: Any) -> Run:
            ledger = Ledger(reporter.settings, redact=redactor.columns)
            return ledger._for_repair(self._taken).run(job, **options)

        return self._make_run(
            reporter,
            declared,
            work,
            joined=bool(joined_run_id),
            heartbeat_seconds=max(0.1, min(HEARTBEAT_SECONDS, silence / 10)),
            new_run=new_child,
            taken=self._taken,
        )

    def repair(
        self,
        job: str | None = None,
        *,
        dataset: str | None = None,
        batch_id: Any = None,
        owner: str | None = None,
        log_url: str | None = None,
        redact: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        parent: tuple[str, str] | None = None,
        silence_limit_seconds: int | timedelta = REPAIR_SILENCE_LIMIT_SECONDS,
        max_duration_seconds: int | timedelta | None = None,
    ) -> Repair:
        """A run for a `with` block, whose `rows()` are those that were sent back. See docs/repair-jobs.md."""
        taken = TakenRows(arguments.name(dataset, "dataset") or None)
        silence = arguments.seconds(silence_limit_seconds, "silence_limit_seconds") or 0
        run = self._for_repair(taken, partial(Repair, client=Client(self.settings))).run(
            job,
            run_id=new_run_id(),  # it holds its rows under this id, so it never joins an enclosing run
            part=taken.dataset or "",  # or a repair of one dataset would mend the failure of another's
            batch_id=batch_id,
            owner=owner,
            log_url=log_url,
            redact=redact,
            attributes=attributes,
            parent=parent,
            silence_limit_seconds=silence if silence > 0 else REPAIR_SILENCE_LIMIT_SECONDS,
            max_duration_seconds=max_duration_seconds,
        )
        return cast(Repair, run)

    def join(self, job: str | None = None, run_id: str | None = None, **options: Any) -> Run:
        """Report into a run that another process has started and will end.

        With no arguments it is the run of the Airflow task, or of `etl-ledger run`, that this process is in.
        """
        identity = {"job": arguments.name(job, "job"), "run_id": arguments.name(run_id, "run_id")}
        if (task := lineage_run()) and identity["run_id"] == task.run_id:
            identity = task._asdict()  # the id is that task's alone, however its job was spelled
        elif job is None and run_id is None:
            if not (enclosing := enclosing_run(self.settings)).is_run:
                raise LedgerError(
                    "there is no run to join: name the job and run, or call this inside `etl-ledger run`, "
                    f"or in an Airflow task with OpenLineage turned on, or set {PARENT_VARIABLE}"
                )
            identity = enclosing._asdict()
        return Ledger(self.settings.model_copy(update=identity), redact=self._redact).run(**options)


def _parent(parent: Any) -> tuple[str | None, str | None] | None:
    if isinstance(parent, Run):
        return parent.job, parent.run_id
    if not (given := arguments.listed(parent)):
        return None
    job, run_id, *_ = *given, None
    return arguments.name(job, "job"), arguments.name(run_id, "run_id")
