"""Which columns' values a test's SQL may put into its rows."""

import re
from typing import NamedTuple

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'|"[^"]*"|`[^`]*`|\[[^\][]*\]|\w+|\S""", re.DOTALL)
_FILTERS = ("where", "on", "group", "having", "order", "qualify")
_SOURCES = ("from", "join")


class Selected(NamedTuple):
    plain: set[str]  # items of a select list that are only a name
    derived: set[str]  # names in any other item, or in a function that gives a table


def selected_in(sql: str) -> Selected:
    """It errs towards `derived`: only a name in a clause that filters, groups or sorts is in neither."""
    found = Selected(set(), set())
    tokens = [token for token in _TOKEN.findall(sql.lower()) if not token.startswith(("--", "/*"))]
    clauses = ["from"]  # one for each open bracket
    before = ""  # the token before a name and its qualifiers
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        before = before if "." in (previous, token) else previous
        clause = clauses[-1]
        if token == "(":
            clauses.append("expression" if clause == "select" else clause)
        elif token == ")":
            clauses = clauses[:-1] or clauses
        elif clause != "expression" and previous != "." and token in ("select", *_SOURCES, *_FILTERS):
            if (previous, token) != ("distinct", "from") and (previous, token) != ("within", "group"):
                clauses[-1] = "select" if (previous, token) == ("distinct", "on") else token
        elif clause == "select" and before in ("select", "distinct", ",") and following in (",", "from"):
            found.plain.add(token.strip('"`[]'))
        elif clause not in _FILTERS:
            found.derived.update([token.strip("\"`[]'"), *re.findall(r"\w+", token)])
    return found
