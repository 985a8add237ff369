"""The JSON API and its access control, through a real server."""

import pytest

from tests.compatibility.support import load_fixture
from tests.support.factories import DELETED_TEXT, DUPLICATE_COUNT, store_items
from tests.support.synthetic import make_post

REVIEW = {"source": "custom", "claim_id": "quote", "label": "rumour"}


def test_responses_have_the_fields_that_openapi_declares(server):
    document = server.send_request("openapi.json").json()
    claim_key = {"source": "custom", "claim_id": "1001"}
    parameters_by_endpoint = {
        "overview": {},
        "queue": {},
        "find": {"post": "1002"},
        "claim": claim_key,
        "why": claim_key,
        "health": {},
    }
    assert set(document["paths"]) == {f"/api/{endpoint}" for endpoint in [*parameters_by_endpoint, "reviews"]}

    def assert_matches_schema(value, schema):
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].split("/")[-1]]
        if "properties" in schema:
            assert value.keys() == schema["properties"].keys()
            for name, property_schema in schema["properties"].items():
                assert_matches_schema(value[name], property_schema)
        if "items" in schema:
            for element in value:
                assert_matches_schema(element, schema["items"])

    for endpoint, parameters in parameters_by_endpoint.items():
        body = server.get_json(endpoint, **parameters)
        content = document["paths"][f"/api/{endpoint}"]["get"]["responses"]["200"]["content"]
        assert_matches_schema(body, content["application/json"]["schema"])
        assert body
        assert DELETED_TEXT not in str(body)


def test_openapi_keeps_the_released_schema_names(server):
    def get_titles(document):
        return {name: schema["title"] for name, schema in document["components"]["schemas"].items()}

    released_titles = get_titles(load_fixture("openapi.json"))
    assert released_titles.items() <= get_titles(server.send_request("openapi.json").json()).items()


def test_health_counts_stored_rows_and_the_server_clusters_new_claims(server):
    duplicates = [make_post(f"copy-{index}", None, index, "The north dam has burst, leave town") for index in range(3)]
    store_items(server.deployment, duplicates, "unscored", score=False)
    health = server.get_json("health")
    counts = {row["source"]: (row["claims"], row["waiting"], row["unscored"]) for row in health["sources"]}
    assert (counts["custom"], counts["unscored"]) == ((DUPLICATE_COUNT + 5, 1, 0), (3, 0, 3))
    assert [(row["count"], "date" in row["reason"]) for row in health["letters"]] == [(1, True)]
    assert health["lags"]["resolve"] == 0
    server.deployment.wait_until("select count(story_id) = 3 from claim_stories where source = 'unscored'")


def test_reviews_accumulate_and_do_not_change_the_history(server):
    claim_before = server.get_json("claim", source="custom", claim_id="late")
    for label in ("rumour", "non-rumour"):
        response = server.send_request("api/reviews", "POST", json=REVIEW | {"claim_id": "late", "label": label})
        assert response.status_code == 201
    claim_after = server.get_json("claim", source="custom", claim_id="late")
    assert [review["label"] for review in claim_after["reviews"]] == ["non-rumour", "rumour"]
    assert claim_after["history"] == claim_before["history"]


@pytest.mark.parametrize(
    ("path", "options", "expected_status", "expected_detail"),
    [
        ("queue?at=yesterday", {}, 422, "at:"),
        ("queue?at=0001-01-01T00:00:00Z", {}, 422, "year"),
        ("queue?lable=rumour", {}, 422, "lable"),
        ("queue?words=a%00", {}, 422, "NUL"),
        ("queue?story=99999999999999999999", {}, 422, "story"),
        ("claim?source=custom&claim_id=1002", {}, 404, "no such claim"),
        ("why?source=none&claim_id=1001", {}, 404, "no such claim"),
        ("reviews", {"json": REVIEW | {"claim_id": "absent"}}, 404, "no such claim"),
        ("reviews", {"json": REVIEW | {"label": "false"}}, 422, "non-rumour"),
        ("reviews", {"json": REVIEW | {"note": "\ud800"}}, 422, "note"),
        ("reviews", {"json": REVIEW | {"note": "x" * 70_000}}, 413, "at most"),
        ("reviews", {"data": "[" * 60_000, "headers": {"Content-Type": "application/json"}}, 400, "body"),
        ("reviews", {"data": str(REVIEW).replace("'", '"')}, 415, "application/json"),
        ("reviews", {"json": REVIEW, "headers": {"Origin": "http://127.0.0.1:1"}}, 403, "Cross-origin"),
        ("reviews", {"json": REVIEW, "headers": {"Origin": "null"}}, 403, "Cross-origin"),
        ("reviews", {"json": REVIEW, "headers": {"Sec-Fetch-Site": "same-site"}}, 403, "Cross-origin"),
        ("reviews", {"json": REVIEW, "headers": {"Host": "localhost.site.example"}}, 403, "localhost"),
    ],
)
def test_invalid_requests_are_rejected_with_their_cause(server, path, options, expected_status, expected_detail):
    response = server.send_request(f"api/{path}", "POST" if options else "GET", **options)
    assert response.status_code == expected_status, response.text
    assert expected_detail in response.json()["detail"]
    assert server.fetch_reviews("quote") == []


def test_serve_rejects_a_missing_token_a_short_token_and_a_port_in_use(server, run_cli):
    assert "CLAIMWATCH_TOKEN" in run_cli(server.deployment, "serve", "--host", "0.0.0.0", status=1).stderr
    assert "at least 16" in run_cli(server.deployment, "serve", env={"CLAIMWATCH_TOKEN": "short"}, status=1).stderr
    port_in_use = server.url.split(":")[-1].strip("/")
    assert "another --port" in run_cli(server.deployment, "serve", "--port", port_in_use, status=1).stderr


def test_a_server_with_a_token_requires_it_and_accepts_any_host_header(token_server):
    token = token_server.token
    for authorization, expected_status in (("", 401), (f"Bearer {token}é", 401), (f"Bearer {token}", 200)):
        headers = {"Authorization": authorization, "Host": "dashboard.example"}
        assert token_server.send_request("api/queue", headers=headers).status_code == expected_status
