"""Downloads and runs a local Kafka and PostgreSQL. `leases` is the entry point."""
