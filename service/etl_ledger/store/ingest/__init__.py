"""The one transaction that stores a batch of events (`write.py`), and all that it derives."""
