"""What an invocation has done and left undone, by which the service knows which failures it mends."""

from etl_ledger.adapters.dbt.manifest import Manifest
from etl_ledger.adapters.dbt.results import WORKING_COMMANDS, Results
from etl_ledger.events.coverage import Coverage, short_name

_MOST_NODES = 20_000  # in a list, so that the event fits a Kafka message


def of_command(id_: str, command: str | None, *, succeeded: bool = False, trial: bool = False) -> Coverage:
    """Of an invocation with no results. Only those say which command a `retry` repeats."""
    named = command if command in WORKING_COMMANDS and command != "retry" else None
    return Coverage(id_, named, succeeded, covers_all=command == "build", trial=trial or command == "clone")


def of_results(id_: str, results: Results, manifest: Manifest | None, *, succeeded: bool) -> Coverage:
    if not results.nodes and succeeded:  # nothing was selected, so it neither mends nor needs mending
        return Coverage(id_, succeeded=True)
    found = of_command(id_, results.command, succeeded=succeeded, trial=results.is_trial)
    # The macro of a `run-operation` has a result, and is no node.
    nodes = [node for node in results.nodes if not node.id.startswith("macro.")]
    failed = frozenset(short_name(node.id) for node in nodes if node.status == "FAILED")
    warned = frozenset(short_name(node.id) for node in nodes if node.failures and node.status != "FAILED")
    if len(failed) + len(warned) <= _MOST_NODES:
        found.failed, found.warned = failed, warned
    if manifest:
        left = manifest.nodes.difference(node.id for node in nodes if node.status == "SUCCEEDED")
        found.left = frozenset(map(short_name, left)) if len(left) <= _MOST_NODES else None
    return found
