"""Probes, the API and the console."""
