"""All that has changed in the tables since the first release."""

from hashlib import blake2b

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    schema = op.get_context().version_table_schema
    op.add_column(
        "datasets", sa.Column("check_pending", sa.Boolean, nullable=False, server_default=sa.false()), schema=schema
    )
    _shorten_sources(schema)


def _shorten_sources(schema: str | None) -> None:
    """As keys.short_source does. One source at a time, since each may be a megabyte."""
    conn = op.get_bind()
    causes = sa.Table(
        "reject_causes",
        sa.MetaData(),
        sa.Column("group_id", sa.LargeBinary),
        sa.Column("position", sa.Integer),
        sa.Column("source", sa.Text),
        schema=schema,
    )
    first = causes.c.position == 0
    for group_id in conn.scalars(
        sa.select(causes.c.group_id).where(first, sa.func.length(causes.c.source) > 500)
    ).all():
        own = causes.c.group_id == group_id
        source = conn.execute(sa.select(causes.c.source).where(own, first)).scalar_one()
        short = f"{source[:200]}…{blake2b(source.encode(), digest_size=16).hexdigest()}"
        conn.execute(causes.update().where(own).values(source=short))
