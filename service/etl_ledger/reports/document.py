"""A document of a few kinds of block, as text, Markdown or one HTML file. Its words are only ever text."""

import re
from collections.abc import Iterator, Sequence
from html import escape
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
        return [(name, str(value)) for name, value in self.pairs if value not in (None, "")]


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


def _inert(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", plain(text))


def _markdown(document: Document) -> Iterator[str]:
    yield f"# {_inert(document.title)}"
    for block in document.blocks:
        yield ""
        if isinstance(block, Heading):
            yield f"## {_inert(block.text)}"
        elif isinstance(block, Table):
            yield f"| {' | '.join(block.headers)} |"
            yield f"|{'|'.join('--:' if right else '---' for right in block.numeric())}|"
            yield from (f"| {' | '.join(map(_inert, row))} |" for row in block.cells())
        elif isinstance(block, Facts):
            yield from (f"- **{name}:** {_inert(value)}" for name, value in block.given())
        else:
            yield _inert(block)


_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin-top: 2rem }
div { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
th, dt { opacity: .7; font-weight: 500 } .n { text-align: right; font-variant-numeric: tabular-nums }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.5rem } dd { margin: 0 }
</style>"""


def _html(document: Document) -> Iterator[str]:
    title = escape(plain(document.title))
    yield f"{_HEAD}\n<title>{title}</title>\n<h1>{title}</h1>"
    for block in document.blocks:
        if isinstance(block, Heading):
            yield f"<h2>{escape(plain(block.text))}</h2>"
        elif isinstance(block, Table):
            kinds = [' class="n"' if right else "" for right in block.numeric()]
            yield "<div><table>"
            for tag, row in [("th", block.headers), *(("td", row) for row in block.cells())]:
                cells = (f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, row, strict=True))
                yield f"<tr>{''.join(cells)}</tr>"
            yield "</table></div>"
        elif isinstance(block, Facts):
            yield f"<dl>{''.join(f'<dt>{n}</dt><dd>{escape(plain(value))}</dd>' for n, value in block.given())}</dl>"
        else:
            yield f"<p>{escape(plain(block))}</p>"
    yield "</html>"
