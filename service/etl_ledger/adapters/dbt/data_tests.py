"""dbt's data tests: their failing rows as bad records, and which of those a result resolves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etl_ledger.adapters.dbt.manifest import DataTest, Manifest
from etl_ledger.adapters.dbt.results import Node, Results
from etl_ledger.events.rows import fold
from etl_ledger.events.step_checks import StepCheck

# The names under which dbt's own tests give the value of the column that they test.
_ALIASES = ("unique_field", "value_field", "from_field")
_COUNT = "n_records"
_GROUPING = ("unique", "accepted_values")  # these give a row for each value, with its count
DBTS_OWN = (*_GROUPING, "not_null", "relationships")
_MOST_KEY_COLUMNS = 3  # of a row that is its own key

Row = dict[str, Any]


class Flagged(NamedTuple):
    """What was sent of one test's failing rows."""

    rows: int
    whole: bool  # all of them, each with a key


def stores_failures(test: DataTest, node: Node, results: Results) -> bool:
    """The node may name a table though this invocation stored nothing in it, when dbt has reused an earlier parse."""
    asked = results.arguments.get("store_failures") if test.store_failures is None else test.store_failures
    return bool(asked and node.relation)


def is_clean(test: DataTest, node: Node) -> bool:
    return node.word == "pass" and not node.failures and test.passes_only_clean


def counts_groups(test: DataTest, node: Node) -> bool:
    return bool(node.failures) and test.kind in _GROUPING and test.counts_rows


def rows_in_groups(rows: Sequence[Row]) -> int:
    return sum(int(next((value for name, value in row.items() if name.lower() == _COUNT), 1)) for row in rows)


def rows_in_groups_sql(test: DataTest, node: Node, results: Results) -> str:
    groups = node.relation if stores_failures(test, node, results) else f"(\n{test.sql.strip()}\n)"
    return f"select sum({_COUNT}) as n from {groups} failures"


def has_all_rows(test: DataTest, node: Node, rows: int) -> bool:
    """For a table that was read to its end. Another invocation may have replaced it since the test ran."""
    uncounted = not test.counts_rows or (node.word == "pass" and not node.failures)
    return (test.limit is None or rows < test.limit) and (rows == node.failures or uncounted)


def with_column_name(test: DataTest, row: Row) -> Row:
    """The tested value under its column's name, by which people, keys and redaction know it."""
    if not test.column or fold(test.column) in map(fold, row):
        return row
    return {test.column if name.lower() in _ALIASES else name: value for name, value in row.items()}


def key_columns(test: DataTest, row: Row) -> Sequence[str]:
    """The first key of which the row has every value. Empty if only the whole of a wide row tells it from others."""
    filled = {name.casefold() for name, value in row.items() if value not in (None, "")}
    own = [name for name in row if name.lower() != _COUNT]
    for key in (*test.keys, ["id"], own if len(own) <= _MOST_KEY_COLUMNS else []):
        if key and filled.issuperset(name.casefold() for name in key):
            return key
    return []


def checks(
    results: Results, manifest: Manifest | None, flagged: Mapping[str, Flagged], sizes: Mapping[str, int]
) -> dict[str, StepCheck]:
    """By node, for each test that gave a verdict.

    `sizes` has the rows that were counted: all of a tested model's, and the failing ones of a test that groups them.
    """
    tests = manifest.tests if manifest else {}
    judged = {node.id: node for node in results.nodes if node.failures is not None}
    sizes = {**built_sizes(results, manifest), **sizes}
    found = {}
    for id_, node in judged.items():
        tested = tests[id_].tested if id_ in tests else None
        rows = sizes.get(tested.id) if tested and node.failures else None
        found[id_] = StepCheck(node.failures or 0, rows, flagged[id_].rows if id_ in flagged else 0)
        if sizes.get(id_, 0) > found[id_].failures:
            found[id_].groups, found[id_].failures = found[id_].failures, sizes[id_]
    if results.is_trial:
        return found

    def is_whole(id_: str) -> bool:
        if id_ not in judged or tests[id_].follows_clock:
            return False
        return is_clean(tests[id_], judged[id_]) or (id_ in flagged and flagged[id_].whole)

    sharing = defaultdict(list)  # two tests of a kind on one column have one dataset
    for id_, test in tests.items():
        sharing[test.dataset].append(id_)
    for dataset, ids in sharing.items():
        if all(map(is_whole, ids)):
            found[ids[0]].dataset = dataset
            found[ids[0]].since = min(judged[id_].started_at or results.started_at for id_ in ids)
    return found


def built_sizes(results: Results, manifest: Manifest | None) -> dict[str, int]:
    """The rows of each tested model that this invocation wrote from nothing."""
    tested = (test.tested for test in manifest.tests.values()) if manifest else ()
    whole = {one.id for one in tested if one and one.rebuilt_whole}
    return {node.id: node.rows_written for node in results.nodes if node.id in whole and node.rows_written}
