"""A job may make the same mistake for a million rows, and is told of it once."""

import logging
from functools import lru_cache

log = logging.getLogger(__name__)


@lru_cache(maxsize=1000)
def warn_once(text: str) -> None:
    """`text` must hold no row's values."""
    log.warning("etl-ledger: %s", text)
