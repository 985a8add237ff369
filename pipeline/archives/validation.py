"""Validation across all records of an archive, for defects that no single record shows."""

from collections.abc import Callable, Collection, Iterator, Sequence

from claimwatch.pipeline.archives.ambiguities import AmbiguityDetector
from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.id_collisions import IdCollisionDetector
from claimwatch.pipeline.console.progress import open_progress_bar
from claimwatch.schemas.items import Item, Post

type StoredPostLookup = Callable[[str, Collection[str]], Sequence[Post]]
"""Takes a source and post ids, and returns those posts that the source has already stored."""

_STORED_INPUT_INDEX = -1


def iter_validated_batches(
    archive: Archive, get_stored_posts: StoredPostLookup = lambda source, post_ids: ()
) -> Iterator[tuple[str, list[Item]]]:
    """Yield the batches of `archive`, and report progress.

    Raises:
        ClaimwatchError: Possibly after the last batch, so the caller must persist nothing until iteration ends.
    """
    collision_detector, ambiguity_detector = IdCollisionDetector(), AmbiguityDetector()
    item_count = 0
    with open_progress_bar("Reading") as update_progress:
        for source, items in archive:
            collision_detector.observe_items(source, items, len(archive.inputs))
            ambiguity_detector.observe_items(source, items)
            yield source, items
            item_count += len(items)
            update_progress(archive.read_bytes, archive.total_bytes, f"{item_count:,} items")
    collision_detector.check_collisions("each other")
    for source, sampled_posts in list(collision_detector.samples.items()):
        collision_detector.observe_items(source, get_stored_posts(source, sampled_posts), _STORED_INPUT_INDEX)
    collision_detector.check_collisions("those of posts that are already stored")
    ambiguity_detector.check_sentinel_parents(lambda source, post_id: bool(get_stored_posts(source, [post_id])))
