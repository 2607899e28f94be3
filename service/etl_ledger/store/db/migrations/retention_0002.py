"""What a purge of some jobs, or of the runs too, records."""

import sqlalchemy as sa
from alembic import op

from etl_ledger.store.db.column_types import Name, Time


def add(schema: str | None) -> None:
    op.add_column(
        "purges", sa.Column("with_runs", sa.Boolean, nullable=False, server_default=sa.false()), schema=schema
    )
    op.create_table(
        "job_purges",
        sa.Column("job", Name, nullable=False),
        sa.Column("cut_off", Time, nullable=False),
        sa.Column("pending", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.PrimaryKeyConstraint("job", name="job_purges_pkey"),
        schema=schema,
    )
