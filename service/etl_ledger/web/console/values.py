"""A row's value or key as HTML."""

import re
from collections.abc import Mapping

from markupsafe import Markup, escape

from etl_ledger.reports.formatting import shown_value
from etl_ledger.rules.visible_text import MARK, visible

KEY_CHARACTERS = 300

_MARKS = re.compile(f"(?:{MARK.pattern})+")
_MOST_HIGHLIGHTS = 100  # the later marks are plain text, so that a page stays in proportion to its rows
_LINE_FEED = visible("\n")


def value_html(given: str | Mapping[str, str | None], most: int | None = None) -> Markup:
    """Each name and value is isolated, so that right-to-left text cannot reorder what is around it."""
    if not isinstance(given, Mapping):
        return _isolated(shown_value(given, most) if most else visible(given), lines=not most)
    parts, left = [], most or KEY_CHARACTERS
    for name, value in given.items():
        if left <= 0:
            parts.append(Markup("…"))
            break
        shown = [shown_value(text, max(left, 20)) for text in (name, value or "")]
        parts.append(Markup("=").join(map(_isolated, shown)))
        left -= sum(map(len, shown))
        if shown[1].endswith("…"):
            break
    return Markup(", ").join(parts)


def _isolated(shown: str, *, lines: bool = False) -> Markup:
    html = _MARKS.sub(r'<span class="unseen">\g<0></span>', str(escape(shown)), _MOST_HIGHLIGHTS)
    html = html.replace(_LINE_FEED, f"{_LINE_FEED}<br>") if lines else html
    return Markup('<bdi class="value">{}</bdi>').format(Markup(html))  # it has been escaped
