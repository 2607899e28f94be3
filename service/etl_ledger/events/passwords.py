"""Find passwords in URLs, connection strings and command lines. Time is linear in the length of the text."""

import re

from etl_ledger.events.sql_values import HIDDEN

_PASSWORD = r"pass(?:word|wd|phrase)|pwd|(?:(?<=[-_/?&;])|(?<=db)|(?<=pg))pass"  # but not dbt's PASS=12
_NAME = rf"(?:{_PASSWORD}|secret|token|(?:api|access|account|private|secret)[_-]?key|signature|(?<![a-z])sig)"
_QUOTED = r"""(?:'(?:\\.|''|[^'\\\n]){0,2000}'|"(?:\\.|""|[^"\\\n]){0,2000}+"|\\"[^"\n]{0,2000}\\")"""
# Up to the next space, less the quote and brackets that close a list of arguments.
_WORD = r"""\S+?(?=["'][,\])]{0,3}["'.]{0,2}(?:\s|$)|\s|$)"""
_VALUE = rf"(?:{_QUOTED}|{_WORD})"
_NEXT_SETTING = r"; ?(?:\w{1,40}|(?-i:[A-Z])[\w ]{1,40})="
# Between two arguments, in a shell's line or in Python's list.
_GAP = r"""(?:["'], (?=["'])| {1,9})"""
_BRACED = r"\{(?:\}\}|[^}\n]){0,200}+\}"
_HIDDEN = re.escape(HIDDEN)
# The words of a message about a password, and MySQL's "using password: YES".
_PROSE = r"(?-i:(?:expected|must|is|was|not|cannot|option|flag|argument|required|missing)(?:\s|$)|(?:YES|NO)\))"
# A trace quotes the line that fetches a password.
_CODE = r"""(?-i:os\.environ|os\.getenv\(|(?<== )[a-z_][a-z_.]{0,60}+[(\[])"""
_SURE_NAME = r"pass(?:word|wd|phrase)|[_-](?:secret|token)|(?:api|access|secret)[_-]?key"


def _option(tools: str, rest: str) -> tuple[str, str]:
    """A pattern that begins with a tool's name and its other arguments. `rest` closes group 1."""
    return tools, rf"""(\b(?:{tools.replace(" ", "|")})[a-z]{{0,9}}\b(?!:| failed)[^\n]{{0,500}}?[ '"]{rest}"""


# A port is no password, though an @ may follow in the path.
_IN_URL = re.compile(r"""(://[^\s:/'"\[]{0,200}+:)(?!\d{1,5}(?:[/?;,'"]|$))(\S+)""")

_NAMES = "pass pwd secret token _key -key apikey accesskey accountkey privatekey sig"
# Each pattern is tried only on the lines that have one of its words, since a plain search is many times faster.
# Its group 1 comes before the password, and the rest of the match is the password.
_PATTERNS = [
    (words.split(), re.compile(pattern, re.IGNORECASE))
    for words, pattern in (
        # A URL's query; ODBC's and JDBC's strings; libpq's, a variable, an option or a keyword argument.
        (_NAMES, rf"""([?&][\w.-]{{0,40}}?{_NAME}=)(?:[^\s&]++(?=&)|{_WORD})"""),
        (_NAMES, rf"""(; ?[\w ]{{0,40}}?{_NAME} ?= ?)(?:{_BRACED}|{_QUOTED}|[^;\n]{{1,200}}+(?=;))"""),
        (_NAMES, rf"""(=[^;=]{{0,200}}+; ?(?:password|pwd)=)(?!{_HIDDEN})[^;='"]{{1,200}}+(?=$|['"][,\] ])"""),
        ("%3d", rf"""({_NAME}%3D)(?:%7B\S{{0,200}}?%7D(?=%3B|[&'"\s]|$)|(?:(?!%3B)[^\s&'"])+)"""),  # in a URL
        (_NAMES, rf"""({_NAME} ?= ?)(?![=\s]|{_HIDDEN}|{_CODE})(?:{_QUOTED}|[^;\s]++(?={_NEXT_SETTING})|{_WORD})"""),
        # JSON or a dict; YAML, a prompt, or Kettle's /pass:
        (_NAMES, rf"""({_NAME}\\?["'] ?: ?)(?:{_QUOTED}|\d+)"""),
        (_NAMES, rf"""((?:{_SURE_NAME}):(?:{_GAP})?+|[/-]pass:)(?!\s|{_PROSE}){_VALUE}"""),
        (_NAMES, rf"""(\(["'](?:password|passwd|pwd)["'], ){_QUOTED}(?=\))"""),
        (_NAMES, rf"""(<[\w:-]{{0,40}}?{_NAME}>)[^<]{{1,2000}}+(?=<)"""),
        (_NAMES, rf"""(-(?<![\w-]-)[\w-]{{0,40}}?{_NAME}(?<!no-password){_GAP})(?!["']?-|{_PROSE}){_VALUE}"""),
        ("authorization", r"""(Authorization["']?[:,] ?["']?(?:Bearer|Basic|Token) )[\w.~+/=-]+"""),
        (_NAMES, rf"""(\bPASSWORD |(?-i:\b(?:SECRET|SECRET_ACCESS_KEY|SESSION_TOKEN) ))(?='){_QUOTED}"""),
        ("identified", rf"""(\bIDENTIFIED BY (?=['"])|(?-i:\bIDENTIFIED{_GAP}["']?BY{_GAP})){_VALUE}"""),
        # Options that mean a password only to some tools.
        _option("mysql mariadb", rf"""(?-i:-p))(?!["'][,\]]|\s){_VALUE}"""),
        _option("sshpass mongo beeline login", rf"""(?-i:-p)(?:{_GAP})?+){_VALUE}"""),
        _option("sqlcmd bcp isql osql", rf"""(?-i:-P)(?:{_GAP})?+){_VALUE}"""),
        _option("ldapsearch", rf"""(?-i:-w){_GAP}){_VALUE}"""),
        _option("pmcmd", rf"""(?-i:-p){_GAP}){_VALUE}"""),
        _option("lftp smbclient", rf"""-u{_GAP}["']?[^\s,%'"]{{1,200}}+[,%]){_WORD}"""),
        ("connect", rf"""(\bconnect\b[^\n]{{1,200}}?\buser{_GAP}\S{{1,130}}?{_GAP}["']?using{_GAP}){_VALUE}"""),
        _option("redis-cli", rf"""-a{_GAP}){_VALUE}"""),
        _option("curl", rf"""(?:-u|--user)(?:{_GAP}|=)?["']?[^\s:]{{1,200}}+:){_WORD}"""),
        # Go's user:password@tcp(host), and a token as the user of a URL.
        ("@tcp(", r"""(\w:)\S{1,200}(?=@tcp\()"""),
        ("://", r"""(https?://)(?=[a-z_-]{0,200}+\d)[\w-]{20,200}+(?=@|:\S{0,200}@)"""),
        # Oracle's user/password@database.
        ("@", r"""((?<![^\s'"=])\w{1,128}+/)[^\s/@]{1,200}+(?=@(?://|\(DESCRIPTION|[\w.-]{1,200}+:\d{1,5}[/:]))"""),
        ("connect(", r"""(connect\((?:dsn=)?["']\w{1,128}+/)[^\s/@]{1,200}+(?=@)"""),
        ("jdbc:oracle", r"""(jdbc:oracle:\w{1,9}:\w{1,128}/)\S{1,200}(?=@)"""),
        _option("sqlplus sqlldr expdp impdp rman", rf"""(?:userid=)?\w{{1,128}}+/)(?:\S{{1,200}}(?=@)|{_WORD})"""),
    )
]
_WORDS = {word for words, _ in _PATTERNS for word in words}
_ENDS_IN_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)


def _hide(match: re.Match[str]) -> str:
    password = match[0][len(match[1]) :]
    if password.startswith(HIDDEN):
        return match[0]
    quote = password[0] if password[0] in "'\"" and password[1:].endswith(password[0]) else ""
    return f"{match[1]}{quote}{HIDDEN}{quote}"


def _hide_in_url(match: re.Match[str]) -> str:
    password, _, rest = match[2].rpartition("@")
    return f"{match[1]}{HIDDEN}@{rest}" if password else match[0]


def without_url_passwords(text: str) -> str:
    return _IN_URL.sub(_hide_in_url, text) if "@" in text else text


def without_passwords(text: str) -> str:
    text = without_url_passwords(text)
    lower = text.lower()
    present = {word for word in _WORDS if word in lower}
    if not present:
        return text
    lines = text.split("\n")
    having = [(at, line) for at, line in enumerate(lower.split("\n")) if any(word in line for word in present)]
    for words, pattern in _PATTERNS:
        if wanted := present.intersection(words):
            for at, line in having:
                if any(word in line for word in wanted):
                    lines[at] = pattern.sub(_hide, lines[at])
    return "\n".join(lines)


def is_password_name(name: str) -> bool:
    return bool(_ENDS_IN_NAME.search(name[-40:]))
