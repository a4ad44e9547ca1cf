"""Streamable HTTP on loopback, behind a bearer token and checks of Host and Origin."""

import hmac
import socket

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PATH = "/mcp"
_MAX_BODY_BYTES = 32 * 2**20
_SHUTDOWN_SECONDS = 1


async def serve_http(server: Server, listener: socket.socket, token: str) -> None:
    """Serve on a listening socket until a signal ends the process."""
    host, port = listener.getsockname()
    # The SDK's default admits any port, and so any page that another local program serves.
    hosts = [f"{name}:{port}" for name in (host, "localhost")]
    app = server.streamable_http_app(
        streamable_http_path=PATH,
        max_request_body_size=_MAX_BODY_BYTES,
        transport_security=TransportSecuritySettings(
            allowed_hosts=hosts, allowed_origins=[f"http://{name}" for name in hosts]
        ),
    )
    config = uvicorn.Config(
        _requiring(token, app),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    await uvicorn.Server(config).serve([listener])


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    """The SDK's own check is OAuth's, and would send clients off to look for an authorization server."""
    expected = token.encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), expected):
                refusal = PlainTextResponse(
                    "Send the server's token as `Authorization: Bearer TOKEN`.",
                    status_code=401,
                    headers={"WWW-Authenticate": "Bearer"},
                )
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
