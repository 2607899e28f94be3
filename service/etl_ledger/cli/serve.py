"""serve and doctor."""

import typer

app = typer.Typer()
_PANEL = "Run the service"


@app.command(rich_help_panel=_PANEL)
def serve() -> None:
    """Store events from Kafka, and serve /metrics, the probes, the API and the console."""
    from etl_ledger.server import logs
    from etl_ledger.server.service import Service
    from etl_ledger.settings import Settings

    settings = Settings.load()
    logs.set_up(settings.log_level)
    service = Service(settings)
    service.start()
    service.wait()


@app.command(rich_help_panel=_PANEL)
def doctor() -> None:
    """Check the settings, Kafka, the schema registry, the database and the spool. It changes nothing."""
    from etl_ledger.server.doctor import findings

    failed = False
    for verdict, subject, detail in findings():
        print(f"{verdict:<5} {subject:<9} {detail}", flush=True)
        failed |= verdict == "FAIL"
    raise typer.Exit(int(failed))
