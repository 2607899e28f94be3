"""Removing one key's personal data, and keeping it out afterwards."""
