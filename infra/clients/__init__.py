"""Kafka and Postgres clients, retries and metrics."""
