"""Kafka client configuration, topics and the schema registry."""
