"""Connections, SQL helpers and migrations."""
