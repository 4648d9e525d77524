"""The page in Chromium, without a GPU."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from crfi_monai.io import Volume, write_volume
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import PZ, TZ, LabelScheme
from tests.support import read_measurements, reorient_volume, require_executable

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    executable = require_executable("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-3d-apis"])


@pytest.fixture
def open_tab(chromium):
    """Return a function that opens a tab. The test fails on a script error, an alert or a request to another host."""
    problems = []
    with chromium.new_context(viewport={"width": 1100, "height": 640}) as context:
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request))

        def open_page(server, name=None):
            page = context.new_page()
            page.goto(server.url + (f"#case={name}" if name else ""))
            wait_for_case(page, name)
            return page

        yield open_page
    assert problems == []


def wait_for_case(page, name=None):
    if name:
        expect(page.locator("#case-name")).to_have_text(name)
    wait_for_frame(page)
    expect(page.locator("#views")).to_have_attribute("aria-busy", "false")


def wait_for_frame(page):
    page.evaluate("new Promise(requestAnimationFrame)")


def wait_until_saved(page):
    wait_for_case(page)
    expect(page.locator("#save-state")).to_have_text("Saved")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def drag_pointer(page, canvas_id, start, end, button="left"):
    """Drag between two positions that are given as fractions of the canvas."""
    box = page.locator(f"#{canvas_id}").bounding_box()
    start, end = ((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end))
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end)
    page.mouse.up(button=button)


def read_canvas(page, canvas_id):
    """Return the RGB pixels of a canvas, as (row, column, channel)."""
    wait_for_frame(page)
    url = page.locator(f"#{canvas_id}").evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"), int)


def read_mask(server, name):
    return server.store.read_mask(name).lps.array


def test_worklist_is_rated_by_keyboard_and_shows_markup_as_text(open_tab, server, results):
    page = open_tab(server)
    [flagged_name] = (record.name for record in server.store.list_records() if record.name.startswith("c"))
    expect(page.locator(".row .name")).to_have_text([flagged_name, "a", "b"])
    expect(page.locator("#case-name")).to_have_text(flagged_name)
    expect(page.locator("#flags li").first).to_be_visible()
    comment = "<script>alert(1)</script> a rare x"
    page.keyboard.press("c")
    page.keyboard.type(comment)
    press_keys(page, "Enter", "r")
    wait_for_case(page, "a")
    page.keyboard.press("a")
    wait_for_case(page, "b")
    expect(page.locator("#progress-text")).to_have_text("2 of 3 reviewed")
    expect(page.locator(".row .note").first).to_have_text(comment)
    page.wait_for_function("() => [...document.querySelectorAll('.row img')].every(image => image.naturalWidth)")
    page.select_option("#filter", "accepted")
    expect(page.locator(".row .name")).to_have_text(["a"])
    page.reload()
    wait_for_case(page, "a")
    expect(page.locator("#case-status")).to_have_text("accepted")
    server.stop()
    rows = read_measurements(results)
    assert [rows[name]["review_status"] for name in (flagged_name, "a", "b")] == ["rejected", "accepted", "unreviewed"]
    assert rows[flagged_name]["review_comment"] == comment


def test_views_are_in_radiological_orientation_and_the_brush_follows_them(open_tab, start_server, crfi, tmp_path):
    # The scan's intensity increases towards the patient's left, posterior and superior, by different slopes.
    shape, affine = (60, 60, 30), np.diag([-2.0, -2.0, 4.0, 1.0])
    x, y, z = np.indices(shape)
    scan = Volume((100 + 2 * x + 3 * y + 8 * z).astype(np.int16), affine)
    labels = Volume(np.zeros(shape, np.uint8), affine)
    labels.array[20:41, 20:41, 10:21] = 1
    scheme = LabelScheme(("gland",))
    write_volume(reorient_volume(scan, (1, 2, 0), (-1, 1, -1)), tmp_path / "scans" / "ramp.nii.gz")
    write_labels(reorient_volume(labels, (1, 2, 0), (-1, 1, -1)), tmp_path / "masks" / "ramp.nii.gz", scheme)
    outcome = crfi("export", tmp_path / "scans", tmp_path / "masks", "--classes", "gland", "-o", tmp_path / "results")
    assert outcome.status == 0, outcome.err
    server = start_server(tmp_path / "results")
    page = open_tab(server)
    page.keyboard.press("h")
    for canvas_id, is_brighter_below in (("axial", True), ("sagittal", False), ("coronal", False)):
        pixels = read_canvas(page, canvas_id)[..., 0]
        row, column = pixels.shape[0] // 2, pixels.shape[1] // 2
        assert pixels[row, column + 20] > pixels[row, column - 20]
        assert (pixels[row + 20, column] > pixels[row - 20, column]) == is_brighter_below

    press_keys(page, "b", "0")
    drag_pointer(page, "coronal", (0.6, 0.35), (0.65, 0.35))
    wait_until_saved(page)
    erased = np.argwhere((read_mask(server, "ramp") == 0) & (labels.array > 0))
    assert (erased[:, 0] > 30).all() and set(erased[:, 1]) == {30} and (erased[:, 2] > 15).all()


def test_view_commands_change_the_image(open_tab, server):
    page = open_tab(server, "a")
    initial = read_canvas(page, "axial")
    for key, inverse_key in (("h", "h"), ("ArrowUp", "ArrowDown"), ("+", "-"), ("w", "f"), ("Shift+ArrowUp", "f")):
        page.keyboard.press(key)
        assert not np.array_equal(read_canvas(page, "axial"), initial), key
        page.keyboard.press(inverse_key)
        assert np.abs(read_canvas(page, "axial") - initial).mean() < 0.01, key
    drag_pointer(page, "axial", (0.5, 0.5), (0.5, 0.6), "right")
    assert read_canvas(page, "axial").mean() < initial.mean() - 10
    page.keyboard.press("g")
    page.locator("#grid").click(position={"x": 5, "y": 5})
    first_index = np.flatnonzero(read_mask(server, "a").any((0, 1)))[0]
    expect(page.locator("#axial")).to_have_attribute("aria-label", f"Axial {max(1, first_index)} / 18")


def test_brush_click_and_clear_are_saved_and_undone(open_tab, server):
    page = open_tab(server, "b")
    masks = [read_mask(server, "b")]
    voxel_ml = server.store.read_mask("b").voxel_ml

    def record_mask():
        wait_until_saved(page)
        masks.append(read_mask(server, "b"))
        expect(page.locator("#volume-pz")).to_have_text(f"{np.count_nonzero(masks[-1] == PZ) * voxel_ml:.1f} mL")

    press_keys(page, "b", "1")
    drag_pointer(page, "axial", (0.4, 0.45), (0.6, 0.45))
    record_mask()
    assert set(masks[1][masks[1] != masks[0]]) == {PZ}
    press_keys(page, "k", "2")
    drag_pointer(page, "axial", (0.5, 0.45), (0.5, 0.45))
    record_mask()
    assert np.count_nonzero(masks[2] == TZ) > np.count_nonzero(masks[1] == TZ) + 10
    page.keyboard.press("Delete")
    record_mask()
    [cleared_index] = np.flatnonzero((masks[3] != masks[2]).any((0, 1)))
    assert not masks[3][..., cleared_index].any()
    expect(page.locator("#case-status")).to_have_text("corrected")
    for expected in masks[2::-1]:
        page.keyboard.press("Control+z")
        wait_until_saved(page)
        assert np.array_equal(read_mask(server, "b"), expected)
    expect(page.locator("#case-status")).to_have_text("unreviewed")
    page.keyboard.press("Control+y")
    wait_until_saved(page)
    page.reload()
    wait_for_case(page, "b")
    record_mask()
    assert np.array_equal(masks[-1], masks[1])


def test_two_tabs_keep_both_corrections_and_an_outdated_rating_needs_confirmation(open_tab, server):
    first, second, third = (open_tab(server, "a") for _ in range(3))
    model_mask = read_mask(server, "a")
    first.keyboard.press("Delete")
    wait_until_saved(first)
    press_keys(second, "ArrowUp", "Delete")
    second.get_by_role("button", name="Apply my change").click()
    wait_until_saved(second)
    merged = read_mask(server, "a")
    assert np.count_nonzero(model_mask.any((0, 1)) & ~merged.any((0, 1))) == 2
    expected_ml = np.count_nonzero(merged) * server.store.read_mask("a").voxel_ml
    expect(second.locator("#volume-gland")).to_have_text(f"{expected_ml:.1f} mL")
    third.keyboard.press("r")
    third.get_by_role("button", name="Discard my change").click()
    wait_until_saved(third)
    assert server.store.read_record("a").review.status == "corrected"
    assert np.array_equal(read_mask(server, "a"), merged)


@pytest.mark.parametrize("closes_tab", [True, False])
def test_changes_made_while_the_server_is_down_are_saved_by_the_next(open_tab, start_server, results, closes_tab):
    server = start_server(results)
    page = open_tab(server, "a")
    model_mask = read_mask(server, "a")
    server.stop()
    press_keys(page, "Delete", "c", "z", "Enter", "r")
    expect(page.locator("#save-error")).to_contain_text("does not respond")
    if closes_tab:
        page.close()
    server = start_server(results, server.port)
    page = open_tab(server, "a")
    expect(page.locator("#case-status")).to_have_text("rejected")
    expect(page.locator("#comment")).to_have_value("z")
    assert np.count_nonzero((read_mask(server, "a") != model_mask).any((0, 1))) == 1


def test_moved_scan_is_reported_and_cannot_be_accepted(open_tab, start_server, segment, small_phantom, tmp_path):
    write_volume(small_phantom.scan, tmp_path / "scan.nii.gz")
    assert segment(tmp_path / "scan.nii.gz", "-o", tmp_path / "results").status == 0
    (tmp_path / "scan.nii.gz").rename(tmp_path / "moved.nii.gz")
    server = start_server(tmp_path / "results")
    page = open_tab(server)
    expect(page.locator("#case-error")).to_contain_text("scan.nii.gz")
    press_keys(page, "Delete", "g", "ArrowUp", "a")
    wait_until_saved(page)
    assert server.store.read_record("scan").review.status == "unreviewed"
    page.keyboard.press("r")
    expect(page.locator("#case-status")).to_have_text("rejected")

    (tmp_path / "moved").mkdir()
    (tmp_path / "moved.nii.gz").rename(tmp_path / "moved" / "scan.nii.gz")
    assert segment(tmp_path / "moved", "-o", tmp_path / "results").status == 0
    page.reload()
    wait_for_case(page, "scan")
    expect(page.locator("#case-error")).to_be_hidden()
    expect(page.locator("#case-status")).to_have_text("rejected")
