import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from crfi_monai.discovery import sources
from crfi_monai.discovery.inputs import discover_inputs, open_source
from crfi_monai.discovery.lesions import match_lesion_masks
from crfi_monai.discovery.sources import Cause, Location
from crfi_monai.errors import InputError
from crfi_monai.io import Volume, archive, write_volume
from tests.support.dicom import write_series

SCAN = Volume(np.random.default_rng(0).integers(1, 999, (24, 24, 6), np.int16), np.diag([-1.0, -1.0, 3.0, 1.0]))


def create_files(directory, names):
    for path in (directory / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"" if path.name.startswith("IM") else b"content")


def create_plan(*paths, **options):
    with discover_inputs(paths, **options) as plan:
        return plan


def list_names(plan):
    return [source.name for source in plan.sources]


def write_zip(path, directory, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as zip_file:
        for file in directory.rglob("*"):
            zip_file.write(file, file.relative_to(directory))
    return path


@pytest.mark.parametrize(
    "name",
    [
        *("dADC_402", "Apparent_Diffusion_Coefficient_(mm2_s)_901", "CALC_BVAL", "TRACE", "ep2d_diff_tra_7", "b1400"),
        *("sub-01_acq-sag_T2w", "sub-01_acq-tseCor_T2w", "t2_tse_sag_4", "COR_T2_5", "t2_localizer_1", "with_bvals"),
    ],
)
def test_other_sequences_are_skipped_with_a_reason(tmp_path, name):
    create_files(tmp_path, ["t2_tse_tra_6.nii.gz", f"{name}.nii.gz", "with_bvals.bval"])
    plan = create_plan(tmp_path)
    assert list_names(plan) == ["t2_tse_tra_6"]
    assert [omission.cause for omission in plan.skipped] == [Cause.NOT_T2]


@pytest.mark.parametrize("names", [["T2_0000", "T2_0001", "T2_0002"], ["B1001", "COR_12"], ["case_0000", "case_0001"]])
def test_ids_are_not_taken_for_sequences(tmp_path, names):
    create_files(tmp_path, [f"{name}.nii.gz" for name in names])
    assert list_names(create_plan(tmp_path)) == names


@pytest.mark.parametrize(
    ("name", "sidecar", "reason"),
    [
        ("series_5", {"EchoTime": 0.002, "RepetitionTime": 0.005}, "TE 2 ms"),
        ("t2_7", {"EchoTime": 0.081, "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "diffusion"),
        ("TRACE_12", {"EchoTime": 0.104, "RepetitionTime": 5, "ImageType": ["ORIGINAL", "PRIMARY", "IN_PHASE"]}, None),
        ("series_5", ["not", "a", "sidecar"], None),
    ],
)
def test_sidecar_decides(tmp_path, name, sidecar, reason):
    create_files(tmp_path, [f"{name}.nii"])
    (tmp_path / f"{name}.json").write_text(json.dumps(sidecar))
    plan = create_plan(tmp_path)
    assert [omission.detail for omission in plan.skipped] == [
        f"is not the axial T2: its sidecar says {reason}."
    ] * bool(reason)
    assert list_names(plan) == [name] * (not reason)


def test_channel_names_select_the_t2(tmp_path):
    create_files(tmp_path, ["imagesTs/case_0000.nii", "imagesTs/case_0001.nii"])
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "ADC", "1": "T2"}}')
    (source,) = create_plan(tmp_path / "imagesTs", adc=True).sources
    assert (source.name, source.adc.path.name) == ("case_0001", "case_0000.nii")


def test_key_and_identity_do_not_depend_on_the_other_inputs(tmp_path):
    create_files(tmp_path, ["p1/t2.nii.gz", "p2/t2.nii.gz"])
    alone, together = create_plan(tmp_path / "p1").sources[0], create_plan(tmp_path).sources[0]
    assert (alone.key, alone.identity, alone.signature) == (together.key, together.identity, together.signature)
    assert (alone.name, alone.alternative_names[0], together.name) == ("t2", "p1/t2", "p1/t2")


def test_signature_covers_a_detached_data_file(tmp_path):
    (tmp_path / "a.mhd").write_text("NDims = 3\nElementDataFile = voxels.raw\n")
    (tmp_path / "voxels.raw").write_bytes(b"1")
    before = create_plan(tmp_path).sources[0].signature
    (tmp_path / "voxels.raw").write_bytes(b"22")
    assert create_plan(tmp_path).sources[0].signature != before


def test_rerun_with_the_cache_decodes_nothing(tmp_path, monkeypatch):
    write_volume(SCAN, tmp_path / "a.nii")
    write_volume(SCAN.with_array(np.uint8(SCAN.array > 500)), tmp_path / "a_mask.nii")
    cache = {}
    first = create_plan(tmp_path, label_map_cache=cache)
    monkeypatch.setattr(sources, "read_t2_volume", pytest.fail)
    assert create_plan(tmp_path, label_map_cache=cache) == first
    assert [omission.cause for omission in first.skipped] == [Cause.LABEL_MAP]


def test_nested_archives_are_read_and_can_be_reopened(tmp_path):
    write_volume(SCAN, tmp_path / "inner/p1/t2.nii")
    write_series(SCAN, tmp_path / "inner/dicom")
    (tmp_path / "outer").mkdir()
    (tmp_path / "cohort").mkdir()
    write_zip(tmp_path / "outer/inner.zip", tmp_path / "inner")
    with tarfile.open(tmp_path / "cohort/export.tar.gz", "w:gz") as tar_file:
        tar_file.add(tmp_path / "outer", ".")
    first, second = create_plan(tmp_path / "cohort"), create_plan(tmp_path / "cohort")
    assert list_names(first) == ["t2", "P1_20240105_5"]
    assert [(s.key, s.signature) for s in first.sources] == [(s.key, s.signature) for s in second.sources]
    locations = [Location.from_json(json.loads(json.dumps(source.location.to_json()))) for source in first.sources]
    for location in locations:
        with open_source(location) as source:
            assert source.read().fingerprint == SCAN.fingerprint
    (tmp_path / "cohort/export.tar.gz").unlink()
    with pytest.raises(InputError, match=r"export\.tar\.gz"), open_source(locations[0]):
        pass


def test_archive_beside_its_extracted_copy_gives_one_result(tmp_path):
    write_volume(SCAN, tmp_path / "export/t2.nii")
    write_zip(tmp_path / "export.zip", tmp_path / "export")
    plan = create_plan(tmp_path)
    assert (list_names(plan), [omission.cause for omission in plan.skipped]) == (["t2"], [Cause.DUPLICATE])


@pytest.mark.parametrize("codec", ["ZIP_DEFLATED", "ZIP_BZIP2", "ZIP_LZMA", "ZIP_ZSTANDARD"])
def test_damaged_member_is_named(tmp_path, codec):
    if not hasattr(zipfile, codec):
        pytest.skip(f"this Python has no {codec}")
    write_volume(SCAN, tmp_path / "in/t2.nii")
    content = bytearray(write_zip(tmp_path / "a.zip", tmp_path / "in", getattr(zipfile, codec)).read_bytes())
    content[50:400] = bytes(350)
    (tmp_path / "a.zip").write_bytes(content)
    (failure,) = create_plan(tmp_path / "a.zip").failed
    assert failure.description.startswith(f"{tmp_path}/a.zip: member t2.nii is truncated or damaged")


def test_truncated_tar_is_refused(tmp_path):
    write_series(SCAN, tmp_path / "in")
    path = Path(shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "in"))
    path.write_bytes(path.read_bytes()[:-200])
    plan = create_plan(path)
    assert (plan.sources, [failure.cause for failure in plan.failed]) == ([], [Cause.BAD_ARCHIVE])


def test_nested_archives_share_one_limit(tmp_path, monkeypatch):
    write_volume(SCAN, tmp_path / "inner/t2.nii")
    (tmp_path / "outer").mkdir()
    size = write_zip(tmp_path / "outer/inner.zip", tmp_path / "inner").stat().st_size
    monkeypatch.setattr(archive, "MAX_EXTRACTED_BYTES", size + 100)
    (failure,) = create_plan(write_zip(tmp_path / "outer.zip", tmp_path / "outer")).failed
    assert "outer.zip/inner.zip: extracts to" in failure.description


def test_members_stay_inside_the_temporary_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zip_file:
        zip_file.writestr("../p1\\t2.nii", "x")
    with archive.extract_archive(tmp_path / "a.zip") as directory:
        assert (directory / "p1/t2.nii").is_file()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_removes_the_extracted_files(tmp_path, name):
    write_volume(SCAN, tmp_path / "in/t2.nii")
    script = (
        "import pathlib, signal, sys; from crfi_monai.io.archive import extract_archive\n"
        f"signal.signal(signal.{name}, signal.SIG_DFL)\n"
        "with extract_archive(pathlib.Path(sys.argv[1])) as directory:\n"
        f"    print(directory, flush=True); signal.raise_signal(signal.{name})"
    )
    command = [sys.executable, "-c", script, write_zip(tmp_path / "a.zip", tmp_path / "in")]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 128 + signal.Signals[name]
    assert process.stdout.strip() and not Path(process.stdout.strip()).exists()


def test_no_patient_vanishes_beside_a_good_study(tmp_path):
    write_series(SCAN, tmp_path / "good")
    for path in write_series(SCAN, tmp_path / "no_preamble", PatientID="P2"):
        path.write_bytes(path.read_bytes()[132:])
    for path in write_series(SCAN, tmp_path / "truncated", PatientID="P3"):
        path.write_bytes(path.read_bytes()[:400])
    create_files(tmp_path, ["empty/IM001", "empty/IM002", "export.7z", "notes.txt"])
    (tmp_path / "link.nii.gz").symlink_to("missing")
    plan = create_plan(tmp_path)
    assert list_names(plan) == ["P1_20240105_5", "P2_20240105_5"]
    failed = {Path(failure.subject).relative_to(tmp_path).parts[0] for failure in plan.failed}
    assert failed == {"empty", "link.nii.gz", "truncated"}
    assert [Path(omission.subject).name for omission in plan.skipped] == ["export.7z"]


def test_unreadable_directory_fails_and_unreadable_notes_are_ignored(tmp_path):
    create_files(tmp_path, ["p1/t2.nii", "p1/notes.txt", "p2/t2.nii"])
    script = (
        "import os, pathlib; from crfi_monai.discovery.inputs import discover_inputs\n"
        "with discover_inputs([pathlib.Path()]) as plan: print(len(plan.sources), *plan.failed, *plan.skipped)"
    )
    # Root ignores permissions unless it drops these capabilities.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    environment = os.environ | {"PYTHONPATH": str(Path(sources.__file__).parents[2])}
    for path in ("p1/notes.txt", "p2"):
        (tmp_path / path).chmod(0)
    try:
        output = subprocess.check_output(
            [*prefix, sys.executable, "-c", script], cwd=tmp_path, env=environment, timeout=120
        )
    finally:
        (tmp_path / "p2").chmod(0o700)
    assert output.decode() == "1 p2: cannot be read (Permission denied).\n"


def test_latin_1_name_gives_valid_text(tmp_path):
    write_volume(SCAN, tmp_path / "a.nii")
    (tmp_path / "a.nii").rename(tmp_path / os.fsdecode(b"caf\xe9_1.nii"))
    (source,) = create_plan(tmp_path).sources
    assert source.name == source.identity.patient_id == "café_1"
    assert (source.key + source.description).encode()
    with open_source(Location.from_json(json.loads(json.dumps(source.location.to_json())))) as reopened:
        assert reopened.read().fingerprint == SCAN.fingerprint


@pytest.mark.parametrize(
    ("t2", "adc", "others"),
    [
        ("020/t2", "020/adc", ["020/adc_tumor_reader1", "020/dwi"]),
        ("10000_1000000_t2w", "10000_1000000_adc", ["10000_1000001_adc"]),
        ("102/t2_tse_tra_6", "102/ep2d_diff_tra_ADC_8", ["102/ep2d_diff_tra_7", "102/eADC_9", "103/dADC_402"]),
        ("X-1_t2_tse_tra_6", "X-1_ep2d_diff_ADC_8", ["X-2_ep2d_diff_ADC_8"]),
        ("sub-1/anat/sub-1_T2w", "sub-1/dwi/sub-1_desc-adc_dwi", ["sub-1/dwi/sub-1_dwi"]),
        ("102/t2_6", None, ["102/dADC_402", "102/dADC_502"]),
        ("p1_t2", None, ["p2_adc"]),
    ],
)
def test_adc_file_is_found_or_refused(tmp_path, t2, adc, others):
    create_files(tmp_path, [f"{name}.nii" for name in (t2, adc, *others) if name])
    (source,) = create_plan(tmp_path / f"{t2}.nii", adc=True).sources
    if adc:
        assert source.adc.location.files == ((f"{tmp_path}/{adc}.nii",),)
    else:
        assert source.adc.cause is Cause.NO_ADC


def test_adc_series_of_the_study_can_be_reopened(tmp_path):
    write_series(SCAN, tmp_path)
    image_type = ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]
    write_series(SCAN.with_array(SCAN.array + 1), tmp_path, SeriesNumber=8, ImageType=image_type)
    with open_source(create_plan(tmp_path, adc=True).sources[0].adc.location) as adc:
        assert np.array_equal(adc.read().array, SCAN.array + 1)


@pytest.mark.parametrize(
    ("scans", "masks", "expected"),
    [
        (["020/t2", "021/t2", "022/t2"], ["020", "021", "023"], ["020", "021", None]),
        (["020/t2"], ["020", "021"], ["020"]),
        (["020/t2"], ["masks/020"], ["020"]),
        (["102/t2_6"], ["6"], [None]),
        (["south/case1"], ["north/case1"], [None]),
        (["X-1_t2_tse_4", "X-2_t2_tse_4"], ["X-2_lesion"], [None, "X-2_lesion"]),
        (["10000_1000000_t2w", "10000_1000001_t2w"], ["10000_1000001"], [None, "10000_1000001"]),
        (["p1/visit1/t2", "p1/visit2/t2"], ["p1"], ["problem", "problem"]),
    ],
)
def test_lesion_masks_are_matched_by_patient_and_visit(tmp_path, scans, masks, expected):
    create_files(tmp_path, [*(f"scans/{name}.nii" for name in scans), *(f"lesions/{name}.nii" for name in masks)])
    found = create_plan(tmp_path / "scans").sources
    matches = match_lesion_masks(found, tmp_path / "lesions")
    outcomes = {key: path.stem for key, path in matches.masks.items()} | dict.fromkeys(matches.problems, "problem")
    assert [outcomes.get(source.key) for source in found] == expected


def test_lesion_masks_beside_the_scans(tmp_path):
    names = ("t2", "t2_anatomy_reader1", "t2_tumor_reader1", "adc_tumor_reader1")
    create_files(tmp_path, [f"{patient}/{name}.nii" for patient in ("020", "021") for name in names])
    found = create_plan(tmp_path / "020/t2.nii", tmp_path / "021/t2.nii").sources
    masks = match_lesion_masks(found, tmp_path).masks
    assert [masks[source.key] for source in found] == [tmp_path / f"02{n}/t2_tumor_reader1.nii" for n in (0, 1)]
