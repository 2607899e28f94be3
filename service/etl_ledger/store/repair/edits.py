"""What a person asks to send back, however they said it."""

from collections.abc import Mapping
from typing import NamedTuple


class Edit(NamedTuple):
    """One bad record, and the values to change in its row. No values sends it back as it is."""

    record_id: bytes | None
    values: Mapping[str, str | None] = {}  # as a person types them; None is null
    seen: bytes | None = None  # the start of keys.row_digest of the row that they were looking at
    place: str | None = None  # such as "line 7", for messages
    refusal: str | None = None  # why it cannot go, where its reader has found that already; it quotes no value
    whole: bool = False  # they had the rejected row before them, and mean each value that they have left as it was
