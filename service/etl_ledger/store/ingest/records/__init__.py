"""Bad records: the state of each rejected key."""
