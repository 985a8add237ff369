"""Synthetic files in the layout of MediaEval 2022 FakeNews."""

import random
from pathlib import Path
from typing import NamedTuple

import pytest

CATEGORY_WORDS = ["river", "mill", "trains", "roof", "photos", "opinion", "people", "rose", "burned"]
"""The word that identifies each category. These and the stance words are in the test encoder's vocabulary."""
STANCE_WORDS = {2: "apparently", 3: "wrong"}


class MediaEvalFiles(NamedTuple):
    directory: Path
    test_levels: dict[str, list[int]]
    """By tweet id."""


def generate_tweet(rng):
    """Return (levels, text)."""
    levels, stance = [1] * 9, rng.choice([2, 3])
    if rng.random() < 0.85:
        levels[rng.randrange(9)] = stance
    words = [f"{word} {STANCE_WORDS[stance]}" for word, level in zip(CATEGORY_WORDS, levels, strict=True) if level > 1]
    prefix = rng.choice(['"today', '"here" now', "again,"])
    return levels, f"{prefix} {' '.join(words)}, {rng.choice(['early', 'late', 'tonight'])}, {rng.randrange(10**6)}"


def make_user_row(index):
    """Only the unlabelled users from index 360 have an informative profile, so a model must use the graph."""
    follower_count = 5000 * (index % 2) if index >= 360 else 9
    country = "NO" if index % 5 == 0 else ""
    return [1000 + index, f"201{index % 7}-03-01 10:00:00", index % 3 == 0, follower_count, country, "", ""]


@pytest.fixture(scope="session")
def mediaeval(tmp_path_factory):
    """Users with odd ids are spreaders, and edges connect users with the same label."""
    rng, directory = random.Random(0), tmp_path_factory.mktemp("mediaeval")
    dev_ids, test_ids = range(300), range(300, 360)
    levels, texts = zip(*(generate_tweet(rng) for _ in range(360)), strict=True)
    level_columns = ",".join(f"class{index}" for index in range(9))

    def write_csv(name, header, rows):
        (directory / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")

    write_csv("task_1_dev.csv", f"id,{level_columns},text", ([n, *levels[n], texts[n]] for n in dev_ids))
    write_csv("task_1_test.csv", "id,text", ([n, texts[n]] for n in test_ids))
    write_csv("task_2_dev.csv", "user_id,class", ([1000 + n, 1 + n % 2] for n in dev_ids))
    write_csv("task_2_test.csv", "user_id", ([1000 + n] for n in test_ids))
    task_3_rows = ([n, *levels[n], 1000 + n, 1 + n % 2, texts[n]] for n in dev_ids)
    write_csv("task_3_dev.csv", f"id,{level_columns},user_id,class,text", task_3_rows)
    write_csv("task_3_test.csv", "id,user_id,text", ([n, 1000 + n, texts[n]] for n in test_ids))
    user_columns = "user_id,creation_date,verified,num_followers,location_country,location_state,location_city"
    write_csv("user_info.csv", user_columns, map(make_user_row, range(460)))
    edges = [[1360 + 2 * rng.randrange(50) + n % 2, 1000 + n, rng.randint(1, 5)] for n in range(360) for _ in range(3)]
    edges += [[1000 + n, 1000 + (n + 2) % 360, 1] for n in range(0, 360, 7)]
    write_csv("user_graph.csv", "i,j,weight", edges)
    return MediaEvalFiles(directory, {str(n): levels[n] for n in test_ids})


@pytest.fixture(scope="session")
def bert_directory(encoder):
    return encoder.parent / "bert"
