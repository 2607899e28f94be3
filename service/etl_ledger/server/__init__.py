"""The service's process: its threads, its log, and the checks of `etl-ledger doctor`."""
