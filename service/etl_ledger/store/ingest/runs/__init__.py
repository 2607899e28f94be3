"""Runs and their steps, derived from status events."""
