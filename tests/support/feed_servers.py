"""Loopback servers that implement Jetstream, Bluesky's AppView and X's streams, with injectable faults."""

import asyncio
import itertools
import json
import threading
import time
from collections import defaultdict, deque
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web

from claimwatch.schemas.timestamps import SECOND, get_current_microseconds

POST_COLLECTION = "app.bsky.feed.post"
V2_METHOD = "network.bsky.jetstream.subscribeEvents"
X_TOKEN = "AAAA-synthetic%2Ftoken"


def format_iso_time(microseconds):
    timestamp = datetime.fromtimestamp(microseconds // SECOND, UTC).replace(microsecond=microseconds % SECOND)
    return timestamp.isoformat().replace("+00:00", "Z")


def make_uri(key):
    return f"at://did:plc:ann/{POST_COLLECTION}/{key}"


def make_post_event(key, text="so?", root=None, parent=None, operation="create", **record_fields):
    """Return a Jetstream version 1 event without `time_us`. `key`, `root` and `parent` are record keys."""
    record = {"$type": POST_COLLECTION, "text": text, "createdAt": "2024-01-01T00:00:00Z", "langs": ["en"]}
    record |= record_fields
    if root is not None:
        parent = root if parent is None else parent
        record["reply"] = {"root": {"uri": make_uri(root)}, "parent": {"uri": make_uri(parent)}}
    commit = {"operation": operation, "collection": POST_COLLECTION, "rkey": str(key), "record": record}
    return {"did": "did:plc:ann", "kind": "commit", "commit": commit}


def make_repost_event(key, subject_key):
    record = {"subject": {"uri": make_uri(subject_key)}}
    commit = {"operation": "create", "collection": "app.bsky.feed.repost", "rkey": str(key), "record": record}
    return {"did": "did:plc:bob", "kind": "commit", "commit": commit}


def make_delete_event(key):
    commit = {"operation": "delete", "collection": POST_COLLECTION, "rkey": str(key)}
    return {"did": "did:plc:ann", "kind": "commit", "commit": commit}


def make_tweet_line(tweet_id, root=None):
    """Return one line of an X v2 stream."""
    data = {"id": str(tweet_id), "text": f"post {tweet_id}", "author_id": "7", "conversation_id": str(root or tweet_id)}
    if root:
        data["referenced_tweets"] = [{"type": "replied_to", "id": str(root)}]
    return json.dumps({"data": data | {"created_at": "2024-01-01T00:00:00.000Z"}}).encode() + b"\r\n"


class LoggedRequest(NamedTuple):
    time: float
    path: str
    query: dict[str, str]


class LoopbackServer:
    """An HTTP server in a background thread. Subclasses implement `handle_request`."""

    def __init__(self):
        self.requests = []
        self._queued_errors = deque()
        self._loop = asyncio.new_event_loop()
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._dispatch_request)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def enqueue_error(self, status, headers=None, body=None, path_suffix=""):
        """Respond with `status` to the next request whose path ends in `path_suffix`, after any earlier errors."""
        self._queued_errors.append((path_suffix, status, headers, body or {}))

    def list_requests(self, path_suffix):
        return [request for request in self.requests if request.path.endswith(path_suffix)]

    async def _dispatch_request(self, request):
        self.requests.append(LoggedRequest(time.time(), request.path, request.query))
        if self._queued_errors and request.path.endswith(self._queued_errors[0][0]):
            _, status, headers, body = self._queued_errors.popleft()
            return web.json_response(body, status=status, headers=headers)
        try:
            return await self.handle_request(request)
        except ConnectionError:
            return web.Response()


class BlueskyServer(LoopbackServer):
    """Serves Jetstream from `events`, and the AppView from the posts passed to `index_posts`."""

    def __init__(self):
        self.protocol_versions = (1, 2)
        self.events = []
        self.oldest_index = 0
        """The events before this index have expired."""
        self.first_sequence = 1
        self.faults = deque()
        """One (kind, event count) per connection. After that many events the connection closes (`drop`), sends only
        pings (`stall`) or sends an error frame (`error`); `repeat` sends each of them twice and then closes."""
        self.subscriber_count = 0
        self._indexed_posts = {}
        """Maps a URI to its record and its index time."""
        super().__init__()

    def emit_events(self, *events, timestamp=None):
        """Append `events` with strictly increasing times, from `timestamp` or from now."""
        for event in events:
            min_time = self.events[-1]["time_us"] + 1 if self.events else 0
            self.events.append(event | {"time_us": max(timestamp or get_current_microseconds(), min_time)})

    def index_posts(self, *events):
        """Add posts to the AppView, with index times one second apart from Unix time 1,700,000,000."""
        for event in events:
            indexed_at = (1_700_000_000 + len(self._indexed_posts)) * SECOND
            self._indexed_posts[make_uri(event["commit"]["rkey"])] = event["commit"]["record"], indexed_at

    async def handle_request(self, request):
        if request.path == "/xrpc/app.bsky.feed.getPostThread":
            if request.query["uri"] not in self._indexed_posts:
                return web.json_response({"error": "NotFound", "message": "Post not found"}, status=400)
            depth = min(int(request.query["depth"]), 10)
            return web.json_response({"thread": self._build_thread_view(request.query["uri"], depth)})
        if request.path == "/xrpc/com.atproto.identity.resolveHandle":
            if request.query["handle"] != "ann.test":
                return web.json_response({"error": "InvalidRequest", "message": "Unable to resolve handle"}, status=400)
            return web.json_response({"did": "did:plc:ann"})
        version = {"/subscribe": 1, f"/xrpc/{V2_METHOD}": 2}.get(request.path)
        if version not in self.protocol_versions:
            return web.Response(status=404)
        if version == 2 and "wantedCollections" in request.query:
            return web.json_response({"error": "InvalidRequest"}, status=400)
        return await self._stream_events(request, version)

    def _build_thread_view(self, uri, depth):
        record, indexed_at = self._indexed_posts[uri]
        reply_uris = [
            other_uri
            for other_uri, (other_record, _) in self._indexed_posts.items()
            if other_record.get("reply", {}).get("parent", {}).get("uri") == uri
        ]
        post = {"uri": uri, "author": {"handle": "ann.test"}, "record": record}
        post |= {"indexedAt": format_iso_time(indexed_at), "replyCount": len(reply_uris)}
        view = {"$type": "app.bsky.feed.defs#threadViewPost", "post": post}
        if depth:
            view["replies"] = [self._build_thread_view(reply_uri, depth - 1) for reply_uri in reply_uris]
        return view

    async def _stream_events(self, request, version):
        cursor, index, is_cursor_expired = int(request.query.get("cursor", 0)), len(self.events), False
        if cursor >= 10**15:
            index = next((i for i, event in enumerate(self.events) if event["time_us"] >= cursor), index)
            index, is_cursor_expired = max(index, self.oldest_index), index < self.oldest_index
        elif cursor:
            index = min(cursor - self.first_sequence, index)
            if index < self.oldest_index:
                return web.json_response({"error": "CursorTooOld", "message": "below the floor"}, status=400)
        collections = request.query.getall("wantedCollections" if version == 1 else "collections", None)
        socket = web.WebSocketResponse(protocols=["xrpc.v1.json"], compress=False)
        await socket.prepare(request)
        if is_cursor_expired and version == 2:
            notice = {"$type": f"{V2_METHOD}#info", "name": "OutdatedCursor"}
            await socket.send_json({"$type": "message", "payload": notice})
        fault, remaining_count = self.faults.popleft() if self.faults else (None, -1)
        self.subscriber_count += 1
        try:
            while remaining_count:
                if index == len(self.events):
                    await asyncio.sleep(0.005)
                    continue
                event = self.events[index]
                if not collections or "commit" not in event or event["commit"]["collection"] in collections:
                    for _ in range(2 if fault == "repeat" else 1):
                        await socket.send_json(event if version == 1 else self._to_v2_frame(event, index))
                    remaining_count -= 1
                index += 1
            while fault == "stall":
                await socket.ping()
                await asyncio.sleep(0.05)
            if fault == "error":
                await socket.send_json({"$type": "error", "error": "ConsumerTooSlow", "message": "keep up"})
                await asyncio.sleep(60)
            request.transport.close()
        finally:
            self.subscriber_count -= 1
        return socket

    def _to_v2_frame(self, event, index):
        kind = event["kind"]
        header = {"$type": f"{V2_METHOD}#{kind}", "seq": index + self.first_sequence, "did": event["did"]}
        body = event["commit"] if kind == "commit" else {kind: event[kind]}
        return {"$type": "message", "payload": header | {"time": format_iso_time(event["time_us"])} | body}


class XServer(LoopbackServer):
    """Serves X's v2 streams and the rules endpoint."""

    def __init__(self):
        self.scripts = defaultdict(deque)
        """The steps of each stream, keyed by its path and partition, such as `tweets/firehose3`. A step is bytes to
        send, `drop`, `stall`, or None for a keep-alive. A stream with no steps left sends keep-alives."""
        self.rules = {}
        self._rule_ids = itertools.count(100)
        super().__init__()

    async def handle_request(self, request):
        if (authorization := request.headers.get("Authorization")) != f"Bearer {X_TOKEN}":
            return web.json_response({"title": "Unauthorized", "detail": f"Not valid: {authorization}"}, status=401)
        if request.path.endswith("/rules"):
            body = self._update_rules(await request.json()) if request.body_exists else self._get_rules_page(request)
            return web.json_response(body)
        stream_path = request.path.removeprefix("/2/").removesuffix("/stream")
        script = self.scripts[stream_path + request.query.get("partition", "")]
        response = web.StreamResponse()
        response.enable_chunked_encoding()
        await response.prepare(request)
        while (step := script.popleft() if script else None) != "drop":
            await (asyncio.sleep(60) if step == "stall" else response.write(step or b"\r\n"))
            await asyncio.sleep(0.002 if step else 0.05)
        request.transport.close()
        return response

    def _get_rules_page(self, request):
        rules, start = list(self.rules.values()), int(request.query.get("pagination_token", 0))
        end = start + 2
        meta = {"next_token": str(end)} if rules[end:] else {}
        return {"meta": meta} | ({"data": rules[start:end]} if rules else {})

    def _update_rules(self, changes):
        for rule in changes.get("add", ()):
            if " AND " in rule["value"]:
                error = {"value": rule["value"], "title": "UnprocessableEntity", "details": ["Ambiguous AND"]}
                return {"errors": [error]}
            rule_id = str(next(self._rule_ids))
            self.rules[rule_id] = rule | {"id": rule_id}
        for rule_id in changes.get("delete", {}).get("ids", ()):
            del self.rules[rule_id]
        return {"meta": {}}
