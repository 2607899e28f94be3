"""Poll, decode, store, commit."""
