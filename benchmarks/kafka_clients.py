"""Compares librdkafka with kafka-python on the data path, by replaying an archive with each in turn.

python -m benchmarks.kafka_clients PHEME [--repeats 3]
"""

import argparse
import statistics
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks import deployment

_COMMANDS = {
    "confluent-kafka": deployment.CLAIMWATCH_COMMAND,
    "kafka-python": [sys.executable, "-m", "benchmarks.kafka_python_cli"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rates: dict[str, list[float]] = {client: [] for client in _COMMANDS}
    for _ in range(arguments.repeats):
        for client, command in _COMMANDS.items():
            with patch.object(deployment, "CLAIMWATCH_COMMAND", command), deployment.start_deployment() as instance:
                measurement = instance.measure_replay(arguments.archive)
            rates[client].append(measurement.posts_per_second)
            print(f"{client}: {measurement.posts_per_second:,.0f} posts/s\n{measurement.format_process_usage()}")
    ratios = [native / pure for native, pure in zip(*rates.values(), strict=True)]
    print(f"confluent-kafka is {statistics.median(ratios):.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
