"""The `records` commands: list, export, resolve and ignore bad records."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_ledger.cli.connect import actor, ledger
from etl_ledger.cli.options import (
    Assignee,
    Code,
    Dataset,
    Field,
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
from etl_ledger.reports.parsing import parse_record_id
from etl_ledger.rules.record_state import RecordState

if TYPE_CHECKING:
    from etl_ledger.store.queries.find_records import RecordFilter
    from etl_ledger.store.queries.results import BadRecord

app = typer.Typer()

_NARROWING = ("job", "owner", "dataset", "source", "code", "field", "assignee", "key")


InState = Annotated[RecordState, typer.Option(help="Which records.")]
Ids = Annotated[list[str] | None, typer.Argument(help="Ids, as listed. Or use the options.", show_default=False)]
All = Annotated[bool, typer.Option("--all", help="Needed when the options match more than one record.")]


def _wanted(context: typer.Context, state: RecordState = RecordState.OPEN) -> "RecordFilter":
    from etl_ledger.store.queries.find_records import RecordFilter

    return RecordFilter(**{name: value for name in _NARROWING if (value := context.params[name])}, state=state)


@app.callback(invoke_without_command=True)
def list_records(
    context: typer.Context,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    code: Code = None,
    field: Field = None,
    assignee: Assignee = None,
    key: Key = None,
    state: InState = RecordState.OPEN,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List the keys that are still wrong; or export, resolve or ignore them."""
    if not is_listing(context):
        return
    from etl_ledger.store.queries import find_records

    with ledger() as db, db.read() as conn:
        page = find_records.page(conn, _wanted(context, state), limit=limit, whole=True)
    if json:
        print_json(page.items)
    elif page.items:
        print_table(["job", "dataset", "key", "times", "last seen", "errors", "id"], map(_line, page.items))
    else:
        say(f"No {state.value} bad records found.")
    say_if_more(page.next, limit, "raise --limit, or use `etl-ledger records export`")


app.command("list", help="List bad records, as `etl-ledger records` does.")(list_records)


def _line(row: "BadRecord") -> list[object]:
    key, errors = (
        formatting.brief(formatting.key_text(row.record_key), 80),
        formatting.brief(formatting.errors_text(row.errors), 60),
    )
    return [row.job, row.dataset, key, formatting.number(row.times_seen), row.last_seen_at, errors, row.id]


@app.command()
def export(
    context: typer.Context,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    code: Code = None,
    field: Field = None,
    assignee: Assignee = None,
    key: Key = None,
    state: InState = RecordState.OPEN,
    output: Output = None,
    format: Format = None,
) -> None:
    """Write each matching record's latest row, with its errors, as CSV, xlsx or JSON lines."""
    from etl_ledger.reports.export import of_records

    form = export_format(format, output)
    with ledger() as db:
        write(of_records(db, _wanted(context, state), form), output)


def decide(
    context: typer.Context,
    note: Note,
    ids: Ids = None,
    job: Job = None,
    owner: Owner = None,
    dataset: Dataset = None,
    source: Source = None,
    code: Code = None,
    field: Field = None,
    assignee: Assignee = None,
    key: Key = None,
    every: All = False,
) -> None:
    """The command's own name is the verdict."""
    from etl_ledger.store.admin import decisions

    verdict: Any = context.info_name
    if bool(ids) == bool(every or any(context.params[name] for name in _NARROWING)):
        raise LedgerError("name the records either by their ids, or with options such as --job and --key")
    with ledger() as db:
        if ids:
            count = decisions.decide_records(db, list(map(parse_record_id, ids)), verdict, note, actor())
        else:
            count = decisions.decide_matching(db, _wanted(context), verdict, note, actor(), several=every)
    print(f"{verdict.removesuffix('e').capitalize()}ed {formatting.counted(count, 'record')}.")


app.command("resolve", help="Say that open records are fine now. One reopens if it is rejected again.")(decide)
app.command("ignore", help="Keep records quiet, even if they are rejected again.")(decide)
app.command("unignore", help="Stop ignoring records.")(decide)
