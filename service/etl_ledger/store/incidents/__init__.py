"""Keeping incidents up to date: read what the rules need, and store what they decide. See `review.py`."""
