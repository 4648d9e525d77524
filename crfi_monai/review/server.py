"""Serving the review page on the loopback interface."""

import secrets
import socket
from pathlib import Path

import uvicorn

from crfi_monai.errors import InputError
from crfi_monai.results.store import ResultStore
from crfi_monai.review.app import create_app
from crfi_monai.review.service import ReviewService

HOST = "127.0.0.1"


class PortUnavailableError(InputError):
    """The server cannot listen on the requested port."""


class ReviewServer(uvicorn.Server):
    """Listens from construction, so `url` is valid before `serve_requests` is called.

    Args:
        output_directory: a results directory with at least one case.
        port: the TCP port, or 0 for any free one.
        reviewer: the name that is recorded with each change.
    """

    def __init__(self, output_directory: Path, port: int, reviewer: str) -> None:
        store = ResultStore(output_directory)
        self.case_count = len(store.list_records())
        if not self.case_count:
            raise InputError(f"{output_directory}: holds no results. Give the output directory of `crfi segment`.")
        try:
            self._listener = socket.create_server((HOST, port))
        except (OSError, OverflowError) as error:
            raise PortUnavailableError(f"Cannot listen on port {port}: {error}.") from error
        token = secrets.token_urlsafe(24)
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}/?token={token}"
        # An access log would record the token and the case names.
        app = create_app(ReviewService(store, reviewer), token)
        super().__init__(uvicorn.Config(app, ws="none", log_level="warning", access_log=False))

    def serve_requests(self) -> None:
        """Block until SIGINT, SIGTERM or `should_exit`, then write the pending outputs."""
        with self._listener:
            self.run([self._listener])
