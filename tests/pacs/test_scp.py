import socket
import subprocess

import numpy as np
import pytest
from pydicom.uid import MRImageStorage
from pynetdicom.sop_class import Verification

from benchmarks.pacs_servers import find_dcmtk_program, wait_until
from crfi_monai.pacs.settings import AllowedCaller
from crfi_monai.results.store import ResultStore
from tests.support import require_executable
from tests.support.cohort import create_scan
from tests.support.dicom import write_images
from tests.support.pacs import start_node


def run_dcmtk(program, *arguments):
    require_executable("dcmdump")
    return subprocess.run(
        [find_dcmtk_program(program), *map(str, arguments)], capture_output=True, check=False
    ).returncode


@pytest.mark.parametrize(
    ("converter", "proposal"),
    [("dcmconv +ti", "-xi"), ("dcmconv +tb", "-xb"), ("dcmconv +td", "-xd"), ("dcmcjpeg", "-xs"), ("dcmcjpls", "-xt")],
)
def test_storescu_in_other_transfer_syntaxes(tmp_path, slices, converter, proposal):
    paths = write_images(slices, tmp_path / "in")
    # Only two slices are converted, since each conversion starts a process.
    for path in paths[6:9:2]:
        assert run_dcmtk(*converter.split(), path, path) == 0
    with start_node(tmp_path / "out") as node:
        assert run_dcmtk("storescu", "-R", proposal, "127.0.0.1", node.port, *paths) == 0
        node.wait_until_idle()
    assert np.array_equal(ResultStore(tmp_path / "out").read_scan("P1_20240105_5").array, create_scan().array)


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_malformed_instances_are_refused_and_no_uid_becomes_a_path(tmp_path, slices, log):
    del slices[0].StudyInstanceUID
    slices[1].PixelData = slices[1].PixelData[:100]
    del slices[2].Rows
    slices[3].StudyInstanceUID = slices[3].SeriesInstanceUID = "../../../../escaped"
    with start_node(tmp_path / "out") as node:
        assert node.send(slices[:5]) == [0xA900, 0xC000, 0xC000, 0, 0]
        assert len(node.list_images()) == 2
    assert not list(tmp_path.rglob("*escaped*"))
    for cause in ("no StudyInstanceUID", "missing or truncated", "cannot be parsed"):
        assert cause in log.text


def test_an_oversized_instance_is_refused_and_the_association_continues(tmp_path, slices, log):
    slices[0].PixelData = bytes(1_000_000)
    with start_node(tmp_path / "out", max_instance_mb=0.1) as node:
        assert node.send(slices[:2]) == [0xA700, 0]
        (path,) = write_images(slices[:1], tmp_path / "in")
        assert run_dcmtk("dcmconv", "+td", path, path) == 0
        assert run_dcmtk("storescu", "-R", "-xd", "127.0.0.1", node.port, path) != 0
    assert "it is over 0.1 MB" in log.text
    assert "inflates to over 0.1 MB" in log.text


def test_disk_limits(tmp_path, slices):
    with start_node(tmp_path, max_disk_gb=1e-5) as node:
        assert node.send(slices[:3]) == [0, 0, 0xA700]
    with start_node(tmp_path, max_disk_gb=1e-5) as node:
        assert node.send(slices[2:3]) == [0xA700]
    with start_node(tmp_path, min_free_mb=1e12) as node:
        assert node.send(slices[2:3]) == [0xA700]


def test_association_limit(tmp_path, log):
    with start_node(tmp_path, max_associations=1) as node:
        first, second = node.associate([MRImageStorage]), node.associate([MRImageStorage])
        assert first.is_established
        response = second.acceptor.primitive
        assert (response.result, response.result_source, response.diagnostic) == (2, 3, 2)
        first.release()
    assert "Local limit exceeded" in log.text


def test_only_allowed_pairs_of_title_and_address_connect(tmp_path, log):
    callers = tuple(map(AllowedCaller.from_text, ["SENDER@127.0.0.1", "OTHER@127.0.0.2"]))
    with start_node(tmp_path, allowed_callers=callers) as node:
        assert run_dcmtk("echoscu", "-aet", "SENDER", "-aec", "CRFI", "127.0.0.1", node.port) == 0
        assert node.associate([Verification], calling="OTHER").is_rejected
        assert node.associate([Verification], called="WRONG").is_rejected
    with start_node(tmp_path, allowed_callers=callers[1:]) as node:
        assert run_dcmtk("echoscu", "-aet", "OTHER", "-aec", "CRFI", "127.0.0.1", node.port) != 0
    assert "the address is not allowed" in log.text


def test_tls_needs_a_client_certificate_and_survives_a_silent_client(tmp_path, slices, certificate, log):
    paths = write_images(slices[:1], tmp_path / "in")
    with start_node(tmp_path / "out", tls_certificate=certificate, tls_ca=certificate) as node:
        address = ("127.0.0.1", node.port)
        with socket.create_connection(address):
            assert run_dcmtk("storescu", "+tls", certificate, certificate, "+cf", certificate, *address, *paths) == 0
        assert run_dcmtk("echoscu", "+tla", "+cf", certificate, *address) != 0
        assert run_dcmtk("echoscu", *address) != 0
        assert len(node.list_images()) == 1
        wait_until(lambda: log.text.count("TLS handshake failed") == 3, 60)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--host", "0.0.0.0"], "each caller must be allowed"),
        (["--allow", "PACS"], "Expected AE@ADDRESS"),
        (["--idle-timeout", "nan"], "`idle_timeout` is nan"),
        (["--ae-title", "A" * 17], "not an AE title"),
        (["--tls-ca", "ca.pem"], "needs the node's TLS certificate"),
        (["--destination", "127.0.0.1:104"], "Expected AE@HOST:PORT"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(crfi, tmp_path, options, expected_message):
    result = crfi("receive", "-o", tmp_path / "out", *options)
    assert (result.status, expected_message in result.err) == (1, True)
    assert not (tmp_path / "out").exists()
