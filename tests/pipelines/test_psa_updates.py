"""PSA values over several runs into one results directory."""

import pytest

from tests.support.cohort import (
    create_scan,
    read_column,
    read_rows,
    read_table,
    run_cohort,
    write_scan,
)
from tests.support.dicom import write_series


@pytest.fixture
def write_psa(tmp_path):
    def write(text):
        (tmp_path / "psa.csv").write_text(text)
        return tmp_path / "psa.csv"

    return write


@pytest.mark.parametrize(
    ("path", "patient_id"),
    [
        ("102/t2_tse_tra_6.nii.gz", "102"),
        ("10000_1000000_t2w.mha", "10000"),
        ("sub-01/ses-2/anat/sub-01_ses-2_T2w.nii.gz", "sub-01"),
    ],
)
def test_a_psa_table_matches_the_patient_id_in_a_path(inputs, out, write_psa, path, patient_id):
    write_scan(inputs / path)
    (row,) = run_cohort(inputs, out, psa=write_psa(f"patient_id,psa\n{patient_id},6\n"))
    assert (row.patient_id, row.psa_density_ng_ml2) == (patient_id, pytest.approx(6 / row.gland_ml))


def test_a_psa_follows_the_table_into_the_row_and_the_report(inputs, out, write_psa):
    for seed, name in enumerate(("001", "002")):
        write_scan(inputs / name / "t2.nii.gz", seed)
    run_cohort(inputs, out, report=True)
    run_cohort(inputs, out, psa=write_psa("case,patient_id,psa\n1,002,20.25\n2,001,2\n"))
    assert read_column(out, "psa_ng_ml") == {"001/t2": "2.0", "002/t2": "20.25"}
    assert "<dd>20.25</dd>" in (out / "002/t2.report.html").read_text(encoding="utf-8")
    assert run_cohort(inputs, out)[0].psa_ng_ml == 2
    run_cohort(inputs / "001", out, psa=write_psa("patient_id,psa\n001,\n"))
    assert set(read_column(out, "psa_ng_ml").values()) == set(read_column(out, "psa_density_ng_ml2").values()) == {""}
    assert "20.25" not in (out / "002/t2.report.html").read_text(encoding="utf-8").split("<svg")[0]


def test_a_scan_that_is_renamed_to_another_patient_keeps_its_case_but_not_its_psa(inputs, out, write_psa):
    run_cohort(write_scan(inputs / "p1.nii.gz"), out, psa=write_psa("patient_id,psa\np1,4\n"))
    (row,) = run_cohort((inputs / "p1.nii.gz").rename(inputs / "p2.nii.gz"), out)
    assert (row.case, row.patient_id, row.psa_ng_ml) == ("p1", "p2", None)


def test_another_batchs_table_leaves_earlier_values_alone(inputs, out, tmp_path):
    for seed, name in enumerate(("p1", "p2")):
        (tmp_path / f"{name}.csv").write_text(f"patient_id,psa\n{name},{seed + 4}\n")
        run_cohort(write_scan(inputs / f"{name}.nii.gz", seed), out, psa=tmp_path / f"{name}.csv")
    assert read_column(out, "psa_ng_ml") == {"p1": "4.0", "p2": "5.0"}


@pytest.mark.parametrize("call_count", [1, 2])
@pytest.mark.parametrize("is_dicom", [False, True])
def test_one_undated_psa_never_serves_two_visits(inputs, out, write_psa, is_dicom, call_count):
    visits = [inputs / "P1" / date for date in ("20230105", "20240105")]
    for seed, visit in enumerate(visits):
        write_series(create_scan(seed), visit, StudyDate=visit.name) if is_dicom else write_scan(visit / "t2.nii", seed)
    for paths in [visits] if call_count == 1 else visits:
        result = run_cohort(paths, out, psa=write_psa("patient_id,psa\nP1,6\n"))
    assert {failure.cause for failure in result.failures} == {"ambiguous_psa"}
    assert list(read_column(out, "psa_ng_ml").values()) == ["", ""]

    assert run_cohort(inputs, out, psa=write_psa("patient_id,date,psa\nP1,2022-12-01,4\nP1,2023-11-02,6\n")).succeeded
    values = sorted((row["study_date"], row["psa_date"], row["psa_ng_ml"]) for row in read_rows(out).values())
    assert values == [("20230105", "20221201", "4.0"), ("20240105", "20231102", "6.0")]
    assert {row["status"] for row in read_table(out / "inputs.csv")} == {"result"}


def test_a_psa_bound_gives_no_density_and_the_rest_go_on(inputs, out, write_psa):
    paths = [write_scan(inputs / "p1.nii.gz"), write_scan(inputs / "p2.nii.gz", 1)]
    result = run_cohort(paths, out, psa=write_psa("patient_id,psa\np1,<0.1\np2,5\n"))
    assert (result.succeeded, [row.psa_ng_ml for row in result]) == (True, [None, 5])
