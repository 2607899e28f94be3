"""A JSON object a line."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from etl_ledger.adapters.files.table import Line, Table
from etl_ledger.errors import LedgerError


class _VerbatimNumber(Decimal):
    """A number that is written out again as it was read."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type["_VerbatimNumber"], tuple[str]]:
        return type(self), (self._text,)


def read(lines: Iterable[str]) -> Table:
    return Table(None, _lines(lines))


def _lines(lines: Iterable[str]) -> Iterator[Line]:
    decoder = json.JSONDecoder(parse_float=_VerbatimNumber, parse_int=_VerbatimNumber, strict=False)
    for number, line in enumerate(lines, 1):
        if not (text := line.strip().lstrip("\ufeff")):
            continue
        if text in ("{", "[") or (number == 1 and re.match(r"\[\s*\{", text)):
            raise LedgerError("it is a JSON document, not an object a line; `jq -c '.[]'` converts an array")
        try:
            row = decoder.decode(text)
        except (ValueError, ArithmeticError, RecursionError):
            row = None
        if isinstance(row, dict):
            yield Line(number, row, typed=True)
        else:
            yield Line(number, None, text, "it is not a JSON object")
