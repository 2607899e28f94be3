"""Getting a job's events to Kafka without holding the job up or losing any."""
