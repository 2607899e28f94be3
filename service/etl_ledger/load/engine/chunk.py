"""The rows that a load holds at one time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from etl_ledger.load.dialects.query_rows import ExactRow
from etl_ledger.load.engine.writer import Problems
from etl_ledger.load.outcomes import Problem
from etl_ledger.load.values.python_values import Exact


@dataclass
class Chunk:
    """Rows, and what became of each, by its index. One that is in none of the sets was written clean."""

    rows: list[Any]  # as they were read
    positions: Sequence[Any]  # in the source; in a repair, each row's `Taken`
    exact: dict[int, dict[str, Exact]] = field(default_factory=dict)
    shaped: list[dict[str, Any]] = field(default_factory=list)  # as they are written
    problems: Problems = field(default_factory=dict)
    rejected: set[int] = field(default_factory=set)
    filtered: set[int] = field(default_factory=set)
    waiting: set[int] = field(default_factory=set)  # for a parent that may be later in the input
    tried_again: set[int] = field(default_factory=set)  # an earlier load had rejected them

    @classmethod
    def of(cls, rows: list[Any], positions: Sequence[Any] = ()) -> Self:
        if ExactRow not in map(type, rows):
            return cls(rows, positions)
        exact = {index: row.exact for index, row in enumerate(rows) if type(row) is ExactRow}
        return cls([row.values if type(row) is ExactRow else row for row in rows], positions, exact)

    def part(self, indexes: Sequence[int]) -> Self:
        """Of a chunk that is only read so far."""
        exact = {new: self.exact[old] for new, old in enumerate(indexes) if old in self.exact}
        return type(self)([self.rows[index] for index in indexes], [self.positions[index] for index in indexes], exact)

    def reject(self, index: int, problems: list[Problem]) -> None:
        self.problems[index] = self.problems.get(index, []) + problems
        self.rejected.add(index)
