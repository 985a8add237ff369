"""Runs the dashboard: the HTTP server, the throughput sampler, and a `stories` child process."""

import socket
from functools import partial
from threading import Event

import uvicorn

from claimwatch.pipeline.console.output import log_progress
from claimwatch.pipeline.dashboard.api import create_app
from claimwatch.pipeline.queries.health import HealthMonitor
from claimwatch.pipeline.runtime.lifecycle import run_loops
from claimwatch.pipeline.runtime.subprocesses import WorkerProcesses
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.settings import Settings

_SHUTDOWN_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.2


def create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise ClaimwatchError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_dashboard(settings: Settings, listener: socket.socket, token: str | None, stop_event: Event) -> None:
    """Serve requests on `listener` until `stop_event` is set or the child process exits."""
    monitor = HealthMonitor(settings)
    config = uvicorn.Config(
        create_app(settings, monitor, token),
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    url_host = f"[{host}]" if ":" in host else host
    with WorkerProcesses(settings, ["stories"]) as workers:

        def monitor_workers() -> None:
            log_progress(f"The dashboard is at http://{url_host}:{port}/ . Ctrl-C stops it.")
            try:
                while not stop_event.wait(_POLL_INTERVAL_SECONDS):
                    workers.check_running()
            finally:
                server.should_exit = True

        run_http_server = partial(server.run, [listener])
        run_loops([monitor_workers, run_http_server, partial(monitor.sample_item_counts, stop_event)], stop_event)
