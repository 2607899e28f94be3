"""Recorded OpenLineage events, told to the store on a simulated clock."""

import json
from datetime import datetime

from etl_ledger.adapters import openlineage
from tests.recorded import recorded


def events_of(name, job=None):
    """Those of one job and its children, in the order in which they arrived."""
    found = map(json.loads, recorded(name).splitlines())
    return [event for event in found if job in (None, event["job"]["name"].partition(".")[0])]


def tell(night, events, first_at=0, apart=1, late=lambda status: 0):
    """Their times keep their order, but are spread out from `first_at`. One that the night has had before stays."""
    seconds = vars(night).setdefault("told", {})
    moments = [datetime.fromisoformat(event["eventTime"]) for event in events]
    for number, moment in enumerate(sorted(set(moments) - seconds.keys())):
        seconds[moment] = first_at + number * apart
    arrives = first_at
    for event, moment in zip(events, moments, strict=True):
        arrives = max(arrives, seconds[moment])
        for status in openlineage.decode(json.dumps(event).encode(), moment):
            night.send(status, seconds[moment], arrives=arrives + late(status))
