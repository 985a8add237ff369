"""X's REST API: the bearer token, error advice, and the rules of the filtered stream."""

import asyncio
import os
import re
from collections.abc import Sequence
from typing import Any

import aiohttp
import msgspec

from claimwatch.infra.clients.addresses import is_loopback_host
from claimwatch.pipeline.feeds.http import (
    REQUEST_ERRORS,
    HttpStatusError,
    create_session,
    describe_error,
    format_error_object,
    parse_url,
    read_body,
    redact_url,
)
from claimwatch.schemas.errors import ClaimwatchError

TOKEN_VARIABLE = "CLAIMWATCH_X_TOKEN"
_RULES_PATH = "2/tweets/search/stream/rules"
_REQUEST_TIMEOUT_SECONDS = 30
_ADVICE_BY_STATUS = {
    401: f"The token is wrong or revoked. Set {TOKEN_VARIABLE} to your app's bearer token.",
    402: "The account has no credit left.",
    403: "The token's access level is too low. Compliance, the firehose and --backfill need Enterprise access.",
    404: "Check --url.",
    409: "The filtered stream needs a rule: claimwatch rules add x RULE.",
    429: "Try again in 15 minutes.",
}


class XApi:
    """The base URL of the API, and the bearer token from the environment. The constructor validates both."""

    def __init__(self, url: str) -> None:
        parsed_url = parse_url(url, "--url")
        self.url = parsed_url.with_path(re.split(r"/2(?:/|$)", parsed_url.path)[0])
        token = os.environ.get(TOKEN_VARIABLE) or os.environ.get("X_BEARER_TOKEN") or ""
        self._token = re.sub(r"(?i)^bearer\s+", "", token.strip().strip("\"'"))
        if not re.fullmatch(r"[!-~]+", self._token):
            problem = "contains whitespace or invalid characters" if self._token else "is not set"
            raise ClaimwatchError(f"{TOKEN_VARIABLE} {problem}. Set it to your app's bearer token, from console.x.com.")
        if self.url.scheme != "https" and not is_loopback_host(self.url.host or ""):
            raise ClaimwatchError(
                f"{redact_url(self.url)} would receive the token unencrypted. Give --url an https:// URL."
            )

    def create_session(self) -> aiohttp.ClientSession:
        return create_session(self._token)


def create_api_error(resource: str, error: HttpStatusError) -> ClaimwatchError:
    """Return the user-facing error, with advice, for a failed request for `resource`."""
    return ClaimwatchError(f"X refused {resource}: {error}. {_ADVICE_BY_STATUS.get(error.status, '')}".strip())


class Rule(msgspec.Struct):
    id: str
    value: str
    tag: str | None = None


class _Pagination(msgspec.Struct):
    next_token: str | None = None


class _RulesResponse(msgspec.Struct):
    data: list[Rule] = []
    errors: list[dict[str, Any]] = []
    meta: _Pagination | None = None


class RulesClient:
    """A blocking client for the filtered stream's rules. X stores them per app, and applies changes to open streams."""

    def __init__(self, api: XApi) -> None:
        self._api = api

    def list_rules(self) -> list[Rule]:
        response = self._send_request()
        rules = response.data
        while response.data and response.meta and response.meta.next_token:
            response = self._send_request(pagination_token=response.meta.next_token)
            rules += response.data
        return rules

    def add_rules(self, values: Sequence[str], tag: str | None = None) -> None:
        """Add each of `values` that is not already a rule."""
        existing_values = {rule.value for rule in self.list_rules()}
        if new_values := [value for value in dict.fromkeys(map(str.strip, values)) if value not in existing_values]:
            self._send_request({"add": [{"value": value} | ({"tag": tag} if tag else {}) for value in new_values]})

    def remove_rules(self, keys: Sequence[str]) -> None:
        """Remove the rules whose id or value is in `keys`, or none if a key matches no rule."""
        id_by_key = {key: rule.id for rule in self.list_rules() for key in (rule.value, rule.id)}
        if unknown_keys := [key for key in keys if key.strip() not in id_by_key]:
            raise ClaimwatchError(
                f"{unknown_keys[0]!r} is not a rule's id or text. `claimwatch rules list x` lists the rules."
            )
        self._send_request({"delete": {"ids": sorted({id_by_key[key.strip()] for key in keys})}})

    def _send_request(self, json_body: object = None, **query: str) -> _RulesResponse:
        """POST `json_body` to the rules endpoint, or GET the endpoint if there is no body."""
        url = self._api.url / _RULES_PATH

        async def fetch_body() -> bytes:
            async with (
                asyncio.timeout(_REQUEST_TIMEOUT_SECONDS),
                self._api.create_session() as session,
                session.request("POST" if json_body else "GET", url, params=query, json=json_body) as http_response,
            ):
                return await read_body(http_response)

        try:
            response = msgspec.json.decode(asyncio.run(fetch_body()), type=_RulesResponse)
        except HttpStatusError as error:
            raise create_api_error("the rules request", error) from None
        except (*REQUEST_ERRORS, msgspec.DecodeError) as error:
            raise ClaimwatchError(f"The request to {redact_url(url)} failed: {describe_error(error)}.") from None
        if rule_errors := [entry for entry in response.errors if entry.get("title") != "DuplicateRule"]:
            first_error = rule_errors[0]
            raise ClaimwatchError(
                f"X refused the rule {first_error.get('value', '')!r}: {format_error_object(first_error)}"
            )
        return response
