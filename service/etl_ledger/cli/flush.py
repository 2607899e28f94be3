"""flush."""

import sys

import typer

app = typer.Typer()


@app.command(rich_help_panel="Report from a job")
def flush() -> None:
    """Send the events that jobs on this host have spooled while Kafka was out."""
    from etl_ledger.errors import LedgerError, Unavailable
    from etl_ledger.producer.publisher import publisher_for
    from etl_ledger.settings import ProducerSettings

    publisher = publisher_for(ProducerSettings.load())
    spool = publisher.spool
    try:
        sent = publisher.send_spool()
    except (Unavailable, OSError) as error:
        raise LedgerError(f"{error}; the events stay in {spool.folder}") from None
    print(f"Sent {sent:,} events." if sent else f"Nothing waits in {spool.folder}.")
    if others := spool.files_for_other_topics():
        print(f"{others} files are for other topics; run this again with their jobs' settings.", file=sys.stderr)
    if damaged := len(list(spool.folder.glob("*.unreadable"))):
        raise LedgerError(f"{damaged} files in {spool.folder} cannot be read; look at them, then delete them")
