"""Rows that refer to other rows of the same load, which may come in any order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from etl_ledger.events.key_text import key_text
from etl_ledger.load.dialects.refusals import FOREIGN_KEY
from etl_ledger.load.dialects.target import Reference
from etl_ledger.load.engine.writer import Problems, Rows, Writer
from etl_ledger.load.outcomes import Problem


def lacks_parent(problems: list[Problem]) -> bool:
    return problems[-1].code == FOREIGN_KEY


def write_parents_first(writer: Writer, rows: Rows, references: Sequence[Reference]) -> Problems:
    """Write rows that were refused because their parent row was missing, now that all the others are in."""

    def text(row: dict[str, Any], columns: list[str]) -> tuple[str | None, ...]:
        return tuple(key_text(row.get(name)) for name in columns)

    children: defaultdict[int, list[int]] = defaultdict(list)
    awaited = [0] * len(rows)
    for reference in references:
        by_key = {text(row, reference.parent_columns): index for index, row in reversed(list(enumerate(rows)))}
        for index, row in enumerate(rows):
            if None not in (key := text(row, reference.columns)) and (parent := by_key.get(key, index)) != index:
                children[parent].append(index)
                awaited[index] += 1
    order = [index for index, count in enumerate(awaited) if not count]
    for parent in order:  # which grows as it goes
        for child in children[parent]:
            awaited[child] -= 1
            if not awaited[child]:
                order.append(child)

    def write(indexes: list[int], together: bool = False) -> Problems:
        found = writer.write([rows[row_index] for row_index in indexes], together=together)
        return {indexes[index]: problems for index, problems in found.items()}

    # The remaining rows refer to each other in a cycle, so they can only be inserted in one statement.
    refused = write(order) | write([index for index, count in enumerate(awaited) if count], together=True)
    # The database may treat keys as equal whose texts differ here, so retry while that makes progress.
    tried = len(rows)
    while 0 < len(again := [index for index, problems in refused.items() if lacks_parent(problems)]) < tried:
        tried = len(again)
        refused = {index: found for index, found in refused.items() if not lacks_parent(found)} | write(again)
    return refused
