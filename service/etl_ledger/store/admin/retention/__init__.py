"""The steps of a purge. purge.py has their order."""
