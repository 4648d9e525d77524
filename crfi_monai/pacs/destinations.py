"""Sending instances by C-STORE or STOW-RS."""

import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from http import HTTPStatus
from typing import Protocol

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from crfi_monai.errors import InputError
from crfi_monai.io.names import is_url
from crfi_monai.pacs.credentials import Credentials
from crfi_monai.pacs.settings import DEFAULT_AE_TITLE, MAX_PORT, parse_ae_title
from crfi_monai.pacs.web_client import WebError, convert_web_errors, create_client, split_url

_DIMSE_ADDRESS = re.compile(r"(?P<tls>tls://)?(?P<ae_title>.+)@(?P<host>[\w.-]+|\[[\da-fA-F:.]+\]):(?P<port>\d{1,5})")
_CONNECTION_TIMEOUT_SECONDS = 10
_RESPONSE_TIMEOUT_SECONDS = 120
_DUPLICATE_SOP_INSTANCE = 0x0111
_INSTANCE_REFUSALS = (
    *(HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    *(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, HTTPStatus.INTERNAL_SERVER_ERROR),
)


class DestinationUnavailableError(Exception):
    """No instance can be sent at present."""


class StoreFailedError(Exception):
    """The destination has not stored one instance, and may store others."""


class Destination(Protocol):
    name: str

    def connect(self, sop_classes: Collection[str]) -> AbstractContextManager[Callable[[Dataset], None]]:
        """Yield a function that stores one instance of `sop_classes`, or raises one of this module's errors."""


def parse_destination(text: str, calling_ae_title: str = DEFAULT_AE_TITLE) -> Destination:
    """Return the destination `AE@HOST:PORT`, `tls://AE@HOST:PORT` or `URL`. It is not contacted."""
    credentials = Credentials.from_environment("CRFI_DESTINATION")
    if is_url(text):
        return WebDestination(text, credentials)
    return DimseDestination(text, parse_ae_title(calling_ae_title), credentials)


class DimseDestination:
    def __init__(self, text: str, calling_ae_title: str, credentials: Credentials) -> None:
        match = _DIMSE_ADDRESS.fullmatch(text)
        if match is None or "://" in match["ae_title"] or not 0 < int(match["port"]) <= MAX_PORT:
            raise InputError("The destination is invalid. Expected AE@HOST:PORT, tls://AE@HOST:PORT or an HTTP URL.")
        self.name, self._calling_ae_title = text, calling_ae_title
        self._ae_title, self._host, self._port = (
            parse_ae_title(match["ae_title"]),
            match["host"].strip("[]"),
            int(match["port"]),
        )
        self._tls_arguments = (credentials.create_tls_context(), self._host) if match["tls"] else None

    @contextmanager
    def connect(self, sop_classes: Collection[str]) -> Iterator[Callable[[Dataset], None]]:
        entity = AE(self._calling_ae_title)
        entity.connection_timeout = _CONNECTION_TIMEOUT_SECONDS
        entity.dimse_timeout = entity.network_timeout = _RESPONSE_TIMEOUT_SECONDS
        for sop_class in sop_classes:
            entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        try:
            association = entity.associate(
                self._host,
                self._port,
                ae_title=self._ae_title,
                tls_args=self._tls_arguments,
                evt_handlers=[(evt.EVT_CONN_OPEN, _configure_socket)],
            )
        except OSError as error:
            raise DestinationUnavailableError(f"{self.name}: {error.strerror}.") from error
        # pynetdicom aborts if every context is rejected, which concerns only these classes.
        if not association.is_established and not association.rejected_contexts:
            cause = "the TLS connection failed" if self._tls_arguments else "the connection failed"
            if association.is_rejected:
                cause = f"the association was rejected ({getattr(association.acceptor.primitive, 'reason_str', '')})"
            raise DestinationUnavailableError(f"{self.name}: {cause}.")
        try:
            yield partial(self._store_instance, association)
        finally:
            association.release()

    def _store_instance(self, association: Association, dataset: Dataset) -> None:
        if all(context.abstract_syntax != dataset.SOPClassUID for context in association.accepted_contexts):
            raise StoreFailedError(f"{self.name}: does not accept {dataset.SOPClassUID.name}.")
        if not association.is_established:
            raise DestinationUnavailableError(f"{self.name}: the association has ended.")
        status = association.send_c_store(dataset).get("Status")
        if status is None:
            raise StoreFailedError(f"{self.name}: the association ended without a response.")
        if status != _DUPLICATE_SOP_INSTANCE and code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
            raise StoreFailedError(f"{self.name}: answered with status {status:04X}.")


def _configure_socket(event: evt.Event) -> None:
    """Disable Nagle's algorithm, which delays each request by 40 ms, and time out if the peer stops reading."""
    if (wrapper := event.assoc.dul.socket) and wrapper.socket:
        wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wrapper.socket.settimeout(_RESPONSE_TIMEOUT_SECONDS)


class WebDestination:
    def __init__(self, text: str, credentials: Credentials) -> None:
        url = split_url(text, credentials)
        if url.query or url.fragment:
            raise InputError("The destination's URL has a query. Expected the root of a DICOMweb service.")
        self.name = url.geturl().rstrip("/").removesuffix("/studies")
        self._credentials, self._client = credentials, create_client(self.name, credentials)

    def connect(self, sop_classes: Collection[str]) -> AbstractContextManager[Callable[[Dataset], None]]:
        return nullcontext(self._store_instance)

    def _store_instance(self, dataset: Dataset) -> None:
        try:
            with convert_web_errors(self.name, self._credentials):
                response = self._client.store_instances([dataset])
        except WebError as error:
            error_type = StoreFailedError if error.status in _INSTANCE_REFUSALS else DestinationUnavailableError
            raise error_type(str(error)) from error
        # The client raises neither for status 202 with a failure, nor for a web page with status 200.
        stored_uids = [item.get("ReferencedSOPInstanceUID") for item in response.get("ReferencedSOPSequence") or ()]
        if dataset.SOPInstanceUID not in stored_uids:
            raise StoreFailedError(f"{self.name}: its response does not list the instance as stored.")
