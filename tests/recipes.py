"""The blocks of the docs that users copy, so that a test runs them word for word."""

import re

from tests.support import ROOT

MOST_LINES = 5
_MARKED = re.compile(r"<!-- recipe: (\S+) -->\n```\w*\n(.*?)\n```", re.DOTALL)


def recipes(page):
    """By name: each block of docs/PAGE.md that stands under `<!-- recipe: NAME -->`."""
    return dict(_MARKED.findall((ROOT / "docs" / f"{page}.md").read_text()))


def recipe(page, name):
    return recipes(page)[name] + "\n"
