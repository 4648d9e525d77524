import json

import pytest

from crfi_monai.discovery.layouts import find_cases
from crfi_monai.discovery.masks import MaskDirectory

# The first pattern is the scan and the second is its label.
LAYOUTS = {
    "decathlon": [
        "imagesTr/case_{}.nii.gz",
        "labelsTr/case_{}.nii.gz",
        "imagesTr/._case_{}.nii.gz",
        "imagesTs/t{}.nii.gz",
    ],
    "nnunet": ["imagesTr/case_00{}_0000.nii.gz", "labelsTr/case_00{}.nii.gz", "imagesTr/case_00{}_0001.nii.gz"],
    "directories": ["images/Case {}_t2w.mha", "labels/case_{}_seg.nrrd", "images/Case {}_adc.mha"],
    "studies": ["case{}.nii.gz", "labels/final/case{}.nrrd", "labels/original/case{}.nii.gz"],
    "prostate158": [
        *("train/02{}/t2.nii.gz", "train/02{}/t2_anatomy_reader1.nii.gz", "train/02{}/adc.nii.gz"),
        *("train/02{}/dwi.nii.gz", "train/02{}/t2_tumor_reader1.nii.gz", "train/02{}/empty.nii.gz"),
    ],
    "promise12": ["Case0{}.mhd", "Case0{}_segmentation.mhd", "Case0{}.raw", "Case0{}_segmentation.raw"],
    "flat": ["case{}.nrrd", "case{}.seg.nrrd"],
    "sequence names": ["images/X-{}_t2_tse_tra_7.nii.gz", "labels/X-{}.nii.gz"],
    "diagnosed": ["imagesTr/no_lesion_{}.nii.gz", "labelsTr/no_lesion_{}.nii.gz"],
    "numbered": ["images/case_000{}.nii.gz", "labels/case_000{}.nii.gz"],
    "named T2": ["images/T2_000{}.nii.gz", "labels/T2_000{}.nii.gz"],
    "gland labels": ["p{}/t2.nii.gz", "p{}/gland_mask.nii.gz"],
}


def create_files(directory, patterns, count=3):
    for path in (directory / pattern.format(number) for number in range(count) for pattern in patterns):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize("patterns", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_paired_by_name(tmp_path, patterns):
    create_files(tmp_path, patterns)
    contents = find_cases(tmp_path)
    assert [(case.image, case.label) for case in contents.cases] == [
        tuple(tmp_path / pattern.format(number) for pattern in patterns[:2]) for number in range(3)
    ]
    assert contents.problems == contents.notes == []


def test_channel_names_select_the_t2(tmp_path):
    create_files(tmp_path, ["imagesTr/c{}_0000.nii.gz", "imagesTr/c{}_0001.nii.gz", "labelsTr/c{}.nii.gz"])
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "ADC", "1": "T2"}}))
    contents = find_cases(tmp_path)
    assert [case.image.name for case in contents.cases] == [f"c{number}_0001.nii.gz" for number in range(3)]
    assert contents.problems == contents.notes == []


def test_second_reader_is_left_out(tmp_path):
    create_files(tmp_path, ["00{}/t2.nii.gz", "00{}/t2_anatomy_reader1.nii.gz", "00{}/t2_anatomy_reader2.nii.gz"], 1)
    contents = find_cases(tmp_path)
    assert [case.label.name for case in contents.cases] == ["t2_anatomy_reader1.nii.gz"]
    assert "reader2.nii.gz: is a further reading" in contents.notes[0]


def test_prostatex_masks_are_grouped_by_patient(tmp_path):
    create_files(
        tmp_path / "Files",
        [
            *("prostate/mask_pz/ProstateX-000{}_pz.nii.gz", "prostate/mask_tz/ProstateX-00{}_tz.nii.gz"),
            *("prostate/mask_prostate/ProstateX-000{}.nii.gz", "lesions/Images/T2/ProstateX-000{}_t2_tse_tra_4.nii.gz"),
            "lesions/Images/ADC/ProstateX-000{}_ep2d_diff_tra_7.nii.gz",
            "lesions/Masks/T2/ProstateX-000{}-Finding1-t2_tse_tra_ROI.nii.gz",
            "lesions/Masks/ADC/ProstateX-000{}-Finding1-ep2d_diff_tra_ADC_ROI.nii.gz",
        ],
    )
    create_files(tmp_path / "Files", ["prostate/Images/ProstateX-000{}_t2_tse_tra_9.nii.gz"], 1)
    stems = ["ProstateX-0000_t2_tse_tra_9", "ProstateX-0001_t2_tse_tra_4", "ProstateX-0002_t2_tse_tra_4"]
    (tmp_path / "Files/prostate/image_list.csv").write_text("\n".join(["T2", *stems]))
    contents = find_cases(tmp_path)
    assert contents.problems == contents.notes == []
    assert sorted(case.image.name for case in contents.cases) == [f"{stem}.nii.gz" for stem in stems]
    for case in contents.cases:
        assert set(case.label) == {"pz", "tz", "gland"}
        assert case.label["pz"].name == f"{case.patient_id}_pz.nii.gz"


@pytest.mark.parametrize(
    "patterns",
    [
        ["p{}/t2.nii.gz", "p{}/pz.nii.gz", "p{}/tz.nii.gz"],
        ["images/p{}.nii.gz", "labels/p{}_pz_mask.nii.gz", "labels/p{}_tz_mask.nii.gz"],
        ["images/case_{}.nii.gz", "mask_pz/case_{}_pz.nii.gz", "mask_tz/case_{}_tz.nii.gz"],
    ],
)
def test_one_file_for_each_zone(tmp_path, patterns):
    create_files(tmp_path, patterns)
    scan, pz, tz = (tmp_path / pattern.format(2) for pattern in patterns)
    case = find_cases(tmp_path).cases[2]
    assert (case.image, case.label) == (scan, {"pz": pz, "tz": tz})


def test_mask_directory_omits_derived_files(tmp_path):
    suffixes = [".nii.gz", ".seg.nrrd", ".mha", "_gland.nii.gz", "_sectors.nii.gz", "_pz_probability.nii.gz"]
    create_files(tmp_path, [f"case{{}}{suffix}" for suffix in (*suffixes, "_t2_crop.nii.gz", "_mask_crop.nii.gz")], 2)
    assert [path.name for path in MaskDirectory(tmp_path).files] == ["case0.nii.gz", "case1.nii.gz"]
