"""The JSON API: reads, people's decisions, and the endpoints that take events."""
