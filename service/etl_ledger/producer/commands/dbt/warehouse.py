"""Read from the warehouse through dbt's own connection, so that we need no password and no driver.

A second dbt process compiles a template that runs the queries and prints their rows. That works for any adapter, and
wherever dbt is installed.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from etl_ledger.adapters.dbt import log
from etl_ledger.adapters.dbt.data_tests import Row
from etl_ledger.adapters.dbt.results import Results
from etl_ledger.events.hiding import without_secrets
from etl_ledger.producer.commands.dbt.target import PARSE_CACHE, copy_files
from etl_ledger.producer.commands.supervisor import Supervisor

TIMEOUT_SECONDS = 600.0
_QUERIES_A_PROCESS = 100  # they are all in one argument, whose length the system limits
_MOST_TEMPLATE = 100_000
_MOST_FAILURES = 3  # each costs another start of dbt
_LEAD = "etl-ledger-row "

# dbt's own JSON has floats in place of decimals, so a number is printed as a list that holds its digits.
# On PostgreSQL the server writes each row, since dbt loses the bytes of a bytea and the digits inside a jsonb.
_TEMPLATE = """
{% if execute %}{% for query, limit in QUERIES %}
  {% set sql = get_limit_subquery_sql(query, limit) %}
  {% if target.type == 'postgres' %}
    {% for row in run_query('select row_to_json(r.*)::text from (' ~ sql ~ ') r').rows %}
      {% do print(LEAD ~ tojson(row[0])) %}
    {% endfor %}
  {% else %}
    {% for row in run_query(sql).rows %}
      {% set cells = {} %}
      {% for name, value in row.items() %}
        {% do cells.update({name:
          value if value is none or value is boolean or value is string
          else [value | string] if value is number
          else value.isoformat() if value.isoformat is defined
          else value | string}) %}
      {% endfor %}
      {% do print(LEAD ~ tojson(cells)) %}
    {% endfor %}
  {% endif %}
  {% do print(LEAD ~ 'null') %}
{% endfor %}{% endif %}
"""


class Query(NamedTuple):
    sql: str
    limit: int


class Unread(NamedTuple):
    why: str


@dataclass
class Warehouse:
    """As the invocation that gave these results saw it."""

    supervisor: Supervisor
    dbt: Sequence[str]
    results: Results
    target_folder: Path | None

    def answers(self, queries: Sequence[Query]) -> Iterator[list[Row] | Unread]:
        """One for each query, in order. A query that fails costs only its own answer."""
        done = failures = 0
        why = ""
        while done < len(queries) and failures < _MOST_FAILURES and not self.supervisor.told_to_stop:
            some = queries[done : done + _QUERIES_A_PROCESS]
            while len(some) > 1 and len(template(some)) > _MOST_TEMPLATE:
                some = some[: len(some) // 2]
            for answer in self._ask(some):
                done += 1
                if isinstance(answer, Unread):
                    failures, why = failures + 1, answer.why
                yield answer
        yield from [Unread(why or "the job was told to stop")] * (len(queries) - done)

    def _ask(self, queries: Sequence[Query]) -> Iterator[list[Row] | Unread]:
        """Up to the first that fails."""
        other_output: deque[str] = deque(maxlen=200)
        try:
            with tempfile.TemporaryDirectory(prefix="etl-ledger-dbt-") as folder:
                if self.target_folder:
                    copy_files(self.target_folder, Path(folder), [PARSE_CACHE])
                command = [*self.dbt, "compile", "--inline", template(queries), *self._options(folder)]
                answered = yield from self._run(command, other_output)
        except OSError as error:
            yield Unread(str(error))
            return
        if answered < len(queries):
            said = log.error_in(log.messages(other_output))
            yield Unread(without_secrets(said) if said else "dbt was stopped, or gave no answer")

    def _run(self, command: Sequence[str], other_output: deque[str]) -> Generator[list[Row], None, int]:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        group = self.supervisor.start(command, os.environ, **streams)
        assert group.leader.stdout
        timer = threading.Timer(TIMEOUT_SECONDS, group.signal_all, [signal.SIGKILL])
        timer.start()
        answered = 0
        try:
            with group.leader.stdout as printed:
                for rows in tables((line.decode(errors="replace") for line in printed), other_output):
                    answered += 1
                    yield rows
        finally:
            self.supervisor.wait(group)
            timer.cancel()
        return answered

    def _options(self, folder: str) -> list[str]:
        """Those of the invocation that choose the connection. The rest keep the rows out of dbt's log and folder."""
        given = self.results.arguments  # after `dbt retry` these are not the ones that were typed
        names = [name for name in ("project_dir", "profiles_dir", "profile", "target") if given.get(name)]
        return [
            *(f"--{name.replace('_', '-')}={given[name]}" for name in names),
            *([f"--vars={json.dumps(given['vars'], ensure_ascii=False)}"] if given.get("vars") else []),
            *(["--no-version-check"] if given.get("version_check") is False else []),
            *("--target-path", folder, "--log-path", folder, "--log-level-file", "none", "--no-write-json"),
            *("--log-format", "text", "--log-level", "error", "--quiet", "--print"),
            *("--introspect", "--no-populate-cache", "--no-defer"),
        ]


def template(queries: Sequence[Query]) -> str:
    listed = ", ".join(f"({_literal(query.sql)}, {query.limit:d})" for query in queries)
    return _TEMPLATE.replace("LEAD", _literal(_LEAD)).replace("QUERIES", f"[{listed}]")


def _literal(text: str) -> str:
    """A Jinja string in which no character of a table's name can be taken for the template's own."""
    return "'" + re.sub(r'[^A-Za-z0-9_ ."*()-]', lambda found: f"\\U{ord(found[0]):08x}", text) + "'"


def tables(lines: Iterable[str], other_output: deque[str]) -> Iterator[list[Row]]:
    """The rows of each query that the template printed to its end."""
    rows: list[Row] = []
    for line in lines:
        if not line.startswith(_LEAD):
            other_output.append(line)
            continue
        try:
            printed = json.loads(line.removeprefix(_LEAD))
            if printed is not None:
                rows.append(_row(printed))
                continue
        except (ValueError, ArithmeticError, RecursionError):  # dbt was stopped in the middle of the line
            return
        yield rows
        rows = []


def _row(printed: Any) -> Row:
    if isinstance(printed, str):
        return dict(json.loads(printed, parse_float=Decimal, parse_int=Decimal))
    return {name: Decimal(value[0]) if isinstance(value, list) else value for name, value in printed.items()}
