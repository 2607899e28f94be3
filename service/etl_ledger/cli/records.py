"""records."""

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_ledger.cli.connect import actor, ledger
from etl_ledger.cli.options import (
    Dataset,
    Format,
    Job,
    Json,
    Key,
    Limit,
    Note,
    Output,
    Owner,
    Source,
    export_format,
    is_listing,
)
from etl_ledger.cli.output import print_json, print_table, say, say_if_more, write
from etl_ledger.errors import LedgerError
from etl_ledger.reports import formatting

if TYPE_CHECKING:
    from etl_ledger.store.db.database import Database
    from etl_ledger.store.queries.find_records import RecordFilter

app = typer.Typer()

_NARROWING = ("job", "owner", "dataset", "source", "key")


class State(StrEnum):
    open = "open"
    resolved = "resolved"
    ignored = "ignored"


InState = Annotated[State, typer.Option(help="Which records.")]
Ids = Annotated[list[str] | None, typer.Argument(help="Ids, as listed. Or use the options.", show_default=False)]
All = Annotated[bool, typer.Option("--all", help="Needed when the options match more than one record.")]


def _wanted(context: typer.Context, state: str) -> "RecordFilter":
    from etl_ledger.store.queries.find_records import RecordFilter

    return RecordFilter(**{name: value for name in _NARROWING if (value := context.params[name])}, state=state)


@app.callback(invoke_without_command=True)
def list_records(
    context: typer.Context,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    key: Key = None,
    state: InState = State.open,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List the keys that are still wrong; or export, resolve or ignore them."""
    if not is_listing(context):
        return
    from etl_ledger.reports.row_values import record_json
    from etl_ledger.store.queries import find_records

    with ledger() as db, db.read() as conn:
        page = find_records.page(conn, _wanted(context, state.value), limit=limit, whole=True)
    if json:
        print_json([record_json(row) for row in page.items])
    elif page.items:
        print_table(["job", "dataset", "key", "times", "last seen", "errors", "id"], map(_line, page.items))
    else:
        say(f"No {state.value} bad records found.")
    say_if_more(page.next, limit, "raise --limit, or use `etl-ledger records export`")


app.command("list", help="List bad records, as `etl-ledger records` does.")(list_records)


def _line(row: Any) -> list[Any]:
    key, errors = (
        formatting.brief(formatting.key_text(row.record_key), 80),
        formatting.brief(formatting.errors_text(row.errors), 60),
    )
    return [row.job, row.dataset, key, formatting.number(row.times_seen), row.last_seen_at, errors, row.id.hex()]


@app.command()
def export(
    context: typer.Context,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    key: Key = None,
    state: InState = State.open,
    output: Output = None,
    format: Format = None,
) -> None:
    """Write each matching record's latest row, with its errors, as CSV, xlsx or JSON lines."""
    from etl_ledger.reports.export import of_records

    form = export_format(format, output)
    with ledger() as db:
        write(of_records(db, _wanted(context, state.value), form), output)


def decide(
    context: typer.Context,
    note: Note,
    ids: Ids = None,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    key: Key = None,
    every: All = False,
) -> None:
    """The command's own name is the verdict."""
    from etl_ledger.reports.row_values import record_id
    from etl_ledger.store.admin import decisions

    verdict: Any = context.info_name
    if bool(ids) == bool(every or any(context.params[name] for name in _NARROWING)):
        raise LedgerError("name the records either by their ids, or with options such as --job and --key")
    with ledger() as db:
        wanted = _wanted(context, "ignored" if verdict == "unignore" else "open")
        chosen = [_existing(db, list(map(record_id, ids)))] if ids else _matching(db, wanted, every)
        count = sum(decisions.decide_records(db, part, verdict, note, actor()) for part in chosen)
    print(f"{verdict.removesuffix('e').capitalize()}ed {formatting.counted(count, 'record')}.")


def _existing(db: "Database", ids: list[bytes]) -> list[bytes]:
    from etl_ledger.store.queries import find_records

    with db.read() as conn:
        if unknown := next((id_ for id_ in ids if not find_records.get(conn, id_)), None):
            raise LedgerError(f"there is no bad record {unknown.hex()}; nothing was changed")
    return ids


def _matching(db: "Database", wanted: "RecordFilter", every: bool) -> Iterator[list[bytes]]:
    from etl_ledger.store.queries import find_records

    with db.read() as conn:
        first = find_records.page(conn, wanted, limit=1)
    if not first.items:
        raise LedgerError(f"no {wanted.state} bad record matches; `etl-ledger records` lists them")
    if first.next and not every:
        raise LedgerError("more than one record matches; add --all to change them all, or narrow the options")
    for page in find_records.pages(db, wanted):
        yield [row.id for row in page]


app.command("resolve", help="Say that open records are fine now. One reopens if it is rejected again.")(decide)
app.command("ignore", help="Keep records quiet, even if they are rejected again.")(decide)
app.command("unignore", help="Stop ignoring records.")(decide)
