from pathlib import Path

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions


@pytest.fixture
def write_file(tmp_path):
    def write_file(relative_path, content):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_items(write_file):
    """Return the items of a path, or of a file named `posts` with the given content."""

    def read_items(path_or_content, **options):
        path = path_or_content if isinstance(path_or_content, Path) else write_file("posts", path_or_content)
        return [item for _, items in Archive([path], ReadOptions(**options)) for item in items]

    return read_items
