"""The files that `etl-ledger import` reads: opening them, and remembering how much of each it has sent."""
