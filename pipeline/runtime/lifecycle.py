"""Logging, signal handling and thread supervision for long-running commands.

These functions change process-wide state, so only process entry points call them.
"""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from claimwatch.pipeline.console.output import escape_for_terminal, format_json_line, progress_logger

ORPHAN_EXIT_TIMEOUT_SECONDS = 8


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_format_time(record)} {record.levelname.lower()}: {escape_for_terminal(record.getMessage())}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _format_time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        return format_json_line(fields)


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def configure_logging(as_json: bool, quiet: bool) -> None:
    """Log to standard error, at WARNING level if `quiet` and otherwise at INFO.

    Libraries log only at CRITICAL, because Faust and its Kafka client report each retry as an error.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.CRITICAL, force=True)
    logging.getLogger("claimwatch").setLevel(logging.WARNING if quiet else logging.INFO)
    if as_json:
        progress_logger.handlers = [handler]
    logging.captureWarnings(True)


def install_stop_handlers(is_child: bool = False) -> threading.Event:
    """Return an event that SIGTERM or SIGINT sets. Repeating the signal terminates the process.

    If `is_child`, the event is also set when the parent closes standard input, and the process exits at most
    `ORPHAN_EXIT_TIMEOUT_SECONDS` later.
    """
    stop_event = threading.Event()

    def handle_signal(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        threading.Thread(target=stop_event.set).start()  # The interrupted thread may hold the event's lock.

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop_event.set()
        time.sleep(ORPHAN_EXIT_TIMEOUT_SECONDS)
        os._exit(1)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_signal)
    if is_child:
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        threading.Thread(target=watch_parent, daemon=True).start()
    return stop_event


def run_loops(loops: Sequence[Callable[[], None]], stop_event: threading.Event) -> None:
    """Run `loops[0]` in this thread and each other loop in its own, and block until all return.

    `stop_event` is set when any loop returns or raises. The first exception is re-raised.
    """
    errors: list[Exception] = []

    def run_loop(loop: Callable[[], None]) -> None:
        try:
            loop()
        except Exception as error:
            errors.append(error)
        finally:
            stop_event.set()

    # The caches contain millions of objects and no cycles, and each full collection would traverse them all.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    threads = [threading.Thread(target=run_loop, args=[loop], daemon=True) for loop in loops[1:]]
    for thread in threads:
        thread.start()
    run_loop(loops[0])
    for thread in threads:
        thread.join()
    gc.unfreeze()  # Native libraries report frozen objects as leaks at exit.
    if errors:
        raise errors[0]
