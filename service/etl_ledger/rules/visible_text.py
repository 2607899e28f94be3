"""Spell out what cannot be seen in a value, since it is often why the row was rejected; and read that spelling back."""

import re

SPACE = "␣"
MARK = re.compile(f"{SPACE}|⟨U\\+([0-9A-F]{{4,5}})⟩")

# Controls, every space but U+0020, and what Unicode lets a font draw as nothing.
_UNSEEN = (
    "\x00-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f\u2028-\u202f"
    "\u205f-\u206f\u2800\u3000\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_ONE_UNSEEN = re.compile(f"[{_UNSEEN}]")


def visible(text: str) -> str:
    """One line, with `␣` for each space at an end, and such as `⟨U+00A0⟩` for each invisible character."""
    rest = text.lstrip(" ")
    inner = rest.rstrip(" ")
    spelt = _ONE_UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", inner)
    return SPACE * (len(text) - len(rest)) + spelt + SPACE * (len(rest) - len(inner))


def from_visible(text: str) -> str:
    """The text that `visible` would spell so. A mark that it never writes stays as it is."""

    def meant(mark: re.Match[str]) -> str:
        character = chr(int(mark[1], 16)) if mark[1] else " "
        return character if character == " " or _ONE_UNSEEN.match(character) else mark[0]

    return MARK.sub(meant, text)


def as_it_looks(text: str) -> str:
    """What a person would type who saw it elsewhere: with no invisible character, and single plain spaces."""
    return " ".join(_ONE_UNSEEN.sub(lambda found: " " if found[0].isspace() else "", text).split())
