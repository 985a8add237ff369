"""Machine-learning models. Imports no Kafka or Postgres client, and runs on Python 3.12."""
