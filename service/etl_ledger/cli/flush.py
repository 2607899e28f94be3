"""flush."""

import sys

import typer

app = typer.Typer()


@app.command(rich_help_panel="Report from a job")
def flush() -> None:
    """Send the events that jobs on this host have spooled for these topics, whichever brokers they were for."""
    from etl_ledger.errors import LedgerError, Unavailable
    from etl_ledger.producer.delivery.publisher import publisher_for
    from etl_ledger.settings import ProducerSettings

    publisher = publisher_for(ProducerSettings.load())
    spool, total = publisher.spool, 0
    for folder, brokers in {**spool.others(), spool.folder: ""}.items():
        try:
            sent = publisher.send_spool(folder)
        except (Unavailable, OSError) as error:
            raise LedgerError(f"{error}; the events stay in {folder}") from None
        if sent:
            print(f"Sent {sent:,} events to {spool.brokers}." + (brokers and f" They were spooled for {brokers}."))
        total += sent
    if not total:
        print(f"Nothing waits in {spool.topics_folder}.")
    if others := spool.files_for_other_topics():
        print(f"{others} files are for other topics; run this again with their jobs' settings.", file=sys.stderr)
    if damaged := len(list(spool.topics_folder.rglob("*.unreadable"))):
        raise LedgerError(f"{damaged} files in {spool.topics_folder} cannot be read; look at them, then delete them")
