"""Database URLs as people write them for libpq."""

import re

from sqlalchemy import URL, make_url

_PARTS = re.compile(r"(?P<start>postgres[\w+]*://(?:[^/?]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<rest>[/?].*)?", re.DOTALL)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")


def parse(text: str) -> URL:
    """As `make_url`, which does not take `host1:5432,host2:5432`. Raises ValueError or ArgumentError."""
    if not (parts := _PARTS.fullmatch(text)):
        return make_url(text)
    hosts = [host for each in parts["hosts"].split(",") if (host := _HOST.fullmatch(each.strip()))]
    if len(hosts) <= parts["hosts"].count(","):
        raise ValueError("give each host as name or name:port")
    url = make_url(parts["start"] + (parts["rest"] or ""))
    return url.update_query_dict(
        {
            "host": ",".join(host["ipv6"] or host["name"] for host in hosts),
            "port": ",".join(host["port"] or str(url.query.get("port", 5432)) for host in hosts),
            # Or the first that answers would do, even a standby.
            "target_session_attrs": url.query.get("target_session_attrs", "read-write"),
        }
    )
