"""A node and a destination in the test's own process, on loopback."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, evt

from benchmarks.pacs_servers import wait_until
from crfi_monai.pacs.destinations import parse_destination
from crfi_monai.pacs.node import DicomNode
from crfi_monai.pacs.sender import add_default_formats
from crfi_monai.pacs.settings import NodeSettings
from crfi_monai.results.outputs import OutputRequest
from tests.support.cohort import ThresholdMasks


@dataclass
class StorageScp:
    """Records what it stores. `statuses` gives the status for a modality, which is success by default."""

    port: int = 0
    received: list = field(default_factory=list)
    statuses: dict = field(default_factory=dict)

    @property
    def address(self):
        return f"PACS@127.0.0.1:{self.port}"

    @property
    def modalities(self):
        return sorted(dataset.Modality for dataset in self.received)

    @contextmanager
    def serve(self, ssl_context=None):
        entity = AE("PACS")
        entity.supported_contexts = [
            context
            for context in AllStoragePresentationContexts
            if any(word in context.abstract_syntax.name for word in ("Segmentation", "SR", "Secondary"))
        ]
        handlers = [(evt.EVT_C_STORE, self._handle_store)]
        server = entity.start_server(("127.0.0.1", self.port), False, ssl_context, handlers)
        self.port = server.server_address[1]
        try:
            yield self
        finally:
            server.shutdown()

    def _handle_store(self, event):
        if not (status := self.statuses.get(event.dataset.Modality, 0)):
            self.received.append(event.dataset)
        return status


@dataclass
class RunningNode:
    node: DicomNode
    port: int
    directory: Path
    provider: ThresholdMasks

    def associate(self, sop_classes, calling="SENDER", called="CRFI"):
        entity = AE(calling)
        for sop_class in sop_classes:
            entity.add_requested_context(sop_class, ExplicitVRLittleEndian)
        return entity.associate("127.0.0.1", self.port, ae_title=called)

    def send(self, datasets):
        """Return the status of each data set."""
        association = self.associate({dataset.SOPClassUID for dataset in datasets})
        for dataset in datasets:
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        statuses = [association.send_c_store(dataset).Status for dataset in datasets]
        association.release()
        return statuses

    def process_studies(self):
        """Process every pending study in this thread, so that no test depends on the idle timeout."""
        self.node.process_studies(lambda: not any((self.directory / ".crfi/pacs/pending").iterdir()))

    def wait_until_idle(self):
        self.process_studies()
        wait_until(lambda: self.node.is_idle, 60, 0.02)

    @contextmanager
    def process_in_background(self):
        stopping = threading.Event()
        thread = threading.Thread(target=self.node.process_studies, args=[stopping.is_set])
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()

    def list_images(self):
        return list(self.directory.glob(".crfi/pacs/images/*/*/*"))


@contextmanager
def start_node(directory, destination=None, **settings):
    provider = ThresholdMasks()
    node = DicomNode(
        NodeSettings(**{"port": 0, "idle_timeout": 0.01, "min_free_mb": 0} | settings),
        OutputRequest.from_options(directory, add_default_formats([]) if destination else []),
        provider,
        parse_destination(destination) if destination else None,
    )
    with node.listen() as port:
        yield RunningNode(node, port, directory, provider)
