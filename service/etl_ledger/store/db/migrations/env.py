"""Alembic runs this inside the transaction that schema.migrate has opened."""

from alembic import context

from etl_ledger.store.db.revisions import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    version_table_schema=context.config.attributes["schema"],
)
context.run_migrations()
