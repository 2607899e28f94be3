"""What `etl-ledger run`, `emit` and `import` do."""
