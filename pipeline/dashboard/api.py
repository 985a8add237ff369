"""The FastAPI application: the JSON API under `/api`, and the static files."""

import json
import re
from datetime import UTC, datetime
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, override

import msgspec
import psycopg
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from claimwatch.infra.clients.postgres import connect_database
from claimwatch.pipeline.dashboard.security_middleware import SecurityMiddleware
from claimwatch.pipeline.queries import reviews
from claimwatch.pipeline.queries.claim import Claim, read_claim
from claimwatch.pipeline.queries.claim_lookup import ClaimMatch, find_matching_claims
from claimwatch.pipeline.queries.explanation import Explainer, Explanation
from claimwatch.pipeline.queries.health import Health, HealthMonitor
from claimwatch.pipeline.queries.review_queue import Queue, QueueQuery, ReviewFilter, SortOrder, read_queue
from claimwatch.pipeline.queries.reviews import MAX_NOTE_LENGTH, MAX_REVIEWER_LENGTH, Label, Review
from claimwatch.pipeline.queries.time_ranges import Overview, Span, read_overview
from claimwatch.pipeline.storage.sessions import QUERY_TIMEOUT_SECONDS, READ_ONLY_ERRORS, open_snapshot_transaction
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import RUMOUR_DEFINITION
from claimwatch.schemas.settings import Settings

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_DESCRIPTION = f"{RUMOUR_DEFINITION} Times are ISO 8601, in UTC."
_PUBLISHED_SCHEMA_NAMES = {
    "ClaimMatch": "Found",
    "DeadLetterGroup": "Letters",
    "Explanation": "Why",
    "ReplyAttribution": "Mover",
}
"""Class name to its name in `/openapi.json`, where the two differ. Generated clients depend on the published names."""
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


def _reject_nul(text: str) -> str:
    """Postgres cannot store NUL in a text value."""
    if "\0" in text:
        raise ValueError("the text contains a NUL character")
    return text


def _validate_time(time: datetime) -> datetime:
    """Return `time` with a time zone, which defaults to UTC."""
    if not 1900 < time.year < 9000:
        raise ValueError(f"the year must be from 1901 to 8999, not {time.year}")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Text = Annotated[str, StringConstraints(max_length=2000), AfterValidator(_reject_nul)]
Timestamp = Annotated[datetime, AfterValidator(_validate_time)]


class QueueParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    at: Timestamp | None = Field(None, description="The end of the span. Default: the time of the latest activity.")
    span: Span | None = Field(None, description="The period in which growth counts. Default: enough to fill the queue.")
    source: Text | None = None
    label: Label | None = Field(None, description="The model's label.")
    topic: Text | None = None
    lang: Text | None = Field(None, description="Comma-separated language codes, in any case. `en` includes `en-GB`.")
    words: Text | None = Field(None, description="Each must occur in the claim's text, handle or id, ignoring case.")
    reviewed: ReviewFilter | None = None
    story: int | None = Field(None, ge=0, lt=2**63, description="List the claims of this story.")
    sample: bool = Field(False, description="List the sample that `alerts --dry-run` drew.")
    grouped: bool = Field(True, description="One row for each story.")
    order: SortOrder = "priority"
    limit: int = Field(30, ge=1, le=500)
    offset: int = Field(0, ge=0, le=10**9)


class NewReview(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: Text
    claim_id: Text
    label: Label
    note: Annotated[str, StringConstraints(max_length=MAX_NOTE_LENGTH), AfterValidator(_reject_nul)] = ""
    reviewer: Annotated[str, StringConstraints(max_length=MAX_REVIEWER_LENGTH), AfterValidator(_reject_nul)] = ""


def _create_response(body: object, status: int = HTTPStatus.OK) -> Response:
    """Encode `body` with msgspec, which is many times faster than FastAPI on a large thread. None raises a 404."""
    if body is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such claim. Retention may have removed it.")
    return Response(_encode_json(body), status, media_type="application/json")


def _create_router(settings: Settings, monitor: HealthMonitor) -> APIRouter:
    """Each route's function name is its published operation id, and its docstring is its description."""
    bearer = HTTPBearer(auto_error=False, description="Required if the server has a CLAIMWATCH_TOKEN.")
    router = APIRouter(
        prefix="/api", dependencies=[Depends(bearer)], generate_unique_id_function=lambda route: route.name
    )
    explainer = Explainer(settings)

    @router.get("/overview", response_model=Overview)
    def get_overview(source: Text | None = None) -> Response:
        """The sources, the topics, and the time range and activity of the history."""
        with open_snapshot_transaction(settings) as connection:
            return _create_response(read_overview(connection, source))

    @router.get("/queue", response_model=Queue)
    def get_queue(parameters: Annotated[QueueParameters, Query()]) -> Response:
        """The claims that were active in a span, ranked by p_rumour × log2(2 + growth). Unreadable ones are last."""
        with open_snapshot_transaction(settings) as connection:
            return _create_response(read_queue(connection, QueueQuery(**parameters.model_dump())))

    @router.get("/find", response_model=list[ClaimMatch])
    def find_claims(post: Text, source: Text | None = None) -> Response:
        """The claims whose threads contain the post with this id or URL."""
        with open_snapshot_transaction(settings) as connection:
            return _create_response(find_matching_claims(connection, post, source))

    @router.get("/claim", response_model=Claim)
    def get_claim(source: Text, claim_id: Text) -> Response:
        """A claim's posts, its history with the cause of each row, and its reviews."""
        with open_snapshot_transaction(settings) as connection:
            return _create_response(read_claim(connection, source, claim_id))

    @router.get("/why", response_model=Explanation)
    def get_why(source: Text, claim_id: Text, n_posts: Annotated[int | None, Query(ge=1)] = None) -> Response:
        """The replies with the largest effects on the verdict, among the thread's first `n_posts` posts."""
        return _create_response(explainer.explain_claim(source, claim_id, n_posts))

    @router.post("/reviews", response_model=Review, status_code=HTTPStatus.CREATED)
    def add_review(review: NewReview) -> Response:
        """Record an analyst's label. The model's verdict and earlier reviews are unchanged."""
        with connect_database(settings) as connection:
            return _create_response(reviews.add_review(connection, **review.model_dump()), HTTPStatus.CREATED)

    @router.get("/health", response_model=Health)
    def get_health() -> Response:
        """Throughput, consumer lag, dead letters, feeds and alerts."""
        return _create_response(monitor.read_health())

    return router


async def _handle_validation_error(_: Request, error: Any) -> Response:
    detail = "; ".join(f"{field_error['loc'][-1]}: {field_error['msg']}" for field_error in error.errors())
    # A message can quote a lone surrogate from the request, which UTF-8 cannot encode.
    return _create_response({"detail": ascii(detail)[1:-1]}, HTTPStatus.UNPROCESSABLE_CONTENT)


async def _handle_unavailable_error(_: Request, error: Exception) -> Response:
    if isinstance(error, psycopg.errors.QueryCanceled):
        detail = f"The query took more than {QUERY_TIMEOUT_SECONDS} s. Choose a shorter span, or one source."
    elif isinstance(error, ClaimwatchError):
        detail = str(error)
    else:
        detail = "The connection to the database was lost. Try again."
    return JSONResponse({"detail": detail}, HTTPStatus.SERVICE_UNAVAILABLE)


async def _handle_permission_error(_: Request, error: Any) -> Response:
    detail = f"The server's database role lacks permission: {error.diag.message_primary}."
    return JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)


class _DashboardApp(FastAPI):
    @override
    def openapi(self) -> dict[str, Any]:
        """Apply `_PUBLISHED_SCHEMA_NAMES` to the schemas' keys and titles, and to each `$ref`."""
        pattern = rf'(?<=["/])({"|".join(_PUBLISHED_SCHEMA_NAMES)})(?=")'
        text = re.sub(pattern, lambda match: _PUBLISHED_SCHEMA_NAMES[match[0]], json.dumps(super().openapi()))
        document: dict[str, Any] = json.loads(text)
        return document


def create_app(settings: Settings, monitor: HealthMonitor, token: str | None) -> SecurityMiddleware:
    app = _DashboardApp(
        title="claimwatch",
        version=version("claimwatch"),
        description=_DESCRIPTION,
        docs_url=None,  # Swagger UI and ReDoc load their scripts from a CDN.
        redoc_url=None,
        exception_handlers={
            RequestValidationError: _handle_validation_error,
            ClaimwatchError: _handle_unavailable_error,
            psycopg.OperationalError: _handle_unavailable_error,
            **dict.fromkeys(READ_ONLY_ERRORS, _handle_permission_error),
        },
    )
    app.include_router(_create_router(settings, monitor))
    app.mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    return SecurityMiddleware(app, token)
