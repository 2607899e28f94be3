"""Event types, wire formats and the run-state rule. No database and no Kafka."""
