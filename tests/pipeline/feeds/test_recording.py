import json

import pytest

from claimwatch.pipeline.archives.archive import Archive
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.feeds.recording import Recorder
from claimwatch.schemas.errors import ClaimwatchError
from tests.support.feed_servers import make_post_event, make_uri


def make_payload(key):
    return json.dumps(make_post_event(key), indent=1).encode()


def read_item_ids(path):
    return [getattr(item, "id", item) for _, items in Archive([path], ReadOptions()) for item in items]


class FullDiskFile:
    """A file that writes half of the data and then fails with ENOSPC."""

    def __init__(self, file):
        self.fileno, self.close = file.fileno, file.close
        self._file = file

    def write(self, data):
        self._file.write(data[: len(data) // 2])
        raise OSError(28, "No space left on device")


@pytest.mark.parametrize("suffix", ["", ".gz", ".zst", ".bz2", ".xz"])
def test_unfinished_write_is_truncated_by_the_next_run(tmp_path, suffix):
    path = tmp_path / f"raw.jsonl{suffix}"
    first_recorder = Recorder(path)
    first_recorder.write_payloads([make_payload(1), make_payload(2)])
    first_recorder._file = FullDiskFile(first_recorder._file)
    with pytest.raises(ClaimwatchError, match="No space left"):
        first_recorder.write_payloads([make_payload(3)])
    first_recorder.close()
    second_recorder = Recorder(path)
    second_recorder.write_payloads([make_payload(3), make_payload(4)])
    second_recorder.close()
    assert read_item_ids(path) == [make_uri(key) for key in (1, 2, 3, 4)]
    assert list(tmp_path.iterdir()) == [path] and path.stat().st_mode & 0o777 == 0o600


def test_existing_file_is_appended_to_and_locked(tmp_path):
    path = tmp_path / "raw.jsonl"
    path.write_text(json.dumps(make_post_event(1)))
    recorder = Recorder(path)
    with pytest.raises(ClaimwatchError, match="Another feed"):
        Recorder(path)
    recorder.write_payloads([make_payload(2)])
    recorder.close()
    assert read_item_ids(path) == [make_uri(1), make_uri(2)]
