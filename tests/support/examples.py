"""Synthetic posts, and a worker process that is observed through its HTTP port and log."""

import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.secured_servers import find_free_port, wait_until

_DIRECT_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_post(post_id, parent_id=None, minute=0, text=None, **fields):
    text = text or ("Is there a source for this?" if parent_id else f"Reports say that bridge {post_id} has closed")
    created_at = f"2024-05-01T{10 + minute // 60}:{minute % 60:02}:00Z"
    return {"id": post_id, "parent_id": parent_id, "created_at": created_at, "text": text, **fields}


def make_threads(prefix, thread_count, reply_count=3):
    """Return claims with the ids `{prefix}0`, ..., each followed by its replies `{prefix}0-1`, ..."""
    posts = []
    for claim_id in (f"{prefix}{index}" for index in range(thread_count)):
        posts.append(make_post(claim_id))
        posts += [make_post(f"{claim_id}-{number}", claim_id, 2 * number) for number in range(1, reply_count + 1)]
    return posts


class MonitoredWorker:
    """Runs `claimwatch agents` or `claimwatch scorer` with `--port` and `--log json`."""

    def __init__(self, deployment, log_directory, *arguments, **options):
        self.port = find_free_port()
        self.log_path = log_directory / f"{arguments[0]}-{self.port}.log"
        with self.log_path.open("w") as log_file:
            arguments = (*arguments, "--port", self.port, "--log", "json")
            self.process = deployment.start_command(*arguments, stdout=log_file, stderr=log_file, **options)

    def fetch_page(self, path):
        """Return the HTTP status and the body, or (None, "") if the worker is not listening yet."""
        try:
            with _DIRECT_OPENER.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            assert self.process.poll() is None, self.log_path.read_text()
            return None, ""

    def wait_until_ready(self):
        wait_until(lambda: self.fetch_page("/readyz")[0] == 200)
        return self

    def fetch_metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch_page("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return next((sample.value for sample in samples if sample.name == name and sample.labels == labels), None)

    def read_log_records(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]
