"""What a job imports: runs, steps, the spool and redaction."""
