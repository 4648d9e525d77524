from pathlib import PurePosixPath

import pytest

from crfi_monai.discovery.identity import Identity, identify_path


@pytest.mark.parametrize(
    ("stem", "patient_id", "visit", "study_date"),
    [
        ("102/t2_tse_tra_6", "102", "", ""),
        ("102/102_t2_tse_tra_20200131120000_6", "102", "", "20200131"),
        ("102/Prostate_T2W_TSE_401", "102", "", ""),
        ("102/2021-03-04/nifti/t2", "102", "", "20210304"),
        ("102/visit2/5-t2_tse_tra/image", "102", "visit2", ""),
        ("102/2021/t2", "102", "2021", ""),
        ("102_20210304/t2", "102", "", "20210304"),
        ("baseline/102/t2", "102", "baseline", ""),
        ("2024-01-01/102/t2", "102", "", ""),
        ("2021/t2", "2021", "", ""),
        ("102/5_t2_tse_tra", "102", "", ""),
        ("ProstateX-0001/scan2", "ProstateX-0001", "", ""),
        ("2024/102_t2", "102", "", ""),
        ("anna/t2", "anna", "", ""),
        ("10000/10000_1000000_t2w", "10000", "1000000", ""),
        ("sub-01/ses-2/anat/sub-01_ses-2_acq-tra_T2w", "sub-01", "ses-2", ""),
        ("sub-01/ses-2/anat/T2w", "sub-01", "ses-2", ""),
        ("case7_followup", "case7", "followup", ""),
        ("imagesTr/case_001_0000", "case_001", "", ""),
        ("Prostate3T-01-0001", "Prostate3T-01-0001", "", ""),
        ("Prostate3T_0001", "Prostate3T_0001", "", ""),
        ("ProstateX-0001_20110708_6", "ProstateX-0001", "", "20110708"),
        ("20110708_t2", "", "", "20110708"),
        ("T2_0001", "T2_0001", "", ""),
        ("t2_case5", "case5", "", ""),
        ("t2", "", "", ""),
    ],
)
def test_identity_from_path(stem, patient_id, visit, study_date):
    identity = identify_path(PurePosixPath("/project/cohort_2024", stem))
    assert (identity.patient_id, identity.visit, identity.study_date) == (patient_id, visit, study_date)


@pytest.mark.parametrize("stem", ["case1", "case1/t2", "case1/visit1/t2", "sub-01/anat/sub-01_T2w"])
def test_equal_ids_of_two_sites_are_two_patients(stem):
    north, south = (identify_path(PurePosixPath("/data", site, stem)) for site in ("north", "south"))
    assert north.patient_id == south.patient_id
    assert (north.site, south.site) == ("north", "south")


def test_version_1_series_fields_are_an_identity():
    identity = Identity.from_json({"patient_id": "7", "study_date": "20240105", "primary": False})
    assert Identity.from_json(identity.to_json()) == identity == Identity("7", study_date="20240105", primary=False)
