"""Figures, times and keys in words, the same on the command line and in the console."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, tzinfo

from etl_ledger.events.model import COUNTS, RowError
from etl_ledger.rules.visible_text import visible


def number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(ratio: float | None) -> str:
    """Never rounded to 0% or 100%, which would say that nothing is wrong."""
    if ratio is None:
        return ""
    shown = min(max(ratio * 100, 0.01), 99.99) if 0 < ratio < 1 else ratio * 100
    return f"{shown:,.2f}".rstrip("0").rstrip(".") + "%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.095:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    parts = [(hours, "h"), (minute, "m")] if hours else [(minute, "m"), (second, "s")]
    return " ".join(f"{count}{unit}" for count, unit in parts if count)


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if abs(seconds) >= size:
            length = counted(int(abs(seconds) // size), unit)
            return f"{length} ago" if seconds > 0 else f"in {length}"
    return "just now"


def clock(moment: datetime | None, zone: tzinfo | None = None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}" if moment else ""


def exact_time(moment: datetime, zone: tzinfo | None = None) -> str:
    """With its weekday and its offset, where a mistake of a day or a zone would matter."""
    local = moment.astimezone(zone)
    return f"{local:%a} {local.isoformat(' ', 'seconds')}"


def counts_text(counts: object) -> str:
    """Such as "100 read, 90 written", of anything that has the four counts of rows."""
    given = ((name.removeprefix("rows_"), getattr(counts, name)) for name in COUNTS)
    return ", ".join(f"{count:,} {word}" for word, count in given if count is not None)


def brief(text: str | None, most: int = 120) -> str:
    """The start of the first line."""
    line = (text or "").strip().partition("\n")[0]
    return line if len(line) <= most else line[: most - 1] + "…"


def key_parts(key: Mapping[str, str | None]) -> list[str]:
    return [f"{name}={value or ''}" for name, value in key.items()]


def key_text(key: Mapping[str, str | None]) -> str:
    return ", ".join(key_parts(key))


def shown_value(text: str, most: int = 120) -> str:
    """Its start, on one line, with its end spaces and invisible characters spelt out."""
    return visible(text if len(text) <= most else text[: most - 1] + "…")


def shown_key(key: Mapping[str, str | None], most: int = 80) -> str:
    """As `key_text`, but to be read: what cannot be seen is spelt out, and a long key is cut."""
    text = key_text({shown_value(name, most): shown_value(value or "", most) for name, value in key.items()})
    return text if len(text) <= most else re.sub("⟨[U+0-9A-F]*$", "", text[: most - 1]) + "…"


def errors_text(errors: Iterable[RowError]) -> str:
    named = ((" ".join(filter(None, [e["code"], e["field"] and f"({e['field']})"])), e["message"]) for e in errors)
    return "; ".join(": ".join(filter(None, parts)) for parts in named)
