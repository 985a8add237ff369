"""Sends an archive through Kafka in time order, and waits for its last verdict."""
