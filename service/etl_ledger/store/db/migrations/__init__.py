"""Alembic's revisions, and the code that only they use."""
