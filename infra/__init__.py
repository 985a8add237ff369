"""The local Kafka and Postgres servers, and the clients of both."""
