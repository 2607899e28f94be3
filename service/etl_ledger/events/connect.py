"""How the store and the rules know a reject that was one of Kafka Connect's dead letters.

Its `occurred_at` is the source record's timestamp, which says little of when it failed, and may differ each time
that Connect writes it. So it is identified by its job and `event_id` alone.
"""

# A connector has no runs. All of its rejects go in this one, which has no status and so is never LOST or overdue.
CONNECT_RUN = "kafka-connect"
# An attribute that holds the message's timestamp where that is no time to believe. `occurred_at` is then its reading.
UNDATED = "connect.unusable_timestamp"
