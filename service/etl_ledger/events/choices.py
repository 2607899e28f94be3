"""The fields that take one of a few words, read as people type them. Each reader raises ValueError."""

from collections.abc import Callable, Sequence

from etl_ledger.events.model import RUN_KINDS, SEVERITIES

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)


def flag(value: object) -> bool:
    if (known := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return known


def _one_of(words: Sequence[str], value: object) -> str:
    """Empty text stays empty."""
    typed = str(value).strip().lower()
    if (known := next((word for word in (*words, "") if word.lower() == typed), None)) is None:
        raise ValueError(f"must be one of {', '.join(words)}")
    return known


def run_kind(value: object) -> str | None:
    return _one_of(RUN_KINDS, value) or None


def severity(value: object) -> str:
    return _one_of(SEVERITIES, value)


# In Avro these are strings, so that a new word needs no new version of the schema.
WORD_FIELDS: dict[str, Callable[[object], str | None]] = {"run_kind": run_kind, "severity": severity}
