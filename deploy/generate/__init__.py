"""The alert rules and dashboards, written once. `python -m deploy.generate` writes the files that are shipped."""
