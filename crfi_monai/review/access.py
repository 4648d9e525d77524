"""The checks that every request passes: Host, Origin, token and body size."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 32 * 2**20
STATIC_PATH = "/static"

# Any port is allowed, because an SSH tunnel may listen on another one.
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # The URL holds the token, and scans must not reach the browser's disk cache.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class AccessMiddleware:
    """Refuse requests from other sites and other users. Only the page's scripts and styles need no `token`."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = self._get_refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)

    def _get_refusal(self, request: Request) -> PlainTextResponse | None:
        host = request.headers.get("host", "")
        # A site that rebinds its DNS name to 127.0.0.1 passes the Origin check, but not this one.
        if host.partition(":")[0] not in _LOOPBACK_HOSTS:
            return PlainTextResponse(f"The Host header must be {' or '.join(_LOOPBACK_HOSTS)}.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Requests from another origin are refused.", 403)
        has_token = secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode())
        if not has_token and not request.scope["path"].startswith(f"{STATIC_PATH}/"):
            return PlainTextResponse("The token is missing or expired. Open the URL that `crfi review` printed.", 403)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("A request with a body must have a Content-Length header.", 411)
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return PlainTextResponse(f"The request is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB.", 413)
        return None
