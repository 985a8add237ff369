"""Authentication and origin checks. Another site that is open in the same browser can neither read nor write."""

import hmac
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from claimwatch.infra.clients.addresses import is_loopback_host

MAX_BODY_BYTES = 64 * 1024
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # Otherwise a browser would cache the text of a post that is later deleted.
}


class SecurityMiddleware:
    """ASGI middleware. The static files contain no data, so only `/api/` requires `token`."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = self._app
        if rejection := self._check_request(scope["method"], scope["path"], Headers(scope=scope)):
            status, detail = rejection
            headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
            app = JSONResponse({"detail": detail}, status.value, headers)
        await app(scope, receive, send_with_headers)

    def _check_request(self, method: str, path: str, headers: Headers) -> tuple[HTTPStatus, str] | None:
        """Return the status and message with which to reject the request, or None to accept it."""
        host = headers.get("host", "")
        if self._token is None and not is_loopback_host(_parse_hostname(host)):  # Prevents DNS rebinding.
            return (
                HTTPStatus.FORBIDDEN,
                "Open this server as localhost. To use another host name, start it with CLAIMWATCH_TOKEN set.",
            )
        if not path.startswith("/api/"):
            return None
        if self._token is not None:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                credentials.strip().encode(), self._token.encode()
            ):
                return (
                    HTTPStatus.UNAUTHORIZED,
                    "Send the server's CLAIMWATCH_TOKEN in the header 'Authorization: Bearer TOKEN'.",
                )
        elif _is_cross_origin(headers, host):
            return HTTPStatus.FORBIDDEN, "Cross-origin requests to this API are not allowed."
        if method == "POST":
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body as application/json."
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
                return (
                    HTTPStatus.CONTENT_TOO_LARGE,
                    f"Send a body of at most {MAX_BODY_BYTES:,} bytes, with a Content-Length.",
                )
        return None


def _is_cross_origin(headers: Headers, host: str) -> bool:
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    return "origin" in headers and headers["origin"].partition("://")[2] != host


def _parse_hostname(host_header: str) -> str:
    """Return `host_header` without its port, or "" if it is malformed."""
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
