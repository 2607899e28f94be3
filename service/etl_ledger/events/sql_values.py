"""Keep the row values that database errors quote out of a run's message and trace."""

import re
from collections.abc import Container

HIDDEN = "[hidden]"

# What comes before the values. The rest of that line is hidden.
# Each starts with plain text, which Python searches for many times faster than for anything else.
_ONE_LINE = (
    r"\[parameters: ",  # SQLAlchemy
    r"LINE \d{1,9}: ",  # PostgreSQL, DuckDB
    r"invalid input for query argument \$\d{1,9}: ",  # asyncpg
    r'invalid byte sequence for encoding "\w{1,20}": ',
    r"Original Line: ",  # DuckDB
    r"Bad \w{1,20} value: ",  # BigQuery
    r"invalid string value: ",  # Oracle
    r"detected in record parsing: ",  # Spark, and the JVM's parsers
    r"Malformed CSV record: ",
    r"For input string: ",
    r"Unparseable (?:date|number): ",
    r"\[Source: \(",
    r"Unrecognized token ",
    r"Text (?='[^\n]{0,500}' could not be parsed)",
    r"Fail to parse (?=')",
)
# PostgreSQL's details of a deadlock, an overflow and a refused DROP.
_NO_VALUES = r"Process \d+ waits for |A field with precision \d|(?:view|constraint) [\w .]{1,200} depends on "
# After these a value is written as it is, so it may go on over later lines.
_ROW = (
    rf"D(?:ETAIL|etail): ++(?!{_NO_VALUES})",
    r"duplicate key value is ",  # SQL Server
    r"Batch entry \d{1,9} ",  # PostgreSQL's JDBC driver
    r"row with column values ",  # Oracle
)
_WHERE = r"(?:COPY [^:\n]{1,300}+: |(?=unnamed|JSON|portal))"  # COPY's table, line and column stay
_QUOTED = (
    # PostgreSQL
    *(rf"{part}: ++{_WHERE}" for part in ("CONTEXT", "Where")),
    r"invalid input (?:syntax|value) for [^:\n]{0,200}+: ",
    *(rf'{words}\b[^:\n]{{0,100}}+: (?=")' for words in ("invalid", "malformed", "syntax error in", "out of range")),
    r'invalid value (?=")',
    r'time zone (?=")',
    r'unterminated quoted \w{1,20} at or near (?=")',
    r'value (?="[^\n]{0,500}" is out of range)',
    r'"(?=[^"\n]{0,500}+" is (?:out of range|not a valid))',
    # MySQL and SQL Server
    r"Duplicate entry ",
    r"ncorrect \w{1,20} value: ",
    r"conver(?:ting|sion of) the \w{1,20} value ",
    r"Truncated value: ",
    # DuckDB, Snowflake and Spark
    r"Could not (?:convert|cast|parse) (?:string|value) ",
    r'Duplicate key (?=")',
    r'because key (?=")',
    r"Type \w{1,20} with value ",
    r"'(?=[^'\n]{0,500}+' is not recognized)",
    r"\] The value (?=')",
)
_KINDS = {"line": _ONE_LINE, "row": _ROW, "quoted": _QUOTED}
_LEADS = [(kind, re.compile(lead)) for kind, leads in _KINDS.items() for lead in leads]

# How the last line of each kind ends: `…).`, `…) already exists.`, `…"`, `…' for key 'PRIMARY'")`.
_LAST_LINE = {
    "row": re.compile(r"""(?:\)(?: [a-z][^()]{0,300}+|\.)|["']\.|" is invalid\.)\s*$"""),
    "quoted": re.compile(r"""["'](?: [a-z][^"']{0,200}+|[.)]{0,2})\s*$"""),
}
_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")
_IN_A_PAIR = re.compile(r"""\([^()]*+\)|(?<!\S)(?:"[^"]*+"|'[^']*+')""")
# The next part of a database's report, or of a trace.
_NEXT_PART = re.compile(
    r"[\s|+]{0,40}(?:(?:ERROR|FATAL|WARNING|NOTICE|HINT|Hint|CONTEXT|Where|QUERY|STATEMENT|LOCATION|Position|psql):"
    r"|\[SQL: |\(Background on |Traceback \(|File \"|The above exception |During handling |Caused by: |at [\w.$/]+\()"
)


def without_sql_values(text: str) -> str:
    leads = [(kind, lead) for kind, lead in _LEADS if lead.search(text)]
    if not leads:
        return text
    lines = text.split("\n")
    starts = {at: found for at, line in enumerate(lines) if (found := _start_of_values(line, leads))}
    kept, at = [], 0
    while at < len(lines):
        line = lines[at]
        if at in starts:
            _, start, kind = starts[at]
            hidden = HIDDEN + ("]" if line.endswith("[parameters: ", 0, start) else "")
            if kind in _LAST_LINE and line[start:] != hidden:
                at = _last_line(lines, at, line[start:], _LAST_LINE[kind], starts)
            line = line[:start] + hidden
        kept.append(line)
        at += 1
    return "\n".join(kept)


def _start_of_values(line: str, leads: list[tuple[str, re.Pattern[str]]]) -> tuple[int, int, str] | None:
    """Where the line's first lead begins, where its values do, and its kind. A lead may be their opening quote."""
    found = ((match, kind) for kind, lead in leads if (match := lead.search(line)))
    return min(((match.start(), match.end() - (match[0] in "'\""), kind) for match, kind in found), default=None)


def _last_line(lines: list[str], first: int, values: str, ending: re.Pattern[str], with_lead: Container[int]) -> int:
    """Where the values that begin on line `first` end.

    A value may itself hold a line that looks like the end, so this is the last such line before the next part that
    closes more than it opens. Any other is the next tool's own message.
    """
    is_open = _is_open(values)
    last = None if is_open and not ending.search(values) else first
    for at in range(first + 1, len(lines)):
        if last is not None and (_NEXT_PART.match(lines[at]) or at in with_lead):
            break
        if ending.search(lines[at]) and (last is None or is_open or _closes(lines[at])):
            last, is_open = at, False
    return len(lines) - 1 if last is None else last


def _is_open(values: str) -> bool:
    quotes = values.count('"') % 2 or _APOSTROPHE.sub("", values).count("'") % 2
    return values.count("(") > values.count(")") or bool(quotes)


def _closes(line: str) -> bool:
    rest = _IN_A_PAIR.sub("", _APOSTROPHE.sub("", line))
    return any(closer in rest for closer in ")\"'")
