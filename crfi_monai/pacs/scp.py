"""The Verification and Storage SCP."""

import logging
import socket
import socketserver
import ssl
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, VerificationPresentationContexts, build_context, evt
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.transport import ThreadedAssociationServer

from crfi_monai.errors import InputError
from crfi_monai.pacs.image_store import InstanceKey
from crfi_monai.pacs.inbox import Inbox
from crfi_monai.pacs.settings import NodeSettings
from crfi_monai.pacs.validation import (
    InstanceRefusedError,
    StoreStatus,
    check_inflated_size,
    is_own_result,
    parse_instance,
)

logger = logging.getLogger(__name__)

# In order of preference, so that a sender that offers a choice is never asked for lossy compression.
TRANSFER_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian),
    *(uid.ExplicitVRBigEndian, uid.JPEG2000, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit),
)
# A refused class would fail a router's job for the whole study, so every standard one is accepted.
_SOP_CLASSES = {each.abstract_syntax for each in (*VerificationPresentationContexts, *AllStoragePresentationContexts)}
_NETWORK_TIMEOUT_SECONDS = 60
_MAX_PDU_BYTES = 131_072
_ERROR_COMMENT_LENGTH = 64
# A-ASSOCIATE-RJ: permanent, by the service user, calling AE title not recognized.
_UNKNOWN_CALLER = (1, 1, 3)
_COMMAND_BIT = 1


class StorageServer(ThreadedAssociationServer):
    """Checks a peer's address before it reads a byte, and does the TLS handshake in the connection's own thread."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, *arguments: Any, settings: NodeSettings, **options: Any) -> None:
        self._settings, self._tls_context = settings, _create_tls_context(settings)
        super().__init__(*arguments, **options)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (is_allowed := self._settings.is_allowed(client_address[0])):
            logger.warning("Refused a connection from %s: the address is not allowed.", client_address[0])
        return is_allowed

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_NETWORK_TIMEOUT_SECONDS)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            connection = self._tls_context.wrap_socket(request, server_side=True) if self._tls_context else request
        except OSError as error:
            logger.warning("Refused a connection from %s: the TLS handshake failed. %s", client_address[0], error)
            return
        super().finish_request(connection, client_address)

    def shutdown(self) -> None:
        # The parent's method works only for a server from `AE.start_server`, which cannot create a subclass.
        socketserver.BaseServer.shutdown(self)
        for association in self.active_associations:
            association.abort()
        self.server_close()


def create_server(settings: NodeSettings, inbox: Inbox) -> StorageServer:
    """Return a server that is bound to its port, and stores into `inbox` once it serves."""
    entity = AE(settings.ae_title)
    entity.supported_contexts = VerificationPresentationContexts
    entity.require_called_aet = bool(settings.allowed_callers)
    entity.maximum_associations = settings.max_associations
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.network_timeout = _NETWORK_TIMEOUT_SECONDS
    handlers: list[Any] = [(evt.EVT_REQUESTED, _handle_request, [settings, inbox]), (evt.EVT_REJECTED, _log_rejection)]
    try:
        server = entity.make_server(
            (settings.host, settings.port), evt_handlers=handlers, server_class=StorageServer, settings=settings
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}.") from error
    assert isinstance(server, StorageServer)
    return server


def _create_tls_context(settings: NodeSettings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key)
        if settings.tls_ca is not None:
            context.load_verify_locations(settings.tls_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InputError(f"The TLS certificate, key or certificate authority cannot be loaded: {error}") from error
    return context


def _handle_request(event: evt.Event, settings: NodeSettings, inbox: Inbox) -> None:
    """Enable storage for an allowed caller, and reject any other."""
    association = event.assoc
    request: Any = association.requestor.primitive
    caller = f"{request.calling_ae_title}@{association.requestor.address}"
    if not settings.is_allowed(association.requestor.address, request.calling_ae_title):
        logger.warning("Rejected %s: the calling AE title is not allowed from that address.", caller)
        association.acse.send_reject(*_UNKNOWN_CALLER)
        association.kill()
        return
    # pynetdicom would copy a fixed list of all classes for every association, which takes longer than a C-STORE.
    requested = {context.abstract_syntax for context in request.presentation_context_definition_list}
    association.acceptor.supported_contexts = [
        build_context(sop_class, list(TRANSFER_SYNTAXES)) for sop_class in requested & _SOP_CLASSES if sop_class
    ]
    receiver = _InstanceReceiver(inbox, caller, int(settings.max_instance_mb * 1e6))
    association.bind(evt.EVT_PDU_RECV, receiver.limit_size)
    association.bind(evt.EVT_C_STORE, receiver.handle_store)
    association.bind(evt.EVT_ACCEPTED, receiver.log_refused_classes)


def _log_rejection(event: evt.Event) -> None:
    requestor, response = event.assoc.requestor, event.assoc.acceptor.primitive
    logger.warning("Rejected %s@%s: %s.", requestor.ae_title, requestor.address, getattr(response, "reason_str", ""))


@dataclass
class _InstanceReceiver:
    """The handlers of one association, whose requests are sequential."""

    inbox: Inbox
    caller: str
    max_bytes: int
    data_set_bytes: int = 0

    def limit_size(self, event: evt.Event) -> None:
        """Discard the fragments beyond `max_bytes`, so that an oversized instance gets a status but takes no memory."""
        for item in event.pdu.presentation_data_value_items if isinstance(event.pdu, P_DATA_TF) else ():
            fragment = item.presentation_data_value or b"\0"
            if not fragment[0] & _COMMAND_BIT:
                self.data_set_bytes += len(fragment) - 1
                if self.data_set_bytes > self.max_bytes:
                    item.presentation_data_value = fragment[:1]

    def log_refused_classes(self, event: evt.Event) -> None:
        refused = {context.abstract_syntax for context in event.assoc.rejected_contexts}
        if not event.assoc.accepted_contexts:
            names = ", ".join(sorted(sop_class.name for sop_class in refused if sop_class))
            logger.warning(
                "Refused %s: none of its SOP classes and transfer syntaxes is supported: %s.", self.caller, names
            )

    def handle_store(self, event: evt.Event) -> Dataset:
        response = Dataset()
        response.Status = StoreStatus.SUCCESS.value
        try:
            self._store_instance(event)
        except InstanceRefusedError as error:
            instance_uid = event.file_meta.MediaStorageSOPInstanceUID
            logger.error(
                "Refused instance %r from %s with status %04X: %s.", instance_uid, self.caller, error.status, error
            )
            response.Status, response.ErrorComment = error.status.value, str(error)[:_ERROR_COMMENT_LENGTH]
        return response

    def _store_instance(self, event: evt.Event) -> None:
        size, self.data_set_bytes = self.data_set_bytes, 0
        if size > self.max_bytes:
            raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, f"it is over {self.max_bytes / 1e6:g} MB")
        if event.context.transfer_syntax.is_deflated:
            check_inflated_size(event.encoded_dataset(include_meta=False), self.max_bytes)
        content = event.encoded_dataset()
        dataset = parse_instance(content, uid.UID(event.request.AffectedSOPClassUID or ""))
        if is_own_result(dataset):
            logger.info("Ignored a result of crfi-monai that %s routed back.", self.caller)
            return
        try:
            self.inbox.store_instance(InstanceKey.from_dataset(dataset), content)
        except OSError as error:
            raise InstanceRefusedError(StoreStatus.OUT_OF_RESOURCES, error.strerror or str(error)) from error
