"""Events to and from bytes. `wire.py` is the one entry point that decodes a Kafka message."""
