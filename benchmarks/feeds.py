"""The throughput of one feed process, and the lag of `watch`, on synthetic streams served on loopback.

    python benchmarks/feeds.py feed [--events 300000]
    python benchmarks/feeds.py watch [--seconds 600] [--rate 2000] [--mix subscribed|network]

Both run the real command on a local stack in a temporary home. The stream's server shares the machine's cores.
"""

import argparse
import asyncio
import itertools
import math
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
from aiohttp import web
from msgspec.json import encode

from claimwatch.infra.clients.postgres import Connection, fetch_scalar, open_database
from claimwatch.infra.local_stack.leases import lease_servers
from claimwatch.schemas.settings import Settings

EVENT_WEIGHTS_BY_MIX = {
    "subscribed": {"claim": 25, "reply": 25, "repost": 45, "delete": 5},
    "network": {"claim": 5, "reply": 5, "repost": 11, "delete": 1, "like": 78},
}
"""A feed subscribes to posts and reposts only, so `subscribed` is several times the work of `network` at one rate."""
_TEXT = """the a is was police say report bridge closed fire flood storm source really not true confirmed video photo
people city today breaking official claims after near school station update fake why who saw heard said yes no cat"""
_WORDS = _TEXT.split()
_POST_COLLECTION = "app.bsky.feed.post"
_TIME_PLACEHOLDER = b"@TIME@"
_CID = "bafyrei" + "a" * 52
_PROBE_DID = "did:plc:probe"
_IDLE_POLLS_AT_END = 15
"""A feed has finished when its cursor is unchanged for this many polls."""


def generate_jetstream_frames(mix: str, probe_interval: int) -> Iterator[bytes]:
    """Yield version 2 frames. Every `probe_interval`-th is a probe: a claim whose record key is its ordinal.

    Replies and reposts prefer threads that are already large.
    """
    rng, weights, placeholder = random.Random(1), EVENT_WEIGHTS_BY_MIX[mix], _TIME_PLACEHOLDER.decode()
    reply_targets: deque[tuple[dict[str, str], dict[str, str]]] = deque(maxlen=20_000)
    for index in itertools.count():
        (kind,) = rng.choices(list(weights), list(weights.values()))
        did, rkey = f"did:plc:{rng.randrange(10**6):024}", f"{index:013}"
        if index % probe_interval == 0:
            kind, did, rkey = "claim", _PROBE_DID, str(index // probe_interval)
        reference = {"cid": _CID, "uri": f"at://{did}/{_POST_COLLECTION}/{rkey}"}
        root, parent = rng.choice(reply_targets) if reply_targets else (reference, reference)
        collection = f"app.bsky.feed.{kind if kind in ('like', 'repost') else 'post'}"
        record: dict[str, Any] = {"$type": collection, "createdAt": placeholder}
        event = {"$type": "network.bsky.jetstream.subscribeEvents#commit", "seq": index + 1, "time": placeholder}
        event |= {"did": did, "rev": rkey, "collection": collection, "rkey": rkey}
        if kind == "delete":
            _, _, did, _, rkey = parent["uri"].split("/")
            event |= {"operation": "delete", "did": did.replace("probe", "none"), "rkey": rkey}  # Probes must remain.
        else:
            event |= {"operation": "create", "cid": _CID, "record": record}
        if kind in ("like", "repost"):
            record["subject"] = root
        elif kind != "delete":
            record |= {"langs": ["en"], "text": " ".join(rng.choices(_WORDS, k=rng.randint(5, 35)))}
            if kind == "reply":
                record["reply"] = {"root": root, "parent": parent}
                reply_targets.extend([(root, root), (root, reference)])
            else:
                reply_targets.append((reference, reference))
        yield encode({"$type": "message", "payload": event})


def generate_x_lines() -> Iterator[bytes]:
    """Yield lines of about 2 kB, each a reply that includes its parent and two profiles."""
    rng = random.Random(1)
    metrics = {"retweet_count": 1, "reply_count": 2, "like_count": 3, "quote_count": 0, "impression_count": 90}
    users = [{"id": str(user_id), "name": "Synthetic", "username": f"user{user_id}"} for user_id in (7, 8)]

    def make_tweet(tweet_id: str, root_id: str) -> dict[str, object]:
        url = {"expanded_url": f"https://example.org/{tweet_id}", "description": "Synthetic " * 30}
        return {
            "id": tweet_id,
            "edit_history_tweet_ids": [tweet_id],
            "conversation_id": root_id,
            "author_id": "7",
            "created_at": "2027-01-01T00:00:00.000Z",
            "lang": "en",
            "public_metrics": metrics,
            "text": " ".join(rng.choices(_WORDS, k=45)),
            "entities": {"urls": [url]},
        }

    for number in itertools.count(10**18, 2):
        root_id = str(number)
        parent, reply = make_tweet(root_id, root_id), make_tweet(str(number + 1), root_id)
        reply["referenced_tweets"] = [{"type": "replied_to", "id": root_id}]
        yield encode({"data": reply, "includes": {"users": users, "tweets": [parent]}}) + b"\r\n"


def serve_events(listener: socket.socket, platform: str, mix: str, event_count: int, rate: int) -> None:
    """Send `rate` events per second. If `rate` is 0, generate them in advance and send them as fast as possible."""
    generator = generate_x_lines() if platform == "x" else generate_jetstream_frames(mix, rate or event_count)
    events = itertools.islice(generator, event_count)
    if not rate:
        events = itertools.islice(list(events), event_count)

    async def stream_events(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse() if platform == "x" else web.WebSocketResponse(protocols=["xrpc.v1.json"])
        await response.prepare(request)
        start_time, batch_size = time.time(), max(1, rate // 50) if rate else 200
        with suppress(ConnectionError):
            for batch_index, batch in enumerate(itertools.batched(events, batch_size, strict=False)):
                # Event times follow the schedule, so that a slow reader shows as lag.
                event_time = start_time + batch_index * batch_size / rate if rate else time.time()
                await asyncio.sleep(event_time - time.time())
                iso_time = datetime.fromtimestamp(event_time, UTC).isoformat().encode()
                if isinstance(response, web.WebSocketResponse):
                    for event in batch:
                        await response.send_frame(event.replace(_TIME_PLACEHOLDER, iso_time), web.WSMsgType.TEXT)
                else:
                    await response.write(b"".join(batch))
            await asyncio.Event().wait()  # Keep the connection open.
        return response

    app = web.Application()
    app.router.add_get("/{path:(2/|xrpc/network).*}", stream_events)
    web.run_app(app, sock=listener, print=None)


@contextmanager
def start_server(platform: str, mix: str, event_count: int, rate: int = 0) -> Iterator[str]:
    """Run `serve_events` in a child process, and yield its URL once it responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, platform, mix, event_count, rate)
        process = get_context("spawn").Process(target=serve_events, args=arguments, daemon=True)
        process.start()
        try:
            with socket.create_connection(listener.getsockname()) as client:
                client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                client.recv(1)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


@contextmanager
def start_command(settings: Settings, *arguments: str) -> Iterator[psutil.Process]:
    """Run a `claimwatch` command until the block ends. If it fails, exit with its standard error."""
    environment = os.environ | settings.to_environment() | {"CLAIMWATCH_X_TOKEN": "synthetic", "no_proxy": "*"}
    with tempfile.TemporaryFile() as log_file:
        command = [sys.executable, "-P", "-m", "claimwatch", *arguments]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=log_file)
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            if process.wait():
                log_file.seek(0)
                sys.exit(log_file.read().decode())


def is_running(process: psutil.Process) -> bool:
    return bool(process.status() != psutil.STATUS_ZOMBIE)


def measure_feeds(settings: Settings, connection: Connection, event_count: int) -> None:
    """Time each feed from its first saved cursor to its last. X's cursor is the arrival time of its last line."""
    keywords = ",".join(["flood", *(f"word{index}" for index in range(19))])
    arguments_by_title = {
        "`bluesky`": ["bluesky"],
        "`bluesky`, 20 keywords": ["bluesky", "-k", keywords],
        "`bluesky --record raw.zst`": ["bluesky", "--record", f"{settings.home}/raw.zst"],
        "`x`, 2 kB lines": ["x"],
    }
    query = "select sequence, saved_at from feed_cursors where source = %s and reached_at is not null"
    print("| feed | events/s | events per second of CPU | peak MB |\n|---|--:|--:|--:|")
    for title, arguments in arguments_by_title.items():
        source = uuid.uuid4().hex
        with (
            start_server(arguments[0], "subscribed", event_count) as url,
            start_command(settings, "feed", *arguments, "--url", url, "--source", source, "--stall", "1h") as process,
        ):
            first_cursor = None
            while is_running(process) and not (first_cursor := connection.execute(query, (source,)).fetchone()):
                time.sleep(0.01)
            initial_cpu_seconds = sum(process.cpu_times()[:2])
            last_cursor, peak_bytes, idle_poll_count = first_cursor, 0, 0
            while is_running(process) and idle_poll_count < _IDLE_POLLS_AT_END:
                time.sleep(0.1)
                previous_cursor, last_cursor = last_cursor, connection.execute(query, (source,)).fetchone()
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                idle_poll_count = idle_poll_count + 1 if last_cursor == previous_cursor else 0
            cpu_seconds = sum(process.cpu_times()[:2]) - initial_cpu_seconds
        if not (first_cursor and last_cursor) or last_cursor[0] not in (None, event_count):
            sys.exit(f"The cursor of {title} stopped before event {event_count:,}.")
        if last_cursor == first_cursor:
            sys.exit(f"{title} saved only one cursor for {event_count:,} events. Increase --events.")
        timed_count, seconds = event_count - (first_cursor[0] or 0), (last_cursor[1] - first_cursor[1]).total_seconds()
        rates = f"{timed_count / seconds:,.0f} | {timed_count / cpu_seconds:,.0f}"
        print(f"| {title} | {rates} | {peak_bytes / 2**20:.0f} |", flush=True)


def measure_watch(settings: Settings, connection: Connection, seconds: int, rate: int, mix: str) -> None:
    """Send one probe claim per second, and measure its lag from its event time until its verdict is readable."""
    query = "select extract(epoch from clock_timestamp() - as_of)::float8 from verdict_history where claim_id = %s"
    lag_by_probe: dict[int, float] = {}
    with (
        start_server("bluesky", mix, seconds * rate, rate) as url,
        start_command(settings, "watch", "bluesky", "--url", url, "--stall", "1h") as process,
    ):
        deadline = time.monotonic() + 3 * seconds + 120
        while len(lag_by_probe) < seconds and is_running(process) and time.monotonic() < deadline:
            time.sleep(0.1)
            pending_probes = (probe for probe in range(seconds) if probe not in lag_by_probe)
            for probe in list(itertools.islice(pending_probes, 8)):
                claim_id = f"at://{_PROBE_DID}/{_POST_COLLECTION}/{probe}"
                if (lag := fetch_scalar(connection, query, claim_id)) is not None:
                    lag_by_probe[probe] = lag
        resident_bytes = sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    post_count = fetch_scalar(connection, "select count(*) from posts")
    print(f"{rate:,} events/s ({mix}) for {seconds} s: {post_count:,} posts.")
    print(f"{len(lag_by_probe)} of {seconds} probe claims scored.")
    print(f"The feed and the workers use {resident_bytes / 2**20:,.0f} MB at the end.\n")
    print("| seconds | median lag, s | longest, s |\n|---|--:|--:|")
    for probes in itertools.batched(range(seconds), math.ceil(seconds / 5), strict=False):
        lags = [lag_by_probe.get(probe, math.inf) for probe in probes]
        print(f"| {probes[0]} to {probes[-1] + 1} | {statistics.median(lags):.1f} | {max(lags):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["feed", "watch"])
    parser.add_argument("--events", type=int, default=300_000, help="feed: the number of events to send")
    parser.add_argument("--seconds", type=int, default=600, help="watch: the duration of the stream")
    parser.add_argument("--rate", type=int, default=2000, help="watch: events per second")
    parser.add_argument("--mix", choices=list(EVENT_WEIGHTS_BY_MIX), default="subscribed", help="watch: event kinds")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        lease_servers(Path(home), ["kafka", "postgres"], lambda _: None) as addresses,
    ):
        settings = Settings(kafka=addresses["kafka"], database=addresses["postgres"], home=home)
        with open_database(settings) as connection:
            if arguments.benchmark == "feed":
                measure_feeds(settings, connection, arguments.events)
            else:
                measure_watch(settings, connection, arguments.seconds, arguments.rate, arguments.mix)


if __name__ == "__main__":
    main()
