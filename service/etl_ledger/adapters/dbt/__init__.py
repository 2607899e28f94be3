"""What dbt writes: its result files, its manifest, its output and its log."""
