"""dead-letters."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from etl_ledger.cli import common
from etl_ledger.cli.options import Json, ledger
from etl_ledger.errors import LedgerError

if TYPE_CHECKING:
    from etl_ledger.store.db.database import Database

app = typer.Typer(help="List, show, retry and discard the messages that could not be read.")

Ids = Annotated[list[int] | None, Argument(help="Their ids, as listed.", min=0, max=2**63 - 1)]
All = Annotated[bool, Option("--all", help="All of them, or all with --reason.")]
Reason = Annotated[str | None, Option(help="Only those with this reason.")]


@app.callback(invoke_without_command=True)
def _by_default(context: typer.Context, reason: Reason = None, limit: int = 50, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_(reason, limit, as_json)


@app.command("list")
def list_(reason: Reason = None, limit: int = 50, as_json: Json = False) -> None:
    """List them, newest first. This is what plain `dead-letters` does."""
    from etl_ledger.store.ingest import dead_letters

    with ledger() as db, db.read() as conn:
        letters = dead_letters.listing(conn, reason=reason, limit=max(limit, 1))
    if as_json:
        common.print_json([letter._asdict() for letter in letters])
    elif letters:
        places = (f"{m.topic} [{m.kafka_partition}] {m.kafka_offset}" for m in letters)
        cells = ((m.id, m.received_at, at, m.reason, m.detail) for m, at in zip(letters, places, strict=True))
        common.print_table(["id", "received", "message", "reason", "detail"], cells)
    else:
        print("No dead letters. A message that cannot be read would be listed here.")


@app.command()
def show(
    letter_id: Annotated[int, Argument(metavar="ID", min=0, max=2**63 - 1)],
    raw: Annotated[bool, Option("--raw", help="Write only the value's bytes, for a file or a pipe.")] = False,
    as_json: Json = False,
) -> None:
    """Show one, bytes and all."""
    from etl_ledger.store.ingest import dead_letters

    with ledger() as db, db.read() as conn:
        letter = dead_letters.require(conn, letter_id)
    if raw:
        sys.stdout.buffer.write(letter.value or b"")
    elif as_json:
        common.print_json(letter._asdict())
    else:
        for name, value in letter._asdict().items():
            print(f"{name:<16} {common.plain(repr(value) if isinstance(value, bytes) else str(value))}")


def _chosen(db: "Database", ids: list[int] | None, everything: bool, reason: str | None) -> Iterator[list[int]]:
    from etl_ledger.store.ingest import dead_letters

    if bool(ids) == everything or (ids and reason):
        raise LedgerError("give the dead letters' ids, or --all with an optional --reason")
    if ids:
        with db.read() as conn:
            known = [dead_letters.require(conn, letter_id).id for letter_id in dict.fromkeys(ids)]
        yield known
    before = None
    while everything:
        with db.read() as conn:
            page = [letter.id for letter in dead_letters.listing(conn, reason=reason, before=before, limit=1000)]
        if not page:
            return
        yield page
        before = page[-1]


@app.command()
def retry(ids: Ids = None, everything: All = False, reason: Reason = None) -> None:
    """Read them again, once the cause is mended. Those that are stored now leave the list."""
    from etl_ledger.consumer.dead_letters import retry_each

    stored = failed = 0
    with ledger() as db:
        chosen = (letter_id for page in _chosen(db, ids, everything, reason) for letter_id in page)
        for letter_id, fault in retry_each(db, chosen, common.actor()):
            stored += fault is None
            failed += fault is not None
            if fault:
                print(f"{letter_id}: {fault.reason}: {common.plain(str(fault))}")
    print(f"{stored:,} stored; {failed:,} still cannot be read.")
    raise typer.Exit(int(failed > 0))


@app.command()
def discard(ids: Ids = None, everything: All = False, reason: Reason = None) -> None:
    """Delete them for good. A replay does not bring them back."""
    from etl_ledger.store.ingest import dead_letters

    with ledger() as db:
        gone = sum(dead_letters.discard(db, page, common.actor()) for page in _chosen(db, ids, everything, reason))
    print(f"Discarded {gone:,}.")
