"""All that a load does differently on PostgreSQL and on SQLite."""
