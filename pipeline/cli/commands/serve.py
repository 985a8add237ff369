import os

import click

MIN_TOKEN_LENGTH = 16
_TOKEN_HINT = "Generate one with: python3 -c 'import secrets; print(secrets.token_urlsafe())'"


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 selects a free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="A non-loopback host requires CLAIMWATCH_TOKEN.")
def command(port: int, host: str) -> None:
    """Serve the dashboard and its JSON API, until Ctrl-C.

    It shows the stored data, and updates while a replay or a feed runs. /openapi.json describes the API.
    """
    from claimwatch.infra.clients.addresses import is_loopback_host
    from claimwatch.schemas.errors import ClaimwatchError

    token = os.environ.get("CLAIMWATCH_TOKEN", "").strip() or None
    if token is None and not is_loopback_host(host):
        raise ClaimwatchError(f"Other machines could reach --host {host!r}, so set CLAIMWATCH_TOKEN. {_TOKEN_HINT}")
    if token and not (len(token) >= MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()):
        raise ClaimwatchError(
            f"CLAIMWATCH_TOKEN must have at least {MIN_TOKEN_LENGTH} characters, all printable ASCII. {_TOKEN_HINT}"
        )

    from claimwatch.pipeline.dashboard.server import create_listener, serve_dashboard
    from claimwatch.pipeline.runtime.lifecycle import install_stop_handlers
    from claimwatch.pipeline.storage.sessions import prepare_database

    with create_listener(host, port) as listener, prepare_database() as settings:
        serve_dashboard(settings, listener, token, install_stop_handlers())
