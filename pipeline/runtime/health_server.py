"""A worker's HTTP server: /metrics for Prometheus, and /healthz and /readyz for an orchestrator."""

import socket
import threading
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from claimwatch.infra.clients import metrics
from claimwatch.infra.clients.kafka_admin import Cluster
from claimwatch.infra.clients.kafka_offsets import get_consumer_lags
from claimwatch.infra.clients.postgres import connect_database
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

_PROBE_INTERVAL_SECONDS = 5


def start_health_server(settings: Settings, host: str, port: int, stop_event: threading.Event) -> None:
    """Serve on `host` and `port` in daemon threads, until the process exits.

    /healthz always succeeds, because a worker exits on any fault that a restart could fix. /readyz succeeds while the
    worker is consuming and both servers answer its probes.
    """
    probes: dict[str, Callable[[], None]] = {
        "kafka": _KafkaProbe(settings),
        "postgres": partial(_probe_postgres, settings),
    }
    probe_errors = dict.fromkeys(probes, "not asked yet")

    def get_unready_reason() -> str:
        if stop_event.is_set():
            return "stopping"
        if not metrics.STARTED.is_set():
            return "starting"
        return ", ".join(f"{server_name}: {error}" for server_name, error in probe_errors.items() if error)

    def run_probe(server_name: str) -> None:
        metrics.STARTED.wait()
        while not stop_event.is_set():
            try:
                probes[server_name]()
                probe_errors[server_name] = ""
            except ClaimwatchError, psycopg.Error:
                probe_errors[server_name] = "no answer"
            metrics.SERVER_UP.labels(server_name).set(not probe_errors[server_name])
            stop_event.wait(_PROBE_INTERVAL_SECONDS)

    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server = _HealthServer(host, port, get_unready_reason)
    except OSError as error:
        raise ClaimwatchError(f"Cannot listen on {host}:{port}: {error.strerror}. Use another --port.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for server_name in probes:
        threading.Thread(target=run_probe, args=[server_name], daemon=True).start()


class _HealthServer(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, get_unready_reason: Callable[[], str]) -> None:
        """`get_unready_reason` returns an empty string while the worker is ready."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.get_unready_reason = get_unready_reason
        super().__init__((host, port), _RequestHandler)

    def handle_error(self, *_: object) -> None:
        """Ignore client disconnects. The default prints a traceback, which would corrupt a JSON log."""


class _RequestHandler(BaseHTTPRequestHandler):
    server: _HealthServer
    timeout = 10

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._send_body(200, generate_latest(), CONTENT_TYPE_LATEST)
            case "/readyz" if reason := self.server.get_unready_reason():
                self._send_body(503, f"{reason}\n".encode())
            case "/healthz" | "/readyz":
                self._send_body(200, b"ok\n")
            case _:
                self._send_body(404, b"Try /metrics, /healthz or /readyz.\n")

    def _send_body(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log."""


def _probe_postgres(settings: Settings) -> None:
    with connect_database(settings) as connection:
        connection.execute("select 1")  # A pooler accepts connections while its server is down.


class _KafkaProbe:
    """Updates the lag metric, reusing one connection until a request fails."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster: Cluster | None = None

    def __call__(self) -> None:
        try:
            self._cluster = self._cluster or Cluster(self._settings)
            for stage, lag in get_consumer_lags(self._cluster).items():
                metrics.LAG_RECORDS.labels(stage).set(lag)
        except ClaimwatchError:
            if self._cluster:
                self._cluster.close()
            self._cluster = None
            metrics.LAG_RECORDS.clear()  # A stale value would be mistaken for the current lag.
            raise
