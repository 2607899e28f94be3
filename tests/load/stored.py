"""Load values into columns of given types, and read back what each became without the library's help."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

_FROM_TEXT = {
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
    "time": time.fromisoformat,
    "smallint": int,
    "integer": int,
    "bigint": int,
    "numeric": Decimal,
    "money": Decimal,
    "double precision": float,
    "boolean": lambda text: {"true": True, "1": True, "false": False, "0": False}[text],
    "uuid": UUID,
}
_tables = itertools.count()


@dataclass
class Rejected:
    """Equal to a reject whose message has these words."""

    words: str

    def __eq__(self, other):
        return isinstance(other, Rejected) and self.words in other.words


@contextmanager
def usual_connection(job):
    with job.engine.connect() as conn:
        if job.postgres:
            settings = ("DateStyle = ISO", "IntervalStyle = postgres", "TimeZone = UTC", "extra_float_digits = 1")
            conn.exec_driver_sql(";".join(f"SET LOCAL {setting}" for setting in settings))
        yield conn


def make_table(job, kinds, way="table"):
    """With an id, and a column c0, c1… of each kind. `way` is table, view or domains."""
    name = f"t{next(_tables)}"
    if way == "domains":
        for number, kind in enumerate(kinds):
            inner = f"{name}_inner{number}"
            job.sql(f"CREATE DOMAIN {inner} AS {kind}; CREATE DOMAIN {name}_{number} AS {inner}")
        kinds = [f"{name}_{number}" for number in range(len(kinds))]
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(kinds))
    job.sql(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {columns})")
    if way == "view":
        job.sql(f"CREATE VIEW {name}_view AS SELECT * FROM {name}")
    return f"{name}_view" if way == "view" else name


def stored(job, table, kinds):
    """Each row's values by its id. A kind that Python has no type for comes as text."""

    def as_text(number, kind):
        column = f"CAST(c{number} AS numeric)" if kind == "money" else f"c{number}"
        return f"CAST({column} AS text)" if job.postgres else f"c{number}"

    def value(kind, found):
        read = str if kind.endswith("]") else _FROM_TEXT.get(kind.partition("(")[0], str)
        return None if found is None else read(rf"\x{found.hex()}" if isinstance(found, bytes) else str(found))

    with usual_connection(job) as conn:
        rows = conn.exec_driver_sql(
            f"SELECT id, {', '.join(itertools.starmap(as_text, enumerate(kinds)))} FROM {table}"
        )
        return {id_: list(map(value, kinds, values)) for id_, *values in rows}


def assert_stores(job, cases, way="table", **options):
    """`cases` has, for each kind of column, pairs of a value and what it must become."""
    kinds = list(cases)
    table = make_table(job, kinds, way)
    flat = [(number, *pair) for number, kind in enumerate(kinds) for pair in cases[kind]]
    job.load([{"id": id_, f"c{number}": v} for id_, (number, v, _) in enumerate(flat)], table, key="id", **options)
    found = {id_: values[flat[id_][0]] for id_, values in stored(job, table, kinds).items()}
    found |= {int(reject.key["id"]): Rejected(reject.errors[0]["message"]) for reject in job.rejects()}
    wrong = [(kinds[n], value, found[id_]) for id_, (n, value, meant) in enumerate(flat) if meant != found[id_]]
    assert not wrong, "\n".join(map(repr, wrong))
