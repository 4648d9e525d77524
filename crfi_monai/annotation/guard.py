"""Middleware for MONAI Label's endpoints: it blocks other web origins, limits uploads and reports input errors."""

import ipaddress
import json
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import requests
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from monailabel.interfaces.exception import ImageNotFoundException, MONAILabelException

from crfi_monai.errors import InputError

MAX_UPLOAD_BYTES = 2**30
# Without this policy, OHIF's page fetches fonts from the internet.
_OHIF_CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def install_guard(app: FastAPI, *, loopback_only: bool) -> None:
    """Add the middleware and the exception handlers to `app`.

    Args:
        app: MONAI Label's application.
        loopback_only: whether to reject a request whose Host header is not a loopback address.
    """

    @app.middleware("http")
    async def check_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # CORS only hides the response: another site could still submit a form, or rebind its name to loopback.
        if (origin is not None and urlsplit(origin).netloc != host) or (
            loopback_only and not is_loopback(request.url.hostname or "")
        ):
            return JSONResponse({"detail": "This server does not accept requests from another web origin."}, 403)
        if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return JSONResponse({"detail": f"The upload exceeds the limit of {MAX_UPLOAD_BYTES // 2**20} MiB."}, 413)
        response = await call_next(request)
        if request.url.path.startswith("/ohif"):
            response.headers["Content-Security-Policy"] = _OHIF_CONTENT_POLICY
        return response

    for error_type in (InputError, MONAILabelException, ImageNotFoundException, json.JSONDecodeError):
        app.add_exception_handler(error_type, _report_input_error)
    app.add_exception_handler(requests.RequestException, _report_store_error)


def _report_input_error(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": getattr(error, "msg", str(error))}, 400)


def _report_store_error(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": f"The request to the DICOMweb store failed: {error}"}, 502)
