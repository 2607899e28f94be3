"""Text for a terminal, in which a user's text cannot move the cursor or change a colour."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# Control characters, lone surrogates, and the marks that break a line or reverse its direction.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"-?[\d,]+(\.\d+)?%?( \([\d,]+ of [\d,]+\))?")
_COLOURS = {"SUCCEEDED": "green", "FAILED": "bold red", "ABORTED": "red", "LOST": "bold red", "RUNNING": "cyan"}


def plain(text: object) -> str:
    """One line, with control characters spelt out. None is empty."""
    return "" if text is None else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def is_numeric(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and all(map(_NUMBER.fullmatch, filled))


def table_lines(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Aligned columns, a line a row. Nothing is cut or folded, so an id can be copied and a line found by grep."""
    from rich.cells import cell_len

    body = [[plain(cell) for cell in row] for row in rows]
    columns = []
    for index, header in enumerate(headers):
        cells = [plain(header), *(row[index] for row in body)]
        width, right = max(map(cell_len, cells)), is_numeric(cells[1:])
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def print_lines(lines: Iterable[str], *, header: bool = False) -> None:
    """Print lines that are `plain` already, with statuses in colour on a terminal."""
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for index, line in enumerate(lines):
        text = Text(line, style="bold" if header and not index else "")
        for word, colour in _COLOURS.items():
            text.highlight_regex(rf"\b{word}\b", colour)
        console.print(text)
