"""The revisions that a database may be at. Every transaction looks, so they are listed here and not read by Alembic."""

# Not Alembic's own name: the user's application may keep its versions in the same schema.
VERSION_TABLE = "etl_ledger_version"

CURRENT = "0002"
OLDER = (None, "0001")
MOVING = "0002-moving"  # the new tables are there, and do not yet hold every row. See migrations/move/.

# By these, the triggers of migrations/move/fence.py know a connection of this release from one of the first.
POSTGRES_SETTING = "etl_ledger.revision"
SQLITE_FUNCTION = "written_by_a_newer_etl_ledger"


def is_newer(revision: str | None) -> bool:
    return revision not in (*OLDER, MOVING, CURRENT)


def newer_message(revision: str | None) -> str:
    return f"a newer etl-ledger has migrated the database (to {revision}); upgrade this one"
