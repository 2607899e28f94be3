"""A run that takes the rows which people have sent back. docs/repair-jobs.md has the rules."""
