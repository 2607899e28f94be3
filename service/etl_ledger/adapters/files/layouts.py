"""What is known of each tool's reject file: the names of its error columns, and how it writes them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from etl_ledger.adapters.files import failure_log, ssis
from etl_ledger.adapters.files.table import without_blank_end
from etl_ledger.adapters.files.unquoted import FreeText, Unquoted
from etl_ledger.events.model import RowError
from etl_ledger.events.rows import fold

# By role, the folded names of its columns. Kettle and Hop let the user name theirs, and these are the usual choices.
KETTLE = {
    "count": ("errorcount", "nrerrors", "nroferrors", "errornr"),
    "message": ("errordescriptions", "errordescription", "errordesc"),
    "field": ("errorfields",),
    "code": ("errorcodes",),
}
TALEND = {"code": ("errorcode",), "message": ("errormessage",), "field": ("errorfield",)}
SSIS = {"field": ("errorcolumn",), "raw": ("flatfilesourceerroroutputcolumn",)}
SALESFORCE = {"message": ("sferror",)}
# These names are common words, so they count only where the file has all of them.
PANDERA = {"code": ("check",), "field": ("column",), "position": ("index",), "value": ("failurecase",)}
# Of a line of pandera's, these describe the check or number the line. The first has no name in the file.
_PANDERAS_OWN = {"schemacontext", "checknumber", "column1", "unnamed0", "indexlevel0"}

_TOOLS = (SALESFORCE, SSIS, TALEND, KETTLE)  # where two have a role, the later one's column is taken
HEADER_NAMES = {name for tool in _TOOLS for names in tool.values() for name in names} | {"failurecase", "rootpid"}

TALEND_ERRORS = ("errorCode", "errorMessage")
_SALESFORCE_ERROR = re.compile(r"([A-Z][A-Z0-9_]+):(.*?)(?::([\w., ]*?) ?--\s*(?=[A-Z][A-Z0-9_]+:|\Z)|\Z)", re.DOTALL)
_INFORMATICAS_MARKS = {"D", "O", "N", "T"}


def _found(tool: Mapping[str, Sequence[str]], names: Sequence[str]) -> dict[str, str]:
    folded = {fold(name): name for name in reversed(names)}
    return {role: folded[name] for role, known in tool.items() for name in reversed(known) if name in folded}


def error_columns(names: Sequence[str]) -> dict[str, str]:
    """By role, the columns that are known by their names."""
    found = {role: name for tool in _TOOLS for role, name in _found(tool, names).items()}
    return found | pandera if len(pandera := _found(PANDERA, names)) == len(PANDERA) else found


def has_row_per_error(names: Sequence[str]) -> bool:
    """SSIS's ErrorDescription has a name of Kettle's, but SSIS writes each row once."""
    return bool(_found(KETTLE, names).keys() - {"message"}) or "errordescriptions" in map(fold, names)


def panderas_own(names: Iterable[str]) -> set[str]:
    return {name for name in names if fold(name) in _PANDERAS_OWN}


def free_text(names: Sequence[str]) -> FreeText | None:
    """For the tools that by default quote nothing."""
    folded = [fold(name) for name in names]
    if folded[-2:] == [fold(name) for name in TALEND_ERRORS]:
        return FreeText(text=len(names) - 1, code=len(names) - 2)
    if failure_log.is_log(names) and folded[-2:] == ["message", "code"]:
        return FreeText(text=len(names) - 2, code=len(names) - 1)
    if places := _ssis_places(names):
        return FreeText(next(at for at in (places.raw, places.description) if at is not None), places.code)
    return None


def _ssis_places(names: Sequence[str]) -> ssis.Places | None:
    found = error_columns(names)
    if fold(found.get("code", "")) != "errorcode":
        return None
    if not ("raw" in found or ("message" in found and fold(found.get("field", "")) in SSIS["field"])):
        return None
    raw, description = (names.index(found[role]) if role in found else None for role in ("raw", "message"))
    return ssis.Places(names.index(found["code"]), raw, description)


def unquoted_reader(header: Sequence[str], delimiter: str, written_width: int) -> Unquoted | None:
    """`written_width` counts the blank names at the header's end too."""
    names = without_blank_end(header)
    if (free := free_text(names)) is None:
        return None
    if places := _ssis_places(names):
        return ssis.Ssis(delimiter, len(names), free, places, written_width - len(names))
    return Unquoted(delimiter, len(names), free)


def with_talends_errors(names: Sequence[str]) -> list[str]:
    """Talend adds its two columns after those of the row, which are all that its user has named."""
    return list(names) if error_columns(names) else [*names, *TALEND_ERRORS]


def split_message(error: RowError, column: str, names: Collection[str]) -> list[RowError]:
    """The errors that a tool has joined into one message, where it marks their beginnings."""
    message = error["message"] or ""
    if fold(column) in SALESFORCE["message"] and _SALESFORCE_ERROR.match(message):
        found = _SALESFORCE_ERROR.findall(message)  # CODE:message:fields --
        return [{"code": code, "field": field or None, "message": text.strip() or None} for code, text, field in found]
    if fold(column) in TALEND["message"] and not error["field"] and _blamed(message, names):
        parts: list[list[str]] = []
        for piece in message.split(";"):  # column:message;column:message
            if _blamed(piece, names) or not parts:
                parts.append([])
            parts[-1].append(piece)
        return [{"code": error["code"], "field": _blamed(part[0], names), "message": ";".join(part)} for part in parts]
    return [error]


def _blamed(message: str, names: Collection[str]) -> str | None:
    name, colon, _ = message.partition(":")
    return next((other for other in names if other.casefold() == name.casefold()), None) if colon else None


def is_informaticas(values: Sequence[Any]) -> bool:
    """Its row begins with a digit for the operation, and a letter after each value says whether that was valid."""
    if len(values) < 4 or not all(isinstance(value, str) for value in values):
        return False
    return len(values[0]) == 1 and values[0].isdigit() and _INFORMATICAS_MARKS.issuperset(values[1::2])
