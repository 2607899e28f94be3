"""The `flush` command."""

import sys

import typer

from etl_ledger.errors import LedgerError
from etl_ledger.producer.commands import flush_command
from etl_ledger.settings import ProducerSettings

app = typer.Typer()


@app.command(rich_help_panel="Report from a job")
def flush() -> None:
    """Send the events that jobs on this host have spooled for these topics, whichever brokers they were for."""
    done = flush_command.flush(ProducerSettings.load(), _print_sent)
    if not done.events:
        print(f"Nothing waits in {done.folder}.")
    if others := done.files_for_other_topics:
        print(f"{others} files are for other topics; run this again with their jobs' settings.", file=sys.stderr)
    if damaged := done.unreadable_files:
        raise LedgerError(f"{damaged} files in {done.folder} cannot be read; look at them, then delete them")


def _print_sent(sent: flush_command.Sent) -> None:
    origin = f" They were spooled for {sent.spooled_for}." if sent.spooled_for else ""
    print(f"Sent {sent.events:,} events to {sent.brokers}.{origin}")
