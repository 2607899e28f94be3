"""Numbers and booleans. Each reader takes a value or its text, and raises InvalidValue for anything else."""

import math
import re
import unicodedata
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from typing import Any

from etl_ledger.load.dialects.refusals import OUT_OF_RANGE
from etl_ledger.load.values.python_values import CoarseFloat
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False)
_PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?:([, '\xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*|(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?"
)
_BETWEEN_GROUPS = re.compile(r"[, '\xa0\u202f]")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_SWAP_MARKS = str.maketrans(".,", ",.")
_EVERY_DIGIT = Context(MAX_PREC, ROUND_HALF_UP, MIN_EMIN, MAX_EMAX)  # it rounds halves as PostgreSQL does
_MAX_DIGITS = 131_072  # before the point, in PostgreSQL
_FRACTIONS_OF_CURRENCIES = "\N{CENT SIGN}\N{FULLWIDTH CENT SIGN}\N{MILL SIGN}"
_SAY_THE_MARK = "pass decimal_mark=',' or decimal_mark='.' to say which mark comes before the decimals"


def boolean(value: Any, _: SourceFormat) -> bool:
    if isinstance(value, int | float | Decimal) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in _WORDS:
        return _WORDS[word]
    raise InvalidValue("is not true or false")


def number(value: Any, fmt: SourceFormat) -> Decimal:
    if isinstance(value, str):
        return Decimal(_with_a_point(value.strip(), fmt))
    if isinstance(value, float):
        value = Decimal(repr(float(value)))
    if isinstance(value, int | Decimal) and (found := Decimal(value)).is_finite():
        return found
    raise InvalidValue("is not a number")


def _with_a_point(text: str, fmt: SourceFormat) -> str:
    if fmt.decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    if _PLAIN.fullmatch(text):
        return text
    if _PLAIN.fullmatch(text := _sign_first(text)):
        return text
    if not fmt.decimal_mark and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise InvalidValue(f"has a comma that may mark thousands or decimals: {_SAY_THE_MARK}")
    if _GROUPED.fullmatch(text):
        return _BETWEEN_GROUPS.sub("", text)
    # This is not read by itself, since its neighbour 1.250 would then load as one and a quarter.
    if _PLAIN.fullmatch(swapped := text.translate(_SWAP_MARKS)) or _GROUPED.fullmatch(swapped):
        mark = "." if fmt.decimal_mark == "," else ","
        raise InvalidValue(
            f"is a number only if {mark!r} comes before the decimals: pass decimal_mark={mark!r} if it does"
        )
    raise InvalidValue("is not a number")


def _sign_first(text: str) -> str:
    """Accounts write a negative number in brackets, or with its sign last."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):
        return "-" + text[1:-1]
    return "-" + text[:-1] if text.endswith("-") else text


def written_out(value: Decimal) -> str:
    """Python would write a zero of eight places as 0E-8."""
    return f"{value:f}" if abs(value.adjusted()) < 1000 else str(value)


def check_float_is_exact(value: Any) -> None:
    if isinstance(value, CoarseFloat):
        raise InvalidValue(
            "is a 32-bit float past 2^24, and so has lost digits: read it as text or in 64 bits", OUT_OF_RANGE
        )
    if isinstance(value, float) and 2**53 <= abs(value) < math.inf:
        raise InvalidValue(
            "is a float past 2^53, and so has lost digits: read the column as text, or as Int64 in pandas", OUT_OF_RANGE
        )


def decimal(value: Any, fmt: SourceFormat, scale: int | None = None) -> Decimal:
    """A float is rounded to `scale`, since its last digits are the noise of arithmetic."""
    if not fmt.rounding:
        check_float_is_exact(value)
    found = number(value, fmt)
    if found and found.adjusted() >= _MAX_DIGITS:
        raise InvalidValue("is too large", OUT_OF_RANGE)
    if scale is None:
        return found
    rounded = found.quantize(Decimal((0, (1,), -scale)), context=_EVERY_DIGIT)
    if rounded != found and not (fmt.rounding or isinstance(value, float)):
        raise InvalidValue(
            f"has more than the column's {scale} decimal places: pass rounding=True to round it", OUT_OF_RANGE
        )
    return rounded


def amount(value: Any, fmt: SourceFormat) -> Decimal:
    """A number, which may have a currency's sign."""
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        text = _sign_first(value.strip())
        sign, text = (text[0], text[1:]) if text.startswith(("-", "+")) else ("", text)
        bare = text[1:] if _is_currency(text[:1]) else text[:-1] if _is_currency(text[-1:]) else text
        value = sign + bare.strip()
        if bare != text and not fmt.decimal_mark and _THOUSANDS_OR_DECIMALS.fullmatch(value):
            raise InvalidValue(f"has a mark that may be for thousands or for decimals: {_SAY_THE_MARK}")
    return number(value, fmt)


def _is_currency(sign: str) -> bool:
    return bool(sign) and unicodedata.category(sign) == "Sc" and sign not in _FRACTIONS_OF_CURRENCIES


def money(value: Any, fmt: SourceFormat, scale: int) -> Decimal:
    return decimal(amount(value, fmt) if isinstance(value, str) else value, fmt, scale)


def integer(value: Any, fmt: SourceFormat) -> int:
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        if value.isascii() and value.isdigit() and len(value) < 20:
            return int(value)
        if not fmt.decimal_mark and _THOUSANDS_OR_DECIMALS.fullmatch(_sign_first(value.strip())):
            raise InvalidValue(f"has a mark that may be for thousands or for decimals: {_SAY_THE_MARK}")
    check_float_is_exact(value)
    found = number(value, fmt)
    if isinstance(value, str) and int(found.as_tuple().exponent) > 0:  # as a spreadsheet's 1.23457E+15
        raise InvalidValue("is written with an exponent, and so may have lost digits", OUT_OF_RANGE)
    whole = decimal(found, fmt).to_integral_value(ROUND_HALF_UP)
    if whole != found and not fmt.rounding:
        raise InvalidValue("is not a whole number: pass rounding=True to round it")
    return int(whole)


def real(value: Any, fmt: SourceFormat) -> float:
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str | Decimal) and _INFINITY.fullmatch(str(value).strip()):
        return float(value)
    nearest = float(found := number(value, fmt))
    if math.isinf(nearest) or (found and not nearest):
        raise InvalidValue("is too large or too small for a float", OUT_OF_RANGE)
    return nearest


def check_sqlite_keeps(text: str) -> None:
    """In a column of a type that it does not know, such as STRING, SQLite turns text into a number if it can."""
    if _PLAIN.fullmatch(bare := text.strip()):
        found = Decimal(bare)
        is_kept = (bare.lstrip("-").isdigit() and abs(found) < 2**63) or Decimal(repr(float(found))) == found
        if not is_kept or written_out(found) != bare:
            raise InvalidValue("would become another number in a column of this type in SQLite: declare it TEXT")


def for_sqlite(value: Decimal, *, rounding: bool) -> int | float:
    """SQLite keeps a number as a 64-bit integer or a float, whatever its column's type says."""
    if -(2**63) <= value < 2**63 and value == (whole := int(value)):
        return whole
    nearest = real(value, SourceFormat())
    if not rounding and Decimal(repr(nearest)) != value:
        raise InvalidValue(
            "has more digits than SQLite keeps in a number: use a text column, or pass rounding=True", OUT_OF_RANGE
        )
    return nearest
