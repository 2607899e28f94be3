"""The user's database: engines, real transactions on both kinds, and tables by name."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import JSON, URL, Connection, Engine, MetaData, Numeric, Table, create_engine, func, inspect, select
from sqlalchemy.exc import ArgumentError, NoSuchTableError, SAWarning, StatementError
from sqlalchemy.types import NullType

from etl_ledger import database_url
from etl_ledger.errors import LedgerError
from etl_ledger.events.sql_values import without_sql_values
from etl_ledger.load.dialects.locks import lock_for_transaction
from etl_ledger.load.dialects.refusals import error_message, sql_state
from etl_ledger.load.outcomes import LoadFailed

Database = Engine | URL | str
TableName = Table | str

# SQLite has one writer, and the driver's own five seconds are less than another load takes.
_SQLITE_SETTINGS = {"foreign_keys": 1, "busy_timeout": 600_000}
_SQLITE_COMMIT_MILLISECONDS = 30_000  # a commit waits for readers, unless the file is in WAL mode


@contextmanager
def engine_for(database: Database) -> Iterator[Engine]:
    if isinstance(database, Engine):
        _check_kind(database.dialect.name)
        yield database
        return
    if not isinstance(database, URL | str):
        raise LedgerError("give a SQLAlchemy Engine or a URL, not a connection: a load runs its own transactions")
    try:
        url = database_url.parse(database) if isinstance(database, str) else database
    except (ArgumentError, ValueError):
        raise LedgerError("give the database as postgresql://user@host/name or sqlite:///path/to/file.db") from None
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    _check_kind(url.get_backend_name())
    engine = create_engine(url)
    try:
        yield engine
    finally:
        engine.dispose()


def _check_kind(name: str) -> None:
    if name not in ("postgresql", "sqlite"):
        raise LedgerError(f"loads work on PostgreSQL and SQLite, not {name}; report its rows with `run.reject`")


def is_sqlite(conn: Connection) -> bool:
    return conn.dialect.name == "sqlite"


def driver_of(conn: Connection) -> Any:
    return conn.connection.driver_connection


def session_zone(conn: Connection) -> tzinfo | None:
    """None if only the server knows its rules, as for a POSIX zone or the zone of the server's own machine."""
    name = "UTC" if is_sqlite(conn) else conn.exec_driver_sql("SHOW TimeZone").scalar_one()
    try:
        return UTC if name in ("UTC", "Etc/UTC") else None if name == "localtime" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return None


@contextmanager
def connect(engine: Engine) -> Iterator[Connection]:
    """A connection whose errors come out as LoadFailed, since the driver's own repeat the row."""
    try:
        with engine.connect() as conn, _set_up(conn):
            yield conn
    except (StatementError, engine.dialect.loaded_dbapi.Error) as error:
        raise LoadFailed(f"the database failed: {without_sql_values(error_message(error))}", sql_state(error)) from None


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    """Commit or roll back as a whole, however the engine was set up."""
    with connect(engine) as conn:
        try:
            conn.begin()
            if is_sqlite(conn):
                # SQLite's driver begins only before a write, so releasing a first savepoint would commit.
                # An engine that begins for itself may not take the write lock, which keeps two loaders apart.
                if driver_of(conn).in_transaction:
                    execute(conn, "COMMIT")
                execute(conn, "BEGIN IMMEDIATE")
            with _not_waiting_for_readers(conn):
                yield conn
            conn.commit()
        except BaseException:
            try:
                conn.rollback()
                driver_of(conn).rollback()  # SQLite stays in the transaction after a COMMIT that failed
            except Exception:  # the first error is the one that says why
                conn.invalidate()
            raise


@contextmanager
def _set_up(conn: Connection) -> Iterator[None]:
    if not is_sqlite(conn):
        # Not AUTOCOMMIT; and whoever has waited for a lock must see what its holder committed.
        conn.execution_options(isolation_level="READ COMMITTED")
        yield
        return
    driver = driver_of(conn)
    before = {name: driver.execute(f"PRAGMA {name}").fetchone()[0] for name in _SQLITE_SETTINGS}
    for name, least in _SQLITE_SETTINGS.items():
        driver.execute(f"PRAGMA {name} = {max(least, before[name])}")
    try:
        yield
    finally:
        with suppress(conn.dialect.loaded_dbapi.Error):
            for name, value in before.items():
                driver.execute(f"PRAGMA {name} = {value}")


@contextmanager
def _not_waiting_for_readers(conn: Connection) -> Iterator[None]:
    """SQLite would wait for readers each time its cache fills, and one of them may be this load's own source."""
    if not is_sqlite(conn):
        yield
        return
    execute(conn, "PRAGMA busy_timeout = 0")
    yield
    execute(conn, f"PRAGMA busy_timeout = {_SQLITE_COMMIT_MILLISECONDS}")


def execute(conn: Connection, sql: str) -> None:
    """Run a statement as it is written: a colon or percent sign in a quoted name is no placeholder."""
    with closing(driver_of(conn).cursor()) as cursor:
        cursor.execute(sql)


def quoted(*parts: str | None) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def split(name: TableName) -> tuple[str | None, str]:
    """The schema and the name."""
    if isinstance(name, Table):
        return name.schema, name.name
    if not isinstance(name, str):
        raise LedgerError("give a table as 'name', 'schema.name' or a SQLAlchemy Table (a model's is its __table__)")
    schema, dot, rest = name.partition(".")
    return (schema, rest) if dot else (None, name)


def full_name(name: TableName) -> str:
    return ".".join(filter(None, split(name)))


def reflect(conn: Connection, name: TableName) -> Table:
    """The table or view as the database has it."""
    schema, bare = split(name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SAWarning)  # of types and indexes that it does not know
            table = Table(bare, MetaData(), schema=schema, autoload_with=conn, resolve_fks=False)
    except NoSuchTableError:
        where = conn.engine.url.database
        raise LedgerError(
            f"there is no table {full_name(name)!r} in {where}: create it, or mind its letter case"
        ) from None
    for column in table.c:
        if isinstance(column.type, JSON):
            column.type.none_as_null = True
    if is_sqlite(conn):  # SQLAlchemy reads any type name that it does not know, such as UUID, as a number
        declared = conn.exec_driver_sql("SELECT name, type FROM pragma_table_info(?, ?)", (bare, schema))
        for own, kind in declared.all():
            if isinstance(table.c[own].type, Numeric) and kind[:3].upper() not in ("NUM", "DEC", "REA", "FLO", "DOU"):
                table.c[own].type = NullType()
    return table


def exists(conn: Connection, name: TableName) -> bool:
    schema, bare = split(name)
    return inspect(conn).has_table(bare, schema)


def may(conn: Connection, table: Table, *privileges: str) -> bool:
    """Whether the table exists and this role has them all. Another job's role may have made it."""
    if is_sqlite(conn):
        return exists(conn, table)
    found = func.to_regclass(quoted(table.schema, table.name))
    return all(conn.execute(select(*(func.has_table_privilege(found, one) for one in privileges))).one())


def create_if_missing(engine: Engine, table: Table) -> None:
    with connect(engine) as conn:
        if exists(conn, table):
            return
    with transaction(engine) as conn:
        lock_for_transaction(conn, "create", table.name)  # IF NOT EXISTS alone fails when two sessions race
        table.create(conn, checkfirst=True)
