"""The review server's routes. A case's name is a query parameter, because it may contain slashes."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from crfi_monai.errors import InputError
from crfi_monai.results.errors import RevisionConflictError, UnknownCaseError
from crfi_monai.review.access import STATIC_PATH, AccessMiddleware
from crfi_monai.review.encoding import encode_scan
from crfi_monai.review.schemas import CaseDetail, CaseSummary, ClickRequest, MaskUpdate, ReviewUpdate, Worklist
from crfi_monai.review.service import ReviewService

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_STATUS_CODES = {UnknownCaseError: 404, RevisionConflictError: 409, InputError: 400, OSError: 500}


def create_app(service: ReviewService, token: str) -> FastAPI:
    """Return the application. Every request to it must carry `token` as a query parameter."""

    @asynccontextmanager
    async def run_output_writer(_: FastAPI) -> AsyncIterator[None]:
        with service.output_writer:
            yield

    app = FastAPI(openapi_url=None, lifespan=run_output_writer)
    app.add_middleware(AccessMiddleware, token=token)
    for error_type in _STATUS_CODES:
        app.add_exception_handler(error_type, _report_error)
    app.exception_handler(RequestValidationError)(_report_invalid_request)
    # The Windows registry may map .js to text/plain, which browsers refuse as a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount(STATIC_PATH, StaticFiles(directory=_STATIC_DIRECTORY))

    @app.get("/")
    def get_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/api/cases")
    def list_cases() -> Worklist:
        return service.list_cases()

    @app.get("/api/output-error")
    def get_output_error() -> str | None:
        return service.output_writer.error

    @app.get("/api/case")
    def open_case(name: str) -> CaseDetail:
        return service.open_case(name)

    @app.get("/api/scan")
    def get_scan(name: str) -> Response:
        record = service.store.read_record(name)
        scan = encode_scan(service.read_scan(record))
        headers = {
            "X-Scan-Id": record.scan_digest,
            "X-Rescale-Slope": str(scan.slope),
            "X-Rescale-Intercept": str(scan.intercept),
        }
        return Response(scan.voxels, headers=headers, media_type="application/octet-stream")

    @app.get("/api/thumbnail")
    def get_thumbnail(name: str) -> Response:
        return Response(service.render_thumbnail(service.store.read_record(name)), media_type="image/jpeg")

    @app.put("/api/mask")
    def save_mask(name: str, update: MaskUpdate) -> CaseSummary:
        return service.save_mask(name, update)

    @app.put("/api/review")
    def save_review(name: str, update: ReviewUpdate) -> CaseSummary:
        return service.save_review(name, update)

    @app.post("/api/click")
    def apply_click(name: str, click: ClickRequest) -> list[int]:
        return service.apply_click(name, click)

    @app.post("/api/click-network")
    def load_click_network() -> None:
        service.load_click_network()

    return app


def _report_error(_: Request, error: Exception) -> Response:
    status_code = next(code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type))
    return PlainTextResponse(str(error).encode(errors="backslashreplace"), status_code)


def _report_invalid_request(_: Request, error: RequestValidationError) -> Response:
    first_error = error.errors()[0]
    return PlainTextResponse(f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}", 422)
