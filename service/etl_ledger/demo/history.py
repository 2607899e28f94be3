"""A fortnight of made-up nights, so that the console has trends to show. Every run's id says that it is generated."""

import itertools
import json
import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from etl_ledger.demo import jobs
from etl_ledger.events.model import Event, JobStatus, Reject, Status

NIGHTS = 14
LABEL = "generated"

_ATTEMPTS = 3  # then the nightly run gives up on a job, and someone runs it again in the morning
_STEPS = {"extract": 0.3, "validate": 0.2, "load": 0.5}  # each one's share of the time


class Fault(NamedTuple):
    step: str
    code: str
    field: str
    message: str
    value: Any
    rows: Callable[[int], int]  # how many have it, so many nights ago


class Failure(NamedTuple):
    sql_state: str
    message: str
    attempts: int  # how many fail in a row


@dataclass(frozen=True)
class Job:
    name: str
    owner: str
    source: str
    rows: int
    minutes: float
    row: Callable[[int], dict[str, Any]]  # the first column is the key
    faults: tuple[Fault, ...] = ()
    failures: dict[int, Failure] = field(default_factory=dict)  # by nights ago
    silent_tonight: bool = False
    absent_tonight: bool = False


def _order(n: int) -> dict[str, Any]:
    return {
        "order_id": 70_000 + n,
        "sku": f"SKU-{n % 40:03}",
        "amount": f"{9 + n % 190}.50",
        "ordered_on": "2025-03-14",
    }


def _customer(n: int) -> dict[str, Any]:
    return {"customer_id": f"C{n:06}", "email": f"c{n}@example.com", "country": "DE", "postcode": f"0{1067 + n % 900}"}


def _payment(n: int) -> dict[str, Any]:
    amounts = {"amount": f"{20 + n % 400}.00", "currency": "EUR"}
    return {"payment_id": f"P-{n:07}", "invoice_no": f"INV-{n * 3:07}", **amounts, "method": "card"}


def _stock(n: int) -> dict[str, Any]:
    return {"bin": f"W{n % 4 + 1}-{n:05}", "sku": f"SKU-{n % 40:03}", "on_hand": n % 120}


_JOBS = (
    Job("load_products", "sales", "catalogue", 40, 0.2, _stock),
    Job(
        "load_orders",
        "sales",
        "orders.csv",
        220,
        0.5,
        _order,
        (
            Fault("validate", "NOT_POSITIVE", "amount", "must be above zero", "-18.00", lambda ago: 2 + ago // 3),
            Fault("validate", "UNKNOWN_PRODUCT", "sku", "no product has this SKU", "SKU-999", lambda ago: 1 + ago % 3),
        ),
    ),
    Job("load_shipments", "logistics", "carrier feed", 60, 0.3, _order),
    Job(
        "sync_customers",
        "crm",
        "crm export",
        18_400,
        7,
        _customer,
        (
            Fault("validate", "BAD_EMAIL", "email", "is not an address", "n/a", lambda ago: 6 + 4 * ago),
            Fault("validate", "UNKNOWN_COUNTRY", "country", "is not an ISO 3166 code", "UK", lambda ago: 5 + ago),
            Fault("load", "TOO_LONG", "postcode", "takes at most 10 characters", "see delivery note", lambda ago: 3),
        ),
        {9: Failure("08006", "could not connect to the CRM's database: connection timed out", 1)},
    ),
    Job(
        "load_payments",
        "finance",
        "bank statement",
        2_600,
        11,
        _payment,
        (
            Fault(
                "load", "NO_INVOICE", "invoice_no", "no invoice has this number", "INV-0", lambda ago: 9 + ago * 5 % 8
            ),
            Fault(
                "validate",
                "UNKNOWN_CURRENCY",
                "currency",
                "is not an ISO 4217 code",
                "€",
                lambda ago: 0 if ago else 212,
            ),
        ),
        {5: Failure("40P01", "deadlock detected", _ATTEMPTS), 12: Failure("40P01", "deadlock detected", 2)},
    ),
    Job(
        "load_stock_levels",
        "logistics",
        "warehouse scanners",
        52_000,
        16,
        _stock,
        (Fault("validate", "NEGATIVE_STOCK", "on_hand", "cannot be below zero", -3, lambda ago: 14 + ago * 7 % 19),),
        silent_tonight=True,
    ),
    Job("load_exchange_rates", "finance", "rates feed", 170, 0.4, _payment, absent_tonight=True),
)


def events(now: datetime) -> Iterator[Event]:
    """The latest night began three hours before `now`. The live jobs have their own run for that one."""
    chance = random.Random(7)
    latest = now.astimezone(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=3)
    for ago in range(NIGHTS, -1, -1):
        start = latest - timedelta(days=ago)
        batch_id = f"{(now - timedelta(days=ago)).astimezone():%Y-%m-%d}"
        schedule = f"CRON_TZ=UTC 0 {latest.hour} * * *"
        due = [job for job in _JOBS if ago or not (job.absent_tonight or job.name in jobs.NAMES)]
        parent = _Run("nightly", f"{LABEL}-{batch_id}", batch_id, start, owner="platform")
        if failed := (yield from _nightly(parent, due, schedule, ago, chance)):
            rerun = _Run("nightly", f"{parent.run_id}-rerun", batch_id, start + timedelta(hours=2), owner="platform")
            yield from _nightly(rerun, [replace(job, failures={}) for job in failed], schedule, ago, chance)


def _nightly(
    parent: "_Run", due: list[Job], schedule: str, ago: int, chance: random.Random
) -> Generator[Event, None, list[Job]]:
    """Returns the jobs whose every attempt has failed."""
    yield parent.status("STARTED")
    failed = []
    for job in due:
        declared = {"parent_job": parent.job, "parent_run_id": parent.run_id, "checked_dataset": _dataset(job)}
        declared["schedule"] = "" if job.name in jobs.NAMES else schedule  # a live job runs when the demo starts
        run = _Run(job.name, parent.run_id, parent.batch_id, parent.clock, owner=job.owner, **declared)
        failure = job.failures.get(ago)
        for _ in range(failure.attempts if failure else 0):
            yield from _attempt(job, run, ago, chance, failure)
            run.clock += timedelta(seconds=30)
        if failure and failure.attempts == _ATTEMPTS:
            failed.append(job)
        else:
            yield from _attempt(job, run, ago, chance, None)
        parent.clock = run.clock + timedelta(seconds=5)
    names = ", ".join(job.name for job in failed)
    yield parent.status("FAILED", message=f"{names} failed") if failed else parent.status("SUCCEEDED")
    return failed


def _dataset(job: Job) -> str:
    return "ods." + job.name.partition("_")[2]


class _Run:
    def __init__(self, job: str, run_id: str, batch_id: str, clock: datetime, **declared: Any) -> None:
        self.job, self.run_id, self.clock = job, run_id, clock
        self.batch_id, self._declared, self._ids = batch_id, declared, itertools.count()

    def common(self) -> dict[str, Any]:
        self.clock += timedelta(milliseconds=5)
        ids = {"event_id": str(next(self._ids)), "job": self.job, "run_id": self.run_id, "batch_id": self.batch_id}
        return {**ids, "occurred_at": self.clock, "arrived_at": self.clock, "attributes": {"demo": LABEL}}

    def status(self, status: Status, **fields: Any) -> JobStatus:
        return JobStatus(status=status, **self.common(), **self._declared, **fields)


def _attempt(job: Job, run: _Run, ago: int, chance: random.Random, failure: Failure | None) -> Iterator[Event]:
    read = left = round(job.rows * chance.uniform(0.92, 1.08))
    seconds = job.minutes * 60 * chance.uniform(0.8, 1.25)
    yield run.status("STARTED", silence_limit_seconds=600)
    for step, share in _STEPS.items():
        yield run.status("STARTED", step=step)
        rejects = [r for fault in job.faults if fault.step == step for r in _rejects(job, run, fault, ago)]
        yield from rejects
        run.clock += timedelta(seconds=seconds * share)
        if step == "load" and job.silent_tonight and not ago:
            yield run.status("RUNNING", rows_read=read)
            return
        if step == "load" and failure:
            error = {"sql_state": failure.sql_state, "message": failure.message}
            yield run.status("FAILED", step=step, **error)
            yield run.status(
                "FAILED", rows_read=read, rows_written=0, rows_rejected=read - left + len(rejects), **error
            )
            return
        yield run.status(
            "SUCCEEDED", step=step, rows_read=left, rows_written=left - len(rejects), rows_rejected=len(rejects)
        )
        left -= len(rejects)
    yield run.status("SUCCEEDED", rows_read=read, rows_written=left, rows_rejected=read - left, rows_filtered=0)


def _rejects(job: Job, run: _Run, fault: Fault, ago: int) -> Iterator[Reject]:
    """The same rows night after night, as a source that nobody mends would send them."""
    for index in range(fault.rows(ago)):
        number = 11 * index + job.faults.index(fault) + 1
        row = job.row(number) | {fault.field: fault.value}
        key = next(iter(row))
        yield Reject(
            **run.common(),
            step=fault.step,
            dataset=_dataset(job),
            source=job.source,
            source_position=str(number + 1),
            key={key: str(row[key])},
            record=json.dumps(row, ensure_ascii=False),
            errors=[{"code": fault.code, "field": fault.field, "message": fault.message}],
        )
