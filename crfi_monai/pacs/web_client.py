"""DICOMweb clients, and errors that quote neither a credential nor a query."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult, urlsplit

import requests
from dicomweb_client import DICOMwebClient
from urllib3.util import Retry

from crfi_monai.errors import InputError
from crfi_monai.io.dicom.datasets import PARSING_ERRORS
from crfi_monai.pacs.credentials import Credentials

_TIMEOUT_SECONDS = 120
# This applies to GET alone. The outbox retries a POST.
_RETRY = Retry(
    3, connect=0, other=0, backoff_factor=1, status_forcelist=(408, 429, 502, 503, 504), raise_on_status=False
)
# The client sends a larger body from a generator, with a header that some servers and proxies reject.
_CHUNK_BYTES = 1 << 26


class WebError(InputError):
    """A request has failed. `status` is the HTTP status, or None if there was no valid response."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _TimeoutAdapter(requests.adapters.HTTPAdapter):
    """Sets a timeout, for which dicomweb-client 0.60 has no argument."""

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        options["timeout"] = _TIMEOUT_SECONDS
        return super().send(request, *arguments, **options)


def split_url(text: str, credentials: Credentials) -> SplitResult:
    """Return the parts of an HTTP URL. An invalid one is not quoted, since it may hold a password."""
    try:
        url = urlsplit(text)
        if "@" in url.netloc or "@" in url.path:
            raise InputError(
                "The URL holds credentials. "
                f"Set {credentials.prefix}_USERNAME and {credentials.prefix}_PASSWORD instead."
            )
        if url.hostname and url.port != 0:
            return url
    except InputError:
        raise
    except ValueError:
        pass
    raise InputError("The URL has no valid host and port. Expected one like https://HOST:PORT/dicom-web.")


def create_client(base_url: str, credentials: Credentials) -> DICOMwebClient:
    session = requests.Session()
    if credentials.token:
        session.headers["Authorization"] = f"Bearer {credentials.token}"
    elif credentials.username:
        session.auth = requests.auth.HTTPBasicAuth(credentials.username.encode(), credentials.password.encode())
    if credentials.ca_file or credentials.certificate_file:
        credentials.create_tls_context()
        session.verify, session.cert = credentials.ca_file or True, credentials.certificate_file or None
        # Otherwise REQUESTS_CA_BUNDLE would override `verify`.
        session.trust_env = False
    adapter = _TimeoutAdapter(max_retries=_RETRY)
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    client = DICOMwebClient(base_url, session, chunk_size=_CHUNK_BYTES, permissive_uid=True)
    # The client's own retries take 30 s for any exception, and end in an error without the HTTP status.
    client.set_http_retry_params(retry=False)
    return client


@contextmanager
def convert_web_errors(subject: str, credentials: Credentials) -> Iterator[None]:
    """Raise a failed request or an invalid response as a `WebError` whose message starts with `subject`."""
    prefix = credentials.prefix
    try:
        yield
    except requests.HTTPError as error:
        status = None if error.response is None else error.response.status_code
        message = f"{subject}: the server answered with HTTP status {status}."
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message += f" Check {prefix}_TOKEN, or {prefix}_USERNAME and {prefix}_PASSWORD."
        raise WebError(message, status) from None
    except requests.exceptions.SSLError:
        raise WebError(f"{subject}: the TLS handshake failed. Check {prefix}_CA_FILE.") from None
    except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
        raise WebError(f"{subject}: the connection failed or timed out.") from None
    except InputError:
        raise
    except (*PARSING_ERRORS, SyntaxError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise WebError(f"{subject}: the response is not valid DICOMweb ({type(error).__name__}).") from None
