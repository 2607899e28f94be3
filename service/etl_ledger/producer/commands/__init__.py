"""What `etl-ledger run`, `emit`, `import` and `flush` do."""
