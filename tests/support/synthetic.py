"""Seeded synthetic archives in the users' own format, and the invariants as checks."""

import json
import random
from datetime import UTC, datetime, timedelta

START = datetime(2020, 5, 4, 12, tzinfo=UTC)
CLAIMS = [
    "BREAKING: police say a gunman is at",
    "Reports of a fire near",
    "Our thoughts are with everyone at",
    "Lunch at",
]
REPLIES = ["Is this true?", "source?", "This is fake", "so sad", "Confirmed by police", "not true at all", "wow", ""]
HISTORY_QUERY = "select claim_id, as_of, n_posts, label, p_rumour from verdict_history order by claim_id, as_of"
CURRENT_QUERY = "select claim_id, n_posts, label, p_rumour from current_verdicts order by claim_id"


def format_time(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def make_post(id, parent_id=None, seconds=0, text=None, **fields):
    return {
        "id": id,
        "parent_id": parent_id,
        "created_at": format_time(seconds),
        "text": text or f"Police say post {id}",
    } | fields


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def generate_messy_threads(seed, claims, large=0, span=3600):
    """Threads with absent parents, wrong roots, cycles and replies older than their parents; shuffled and repeated."""
    rng = random.Random(seed)
    records = []
    for number in range(claims):
        size = large if large and not number else rng.choice([1, 1, 2, 3, 5, 8, 13, 40])
        ids = [f"{seed}-{number}-{i}" for i in range(size)]
        start = rng.uniform(0, span) if number else 0
        thread = [make_post(ids[0], None, int(start), f"{rng.choice(CLAIMS)} place {number}", author_id=f"a{number}")]
        for i in range(1, size):
            kind = rng.random()
            parent = f"absent-{ids[i]}" if kind < 0.06 else rng.choice(ids[:i] if kind < 0.85 else ids)
            root = rng.choices([None, ids[0], rng.choice(ids[:i])], [1, 6, 1])[0]
            if parent == ids[i]:
                root = ids[0]
            seconds = int(start + i * (span / 4 / size if size > 100 else 45) + rng.uniform(-150, 100))
            thread.append(make_post(ids[i], parent, seconds, root_id=root) | {"text": rng.choice(REPLIES)})
        records += thread[1:] if number and rng.random() < 0.05 else thread
    records += rng.sample(records, len(records) // 10)
    rng.shuffle(records)
    return records


def assert_same_rows(actual, expected):
    """Rows end in a label and a probability. A label may differ only for a probability at a threshold."""
    assert len(actual) > 0
    assert [row[:-2] for row in actual] == [row[:-2] for row in expected]
    assert [pair for pair in zip(actual, expected, strict=True) if not abs(pair[0][-1] - pair[1][-1]) <= 0.001] == []
    assert sum(left[-2] != right[-2] for left, right in zip(actual, expected, strict=True)) <= len(actual) // 10_000


def score_offline(deployment, *arguments):
    """Run `score`, and return rows shaped like those of CURRENT_QUERY, or of HISTORY_QUERY with --history."""
    rows = deployment.run_json("score", *arguments)
    as_of_values = [[datetime.fromisoformat(row["as_of"])] if "as_of" in row else [] for row in rows]
    return [
        (r["claim_id"], *w, r["n_posts"], r["label"], r["p_rumour"]) for r, w in zip(rows, as_of_values, strict=True)
    ]


def check_no_future(deployment, directory, history):
    """Check invariant 2: rescore each row as a separate thread, from the posts with `seen_at <= as_of`."""
    threads = {}
    query = "select claim_id, id, parent_id, root_id, seen_at, text from posts where claim_id = any(%s)"
    for claim_id, *rest in deployment.fetch_rows(query, list({row[0] for row in history})):
        threads.setdefault(claim_id, []).append(rest)

    def iter_prefix_posts():
        for number, (claim_id, as_of, *_) in enumerate(history):
            for id, parent_id, root_id, seen_at, text in threads[claim_id]:
                if seen_at <= as_of:
                    names = {"id": id, "parent_id": parent_id, "root_id": root_id}
                    prefixed_ids = {field: name and f"{number:07}/{name}" for field, name in names.items()}
                    yield prefixed_ids | {"created_at": seen_at.isoformat(), "text": text}

    expected = score_offline(deployment, write_jsonl(directory / "prefixes.jsonl", iter_prefix_posts()))
    assert_same_rows([(f"{number:07}/{row[0]}", *row[2:]) for number, row in enumerate(history)], expected)
