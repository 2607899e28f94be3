"""Which failures page whom, and when. `decide.py` is the one entry point, and docs/incidents.md gives the rules."""
