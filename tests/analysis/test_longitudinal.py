from datetime import date

import pytest

from crfi_monai.analysis.longitudinal import Visit, compare_visits


def create_visit(case, patient_id, year, volume_ml=None, interval=None):
    volumes, intervals = ({"gland": value} if value else {} for value in (volume_ml, interval))
    return Visit(case, patient_id, date(year, 1, 1), volumes, intervals)


def test_visits_are_numbered_and_compared_within_a_patient():
    rows = compare_visits(
        [
            create_visit("last", "p1", 2024, 50),
            create_visit("single", "p2", 2021, 90),
            create_visit("first", "p1", 2020, 38),
            create_visit("repeat", "p1", 2020, 40),
            create_visit("cut off", "p1", 2022),
        ]
    )
    assert [(row.visit.case, row.visit_number, row.interval_days) for row in rows] == [
        ("first", 1, None),
        ("repeat", 1, None),
        ("cut off", 2, 731),
        ("last", 3, 1461),
    ]
    assert [row.changes for row in rows[:3]] == [{}, {}, {}]
    assert vars(rows[3].changes["gland"]) == {"change_ml": 10, "change_ml_per_year": 2.5, "within_uncertainty": None}


@pytest.mark.parametrize("years", [(2020, 2021), (2021, 2020)])
@pytest.mark.parametrize(("volume_ml", "expected"), [(44.9, True), (45.1, False)])
def test_uncertainty_combines_the_facing_sides_of_both_intervals(years, volume_ml, expected):
    smaller = create_visit("a", "p", years[0], 40, (30, 43))
    larger = create_visit("b", "p", years[1], volume_ml, (volume_ml - 4, volume_ml + 10))
    assert compare_visits([smaller, larger])[1].changes["gland"].within_uncertainty is expected
