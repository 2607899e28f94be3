"""Headings, tables and facts, rendered as text, Markdown or one HTML file. Users' text is escaped in each."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from etl_ledger.reports.terminal import is_numeric, plain, table_lines

Format = Literal["text", "markdown", "html"]


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        return [[plain(cell) for cell in row] for row in self.rows]

    def numeric(self) -> list[bool]:
        return [is_numeric(column) for column in zip(*self.cells(), strict=True)]


class Facts(NamedTuple):
    """Names and values. One with no value is left out."""

    pairs: Sequence[tuple[str, Any]]

    def given(self) -> list[tuple[str, str]]:
        return [(plain(name), str(value)) for name, value in self.pairs if value not in (None, "")]


Block = Heading | Table | Facts | str


class Document(NamedTuple):
    title: str
    blocks: Sequence[Block]


def render(document: Document, form: Format) -> str:
    lines = {"text": _text, "markdown": _markdown, "html": _html}[form](document)
    return "\n".join(lines) + "\n"


def _text(document: Document) -> Iterator[str]:
    yield plain(document.title)
    for before, block in zip([None, *document.blocks], document.blocks, strict=False):
        if not isinstance(before, Heading):
            yield ""
        if isinstance(block, Heading):
            yield plain(block.text)
        elif isinstance(block, Table):
            yield from (f"  {line}" for line in table_lines(*block))
        elif isinstance(block, Facts):
            width = max((len(name) for name, _ in block.given()), default=0)
            for name, value in block.given():
                for index, line in enumerate(value.expandtabs(4).splitlines()):
                    yield f"  {'' if index else name:<{width}}  {plain(line)}".rstrip()
        else:
            yield f"  {plain(block)}"


# What could start a link, a mention, a tag, emphasis or a cell. An underscore within a word starts nothing.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~!#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", plain(text))


def _markdown(document: Document) -> Iterator[str]:
    yield f"# {_escaped(document.title)}"
    for block in document.blocks:
        yield ""
        if isinstance(block, Heading):
            yield f"## {_escaped(block.text)}"
        elif isinstance(block, Table):
            yield f"| {' | '.join(block.headers)} |"
            yield f"|{'|'.join('--:' if right else '---' for right in block.numeric())}|"
            yield from (f"| {' | '.join(map(_escaped, row))} |" for row in block.cells())
        elif isinstance(block, Facts):
            yield from (f"- **{_escaped(name)}:** {_escaped(value)}" for name, value in block.given())
        else:
            yield _escaped(block)


def _html(document: Document) -> Iterator[str]:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # here, so that a job's commands start fast

    templates = Environment(
        loader=PackageLoader("etl_ledger.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["plain"], templates.tests["instance"] = plain, isinstance
    yield templates.get_template("document.html").render(document._asdict(), Heading=Heading, Table=Table, Facts=Facts)
