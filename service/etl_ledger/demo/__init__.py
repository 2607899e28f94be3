"""The demo: little jobs, and a generated history."""
