"""One invocation's results as the steps and flagged rows of a run."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256

from etl_ledger.adapters.dbt import data_tests
from etl_ledger.adapters.dbt.data_tests import Flagged, Row
from etl_ledger.adapters.dbt.manifest import DataTest, Manifest
from etl_ledger.adapters.dbt.results import Node, Results
from etl_ledger.adapters.dbt.selected import selected_in
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import Event, Reject
from etl_ledger.events.step_checks import FAILED_CHECK
from etl_ledger.events.truncate import middle_cut
from etl_ledger.producer import rejects
from etl_ledger.producer.commands.dbt.warehouse import Query, Unread
from etl_ledger.producer.ledger import redactor_for
from etl_ledger.producer.redaction.redactor import Redactor
from etl_ledger.producer.reporter import MAX_MESSAGE
from etl_ledger.settings import ProducerSettings

DEFAULT_MAX_FAILING_ROWS = 1000

Answers = Callable[[Sequence[Query]], Iterable[list[Row] | Unread]]


@dataclasses.dataclass
class Report:
    settings: ProducerSettings
    job: str
    run_id: str
    batch_id: str | None
    results: Results
    manifest: Manifest | None
    redact: Sequence[str] = ()
    max_failing_rows: int = DEFAULT_MAX_FAILING_ROWS

    def __post_init__(self) -> None:
        self._redactor = redactor_for(self.settings, self.redact)
        self._tests = self.manifest.tests if self.manifest else {}
        self._flagged: dict[str, Flagged] = {}
        self._sizes: dict[str, int] = {}
        self._notes: dict[str, str] = {}  # by node, for its step's message
        self.unread: dict[str, str] = {}  # why, by the test's name

    def events(self, answers: Answers) -> Iterator[Event]:
        """The rows first: a step's end says how many were sent, and redaction learns their values."""
        if self.max_failing_rows:
            yield from self._rows(answers)
        self.results = dataclasses.replace(self.results, nodes=list(map(self._with_note, self.results.nodes)))
        checks = data_tests.checks(self.results, self.manifest, self._flagged, self._sizes)
        for step in self.results.steps(self.job, self.run_id, checks):
            step.batch_id = self.batch_id
            own, step.attributes = step.attributes, {}  # they hold no row's values, and the service must read them
            hide_secrets(step)
            if self._redactor:
                self._redactor.redact_status(step)
            step.message, step.attributes = step.message and middle_cut(step.message, MAX_MESSAGE), own
            yield step

    def _with_note(self, node: Node) -> Node:
        note = self._notes.get(node.id)
        return dataclasses.replace(node, message="; ".join(filter(None, [node.message, note]))) if note else node

    def _rows(self, answers: Answers) -> Iterator[Reject]:
        judged = [(self._tests[n.id], n) for n in self.results.nodes if n.failures is not None and n.id in self._tests]
        unclean = [(test, node) for test, node in judged if not data_tests.is_clean(test, node)]
        stored = [(test, node) for test, node in unclean if data_tests.stores_failures(test, node, self.results)]
        # Only a success is held to the limits, so only then is it worth counting.
        counts = {} if self.results.failure else self._counts([(test, node) for test, node in unclean if node.failures])
        queries = [Query(f"select * from {node.relation}", self.max_failing_rows + 1) for _, node in stored]
        queries += [Query(sql, 1) for sql in counts.values()]
        counted = iter(counts)
        for number, answer in enumerate(answers(queries)):
            if number < len(stored):
                yield from self._of_test(*stored[number], answer)
            else:
                id_ = next(counted)
                if not isinstance(answer, Unread) and answer:
                    (self._sizes[id_],) = (int(value or 0) for value in answer[0].values())

    def _counts(self, failing: Sequence[tuple[DataTest, Node]]) -> dict[str, str]:
        """By node, a query for each number of rows that neither dbt nor the flagged rows will give."""
        built = data_tests.built_sizes(self.results, self.manifest)
        tested = (test.tested for test, _ in failing if test.tested and test.tested.id not in built)
        counts = {one.id: f"select count(*) as n from {one.relation}" for one in tested if one and one.relation}
        for test, node in failing:
            stored = data_tests.stores_failures(test, node, self.results)
            if data_tests.counts_groups(test, node) and not (stored and (node.failures or 0) <= self.max_failing_rows):
                counts[node.id] = data_tests.rows_in_groups_sql(test, node, self.results)
        return counts

    def _of_test(self, test: DataTest, node: Node, answer: list[Row] | Unread) -> Iterator[Reject]:
        if isinstance(answer, Unread):
            self._notes[node.id] = f"its rows could not be read: {answer.why}"
            self.unread[test.name] = answer.why
            return
        rows = [data_tests.with_column_name(test, row) for row in answer[: self.max_failing_rows]]
        if data_tests.counts_groups(test, node):
            self._sizes[node.id] = data_tests.rows_in_groups(answer)
        if cut := len(answer) > len(rows):
            self._notes[node.id] = f"only {len(rows):,} of its rows are flagged"
        redactor = self._redactor_of(test, rows[0]) if rows else None
        whole = not cut and data_tests.has_all_rows(test, node, len(rows))
        for number, row in enumerate(rows):
            event = self._flag(test, node, number, row, redactor)
            whole &= bool(event.key)
            yield event
        self._flagged[node.id] = Flagged(len(rows), whole)

    def _redactor_of(self, test: DataTest, row: Row) -> Redactor | None:
        """A test of a redacted column may give its values under any name, and then all of the row is redacted."""
        if not (usual := self._redactor):
            return None

        def among(names: Iterable[str]) -> frozenset[str]:
            return frozenset(usual.columns).difference(usual.absent_from(names))

        selected = selected_in("" if test.kind in data_tests.DBTS_OWN else test.sql)
        mentioned = among([*re.findall(r"\w+", test.arguments), test.column or "", *selected.plain])
        if mentioned <= among(row) and not among(selected.derived):
            return usual
        wider = redactor_for(self.settings, [*self.redact, *row])
        assert wider
        wider.inherit(usual)
        return wider

    def _flag(self, test: DataTest, node: Node, number: int, row: Row, redactor: Redactor | None) -> Reject:
        event = Reject(
            event_id=f"{self.results.invocation_id}-{sha256(node.id.encode()).hexdigest()[:12]}-{number}",
            occurred_at=node.ended_at,
            job=self.job,
            run_id=self.run_id,
            batch_id=self.batch_id,
            step=node.step,
            dataset=test.dataset,
            source=node.relation,
            errors=[{"code": test.kind, "field": test.column, "message": f"fails the test {test.name}"}],
            disposition="FLAGGED",
        )
        columns = list(data_tests.key_columns(test, row))
        rejects.fill(event, row, columns or None, redactor)
        if not columns and event.record:  # of what is left after redaction, so that it gives no value away
            event.key = {"row": sha256(event.record.encode()).hexdigest()[:16]}
        # The check names the dataset as it is, and would resolve nothing under a redacted name.
        event.dataset, event.attributes = test.dataset, event.attributes | {FAILED_CHECK: "true"}
        return event
