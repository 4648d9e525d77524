import shutil
import subprocess
import zipfile

import numpy as np

from crfi_monai.discovery.inputs import discover_inputs
from crfi_monai.io import archive
from tests.support import require_executable
from tests.support.dicom import write_series


def test_zip_with_a_dicomdir(small_scan, tmp_path):
    write_series(small_scan, tmp_path / "study" / "DICOM", StudyID="1")
    subprocess.run([require_executable("dcmmkdir"), "+r", "+I", "DICOM"], cwd=tmp_path / "study", check=True)
    assert (tmp_path / "study" / "DICOMDIR").exists()
    shutil.make_archive(str(tmp_path / "study"), "zip", tmp_path / "study")
    with discover_inputs([tmp_path / "study.zip"]) as plan:
        (source,) = plan.sources
        assert np.array_equal(source.read().array, small_scan.array)
        assert not plan.failed


def test_oversized_or_truncated_zip_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as large:
        large.writestr("member", b"x")
        large.filelist[0].file_size = archive.MAX_EXTRACTED_BYTES + 1
    (tmp_path / "truncated.zip").write_bytes((tmp_path / "large.zip").read_bytes()[:40])
    for name, cause in (("large.zip", "over the limit"), ("truncated.zip", "damaged")):
        with discover_inputs([tmp_path / name]) as plan:
            assert cause in plan.failed[0].description
