"""The Prometheus metrics of a worker. docs/operations.md lists them."""

import threading

from prometheus_client import Counter, Gauge, Histogram

from claimwatch.schemas.messages import OUTCOMES

_SIZE_BUCKETS = [4**power for power in range(10)]
_DURATION_BUCKETS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 3600]

STARTED = threading.Event()
"""Set once the worker has reached its servers and is consuming."""

ITEMS = Counter("claimwatch_items", "Items taken in, by what became of them.", ["outcome"])
FED_ITEMS = Counter("claimwatch_fed_items", "Items that a feed has sent to Kafka.")
VERDICTS = Counter("claimwatch_verdicts", "Rows written to the verdict history.")
ENCODED_POSTS = Counter("claimwatch_encoded_posts", "Posts put through the model's encoder.")
BATCH_RECORDS = Histogram("claimwatch_batch_records", "Kafka records in a batch.", ["stage"], buckets=_SIZE_BUCKETS)
BATCH_SECONDS = Histogram("claimwatch_batch_seconds", "Time spent on a batch.", ["stage"], buckets=_DURATION_BUCKETS)
BATCH_POSTS = Histogram("claimwatch_scorer_batch_posts", "Posts in the threads scored together.", buckets=_SIZE_BUCKETS)
VERDICT_DELAY_SECONDS = Histogram(
    "claimwatch_verdict_delay_seconds", "From a post reaching Kafka to its verdict.", buckets=_DURATION_BUCKETS
)
WAITING_STAGES = Gauge("claimwatch_waiting_for_server", "Stages that are waiting for Kafka or Postgres to come back.")
LAG_RECORDS = Gauge("claimwatch_lag_records", "Kafka records that a stage's whole group has yet to commit.", ["stage"])
SERVER_UP = Gauge("claimwatch_server_up", "1 if the server answered this worker's last probe.", ["server"])
PRUNED_CLAIMS = Counter("claimwatch_pruned_claims", "Threads removed by retention.")
RETENTION_SECONDS = Gauge(
    "claimwatch_retention_seconds", "How long idle live threads are kept, after any limit of size.", ["kind"]
)

for _outcome in OUTCOMES:
    ITEMS.labels(_outcome)  # Prometheus computes no increase for a series that starts above 0.
