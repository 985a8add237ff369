"""A claim's reply tree and its windows. Both depend only on the set of nodes, not on their arrival order."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection

from claimwatch.schemas.messages import LARGE_THREAD_POSTS, Node, Revision, WindowedTree

_LOG_BUCKET_RATIO = math.log(1.05)
"""Above `LARGE_THREAD_POSTS`, the history has one row for each 5% of growth."""


class Tree:
    """The nodes of one claim, sorted by join time, with the root at index 0.

    A reply joins when both it and its anchor (its root, or else its parent) have been seen. The thread at any time is
    therefore a prefix of `nodes`, and equals the thread that would result if the input had ended at that time.

    Attributes:
        nodes: The sorted nodes.
        times: The join time of each node, in microseconds. Non-decreasing.
        parents: The index of each node's stated parent: 0 if it is not in `nodes`, and -1 for the root.
    """

    def __init__(self, claim_id: str, nodes: Collection[Node]) -> None:
        nodes_by_id = {alias: node for node in nodes for alias in node.aliases} | {node.id: node for node in nodes}
        root = nodes_by_id[claim_id]
        root_time = root.seen_at or 0
        join_times = {claim_id: root_time}
        for node in nodes:
            chain = []
            anchor: Node | None = node
            while anchor is not None and anchor.id not in join_times:
                join_times[anchor.id] = root_time
                chain.append(anchor)
                anchor = nodes_by_id.get(anchor.root_id or anchor.parent_id or claim_id)
            time = root_time if anchor is None else join_times[anchor.id]
            for descendant in reversed(chain):
                time = join_times[descendant.id] = max(time, descendant.seen_at or 0)

        del join_times[claim_id]
        sorted_replies = sorted(zip(join_times.values(), join_times, strict=True))
        self.nodes = [root, *(nodes_by_id[post_id] for _, post_id in sorted_replies)]
        self.times = [root_time, *(time for time, _ in sorted_replies)]
        indices_by_id = {alias: index for index, node in enumerate(self.nodes) for alias in node.aliases}
        indices_by_id |= {node.id: index for index, node in enumerate(self.nodes)}
        self.parents = [indices_by_id.get(node.parent_id or claim_id, 0) for node in self.nodes]
        self.parents[0] = -1

    def compute_windows(self, window: int, base: int) -> WindowedTree:
        """Split the history into windows of `window` microseconds, and find the first changed since version `base`."""
        times = self.times
        change_times = [time for node, time in zip(self.nodes, times, strict=True) if node.version > base]
        revision_times = []
        claim_deleted_at = 0
        for index, node in enumerate(self.nodes):
            for revision in node.revisions:
                if revision.cause == "moved":
                    time = times[0]
                else:
                    time = self.get_revision_time(index, revision, window)
                    revision_times.append(time)
                if revision.version > base:
                    change_times.append(time)
                if index == 0 and revision.cause == "delete" and base > 0:
                    claim_deleted_at = time  # Earlier rows cannot be rescored without the claim's text.

        event_times = sorted(times + revision_times) if revision_times else times
        as_of, sizes = [], []
        end = previous_size = 0
        while end < len(event_times):
            end = bisect_left(event_times, (event_times[end] // window + 1) * window, end)
            size = bisect_right(times, event_times[end - 1])
            if (
                size <= LARGE_THREAD_POSTS
                or end == len(event_times)
                or _get_size_bucket(size) > _get_size_bucket(previous_size)
            ):
                as_of.append(event_times[end - 1])
                sizes.append(size)
            previous_size = size

        changed_since = max(claim_deleted_at, min(change_times, default=event_times[-1])) // window * window
        post_ids = [node.id for node in self.nodes]
        post_versions = [node.last_modified_version for node in self.nodes]
        return WindowedTree(post_ids, post_versions, self.parents, window, as_of, sizes, changed_since)

    def get_revision_time(self, index: int, revision: Revision, window: int) -> int:
        """Return the time at which an edit or delete of `nodes[index]` takes effect in the history.

        A `revision` without a timestamp of its own is assigned to the window after the newest post that was stored at
        its version, so that it overwrites no row.
        """
        node = self.nodes[index]
        if revision.at is None or (revision.at == node.seen_at and revision.version > node.version):
            return (max(self.times[index], self._get_latest_join_time(revision.version)) // window + 1) * window
        return max(self.times[index], revision.at)

    def _get_latest_join_time(self, max_version: int) -> int:
        indices = (index for index in reversed(range(len(self.nodes))) if self.nodes[index].version <= max_version)
        return self.times[next(indices, 0)]


def _get_size_bucket(size: int) -> int:
    return int(math.log(size) / _LOG_BUCKET_RATIO) if size else -1
