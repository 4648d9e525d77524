import numpy as np
import pytest

from crfi_monai.io import read_volume
from tests.support import crop_volume, read_measurements
from tests.support.browser import browser
from tests.support.cohort import create_scan, run_cohort
from tests.support.dicom import write_series

SCRIPT_TEXT = "<script>document.title='ran'</script>"


@pytest.fixture
def cohort(tmp_path):
    write_series(create_scan(), tmp_path / "in", SeriesDescription=SCRIPT_TEXT, PatientID="=1+1")
    write_series(crop_volume(create_scan(), np.s_[:, :, 7:]), tmp_path / "in", PatientID="Z")
    assert run_cohort(tmp_path / "in", tmp_path / "out", report=True).succeeded
    return tmp_path / "out"


def test_the_table_keeps_text_as_text_and_gives_a_cut_gland_no_volume(cohort):
    whole, cut = read_measurements(cohort).values()
    assert (whole["case"], whole["patient_id"]) == ("'-1-1_20240105_5", "'=1+1")
    assert (cut["gland_ml"], cut["ellipsoid_ml"]) == ("", "")
    assert cut["flags"].startswith("cut off by the scan's edge (apex)")


def test_the_pages_in_a_browser(cohort):
    with browser() as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((cohort / "index.html").as_uri())
        assert page.locator("tbody a").all_inner_texts() == ["Z_20240105_5", "-1-1_20240105_5"]
        page.locator("tbody a").last.click()
        assert page.title() == "-1-1_20240105_5"
        assert SCRIPT_TEXT in page.locator("dd").all_inner_texts()
        gland = read_volume(cohort / "-1-1_20240105_5.nii.gz").array.any((0, 1))
        assert page.locator(".slices figcaption").all_inner_texts() == [
            f"Slice {index + 1}" for index in np.flatnonzero(gland)
        ]
        assert page.locator(".slices figure:has(path)").count() == gland.sum()
        # PZ reaches further back than TZ: down in the axial view, and right in the sagittal one.
        for view, (start, size) in enumerate([("y", "height"), ("x", "width")]):
            pz, tz = (
                page.locator(".planes figure").nth(view).locator(f"path.label-{value}").bounding_box()
                for value in (1, 2)
            )
            assert pz[start] + pz[size] > tz[start] + tz[size]
        page.locator("#outlines").uncheck()
        assert not page.locator("path.label-1").first.is_visible()
        assert len([url for url in requested if not url.startswith("data:")]) == 2
