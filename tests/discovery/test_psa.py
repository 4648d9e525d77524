import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai.discovery.identity import Identity
from crfi_monai.discovery.psa import read_psa_table
from crfi_monai.discovery.psa_join import PsaStatus, join_psa
from crfi_monai.errors import InputError

FIRST_VISIT = Identity("007", study_date="20240105")
SECOND_VISIT = Identity("007", study_date="20250301")


@pytest.fixture(scope="module")
def read_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("psa") / "psa.csv"

    def write_and_read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_psa_table(path)

    return write_and_read


@pytest.fixture(scope="module")
def join_values(read_table):
    def join(text, identities):
        matches = join_psa(read_table(text), identities)
        return {name: match.status.value if match.value is None else match.value for name, match in matches.items()}

    return join


@pytest.mark.parametrize(
    "text",
    [
        "patient_id,psa\n007,4.5\n",
        "\ufeffPatient ID;Age;PSA (ng/mL)\r\n007;70;4,5\r\n;;\r\n008;66;n/a\r\n",
        "Clinic export\n\nPSA [µg/L]\tID\n4.5 \t7\n",
        'case, psa\n"007_20240105_5.nii.gz", "4.5 ng/ml"\n',
        'id,psa,unit\n="007",4500,pg/mL\n',
        "id,psa_ng_ml,date of birth\n7.0,4.5,01/02/1950\n",
        "id,psa,mri date\n007,4.5,2024-01-05\n007,9,2023-01-05\n",
    ],
)
def test_table_variants_give_the_same_value(join_values, text):
    assert join_values(text, {"007_20240105_5": FIRST_VISIT}) == {"007_20240105_5": 4.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,psa\n1,-3\n", "line 2: cannot read the PSA '-3'"),
        ("id;psa\n1;1,234\n", "thousands separator"),
        ("id;psa\n1;4,5\n2;1.234\n", "line 3: the PSA '1.234' could have a thousands separator"),
        ("id,psa\n1,4,5\n", "more cells than the header"),
        ("id,psa density\n1,0.1\n", "no header row"),
        ("id,psa (nmol/L)\n1,0.1\n", "unit 'nmol/l' is not supported"),
        ("id,psa (ng/mL),unit\n1,4,pg/mL\n", "disagree"),
        ("id,psa,date\n1,4,01/02/2024\n", "ambiguous day and month"),
        ("id,psa,date\n1,4,31/02/2024\n", "cannot read the date"),
        ("id,psa,total psa\n1,4,5\n", "2 PSA columns"),
    ],
)
def test_unclear_tables_are_refused(read_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(text)


def test_digit_grouping_is_read_where_it_is_clear(read_table):
    table = read_table("id;psa\n1;1,500.5\n2;1.500,5\n3;1\u00a0500,5\n")
    assert [entry.value for entry in table.entries] == [1500.5] * 3


def test_another_encoding_is_refused(read_table):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table("id,psa\n1,4\n", "utf-16")


def test_workbook_with_typed_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet()
    for row in (["Patient ID", "PSA", "PSA date"], [7, 4.5, datetime.date(2024, 1, 2)]):
        worksheet.append(row)
    workbook.save(tmp_path / "psa.xlsx")
    match = join_psa(read_psa_table(tmp_path / "psa.xlsx"), {"a": FIRST_VISIT})["a"]
    assert (match.value, match.date) == (4.5, "20240102")


@pytest.mark.parametrize(
    "date",
    [
        "2023-12-14",
        "20231214",
        "14.12.2023",
        "12/14/23",
        "14-Dec-2023",
        "December 14th, 2023",
        "2023/12/14 08:30",
        "45274",
    ],
)
def test_latest_value_up_to_the_scan_is_used(read_table, date):
    table = read_table(f"id;psa;date\n007;3;2023-01-01\n007;4;{date}\n007;5;2024-01-06\n007;6;2025-03-01\n")
    matches = join_psa(table, {"a": FIRST_VISIT, "b": SECOND_VISIT, "c": Identity("007", study_date="20200101")})
    assert [(match.value, match.date) for match in matches.values()] == [(4, "20231214"), (6, "20250301"), (None, "")]


def test_other_dates_in_the_column_settle_day_and_month(read_table):
    assert read_table("id,psa,date\n1,4,01/02/2024\n2,4,13/02/2024\n").entries[0].date == "20240201"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FIRST_VISIT, SECOND_VISIT),
        (Identity("007", "ses-1"), Identity("007", "ses-2")),
        (Identity("007"), Identity("007")),
        (Identity("007", "ses-1", site="north"), Identity("007", "ses-1", site="south")),
    ],
)
def test_undated_value_never_serves_two_visits(join_values, first, second):
    assert join_values("id,psa\n007,4\n", {"a": first, "b": second}) == {"a": "ambiguous", "b": "ambiguous"}


def test_repeated_series_of_one_study_share_a_value(join_values):
    assert join_values("id,psa\n007,4\n", {"a": FIRST_VISIT, "b": FIRST_VISIT}) == {"a": 4, "b": 4}


def test_visits_can_be_named(join_values):
    text = "id,psa\n007,4\n007_20250301,5\n"
    assert join_values(text, {"a": FIRST_VISIT, "b": SECOND_VISIT}) == {"a": "ambiguous", "b": 5}
    sessions = {"a": Identity("sub-01", "ses-1"), "b": Identity("sub-01", "ses-2")}
    assert join_values("participant_id,session,psa\n01,1,4\n01,2,5\n", sessions) == {"a": 4, "b": 5}


def test_row_counter_is_not_a_case_name(join_values):
    text = "case,patient_id,psa\n1,002,20\n2,001,2\n"
    assert join_values(text, {"001": Identity("001"), "002": Identity("002")}) == {"001": 2, "002": 20}
    text = "case,patient_id,psa\n1,2,20\n2,1,2\n"
    assert join_values(text, {"1": Identity("1"), "2": Identity("2")}) == {"1": "ambiguous", "2": "ambiguous"}


def test_patient_column_conflicts_only_in_the_same_id_format(join_values):
    assert join_values("case,patient_id,psa\n001,002,20\n", {"001": Identity("001")}) == {"001": "ambiguous"}
    assert join_values("case,mrn,psa\n001,H4711,20\n", {"001": Identity("001")}) == {"001": 20}


def test_leading_zeros_never_merge_two_ids(join_values):
    assert join_values("id,psa\n007,4\n", {"a": Identity("007"), "b": Identity("7")}) == {"a": 4, "b": "missing"}
    assert join_values("id,psa\n07,4\n", {"a": Identity("007"), "b": Identity("7")})["a"] == "ambiguous"
    assert join_values("id,psa\n007,4\n7,5\n", {"a": Identity("007")}) == {"a": 4}


def test_a_problem_affects_only_its_patient(read_table):
    table = read_table("id,psa\n1,<0.1\n2,4\n2,5\n3,\n4,6\n")
    matches = join_psa(table, {name: Identity(name) for name in "1234"})
    assert [match.status for match in matches.values()] == [
        PsaStatus.UNUSABLE,
        PsaStatus.AMBIGUOUS,
        PsaStatus.MISSING,
        PsaStatus.MATCHED,
    ]
    assert "line 3, 4" in matches["2"].message


IDS = st.sampled_from(["1", "01", "001", "2", "02", "10", "sub-01"])


@given(st.lists(IDS, min_size=1, unique=True), st.lists(IDS, min_size=1, unique=True))
def test_no_row_serves_two_patients(join_values, table_ids, patient_ids):
    text = "patient_id,psa\n" + "".join(f"{key},{index}\n" for index, key in enumerate(table_ids, 1))
    values = join_values(text, {f"case {key}": Identity(key) for key in patient_ids})
    matched_values = [value for value in values.values() if isinstance(value, float)]
    assert len(matched_values) == len(set(matched_values))
    for key in set(table_ids) & set(patient_ids):
        assert values[f"case {key}"] == table_ids.index(key) + 1
