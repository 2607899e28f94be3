"""Decisions as pure functions, with no database and no clock. Each rule is here once."""
