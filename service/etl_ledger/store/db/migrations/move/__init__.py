"""The part of revision 0002 that is too long for one transaction: rejects and bad records go into the narrow tables.

The old tables stay whole and read-only under their own names while they are copied, so that a user's query gets the
full answer throughout. One transaction then puts the views in their place. steps.py has the order.
"""

VIEWS = ("rejects", "bad_records")  # the names of the old tables, which the views take


def set_aside(table: str) -> str:
    return f"{table}_0001"
