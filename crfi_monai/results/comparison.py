"""The HTML report of `crfi evaluate`."""

from crfi_monai.io import Volume
from crfi_monai.io.align import align_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.bland_altman import build_bland_altman_plot
from crfi_monai.results.figures import render_gland_views
from crfi_monai.results.pages import render_page
from crfi_monai.results.score_tables import build_case_table, build_summary_tables, format_case_name
from crfi_monai.results.scores import CaseScores, Evaluation

INDEX_PAGE = "comparison.html"


def get_page_name(case: CaseScores) -> str:
    return f"{case.name}.comparison.html"


def render_comparison_page(
    case: CaseScores, scan: Volume | None, prediction: Volume, reference: Volume, scheme: LabelScheme
) -> str:
    """Return the page of one case.

    Args:
        case: its scores.
        scan: the background image, on any grid, or None for black.
        prediction: a label map.
        reference: a label map on the same grid.
        scheme: the meaning of their values.
    """
    masks = {"reference": reference, "result": prediction}
    if scan is not None:
        masks = {name: align_labels(mask, scan) for name, mask in masks.items()}
    planes, slices = render_gland_views(scan, masks, scheme)
    table = build_case_table([case])
    return render_page(
        "comparison",
        scheme,
        title=case.name,
        titles=table.titles,
        rows=table.rows,
        planes=planes,
        slices=slices,
        trained_on=case.trained_on,
    )


def render_comparison_index(evaluation: Evaluation) -> str:
    """Return the page of the summary tables, the Bland-Altman plots, and the cases by ascending lowest Dice."""
    cases = sorted(
        evaluation.cases,
        key=lambda case: min((row["dice"] for row in case.regions.values() if row["dice"] >= 0), default=0),
    )
    plots = [
        build_bland_altman_plot(scored_cases, structure)
        for structure in evaluation.scheme.structures
        if (scored_cases := [case for case in cases if structure.name in case.regions])
    ]
    return render_page(
        "comparison_index",
        evaluation.scheme,
        title="Prediction against reference",
        evaluation=evaluation,
        summary_tables=build_summary_tables(evaluation),
        plots=plots,
        case_table=build_case_table(cases),
        links={format_case_name(case): get_page_name(case) for case in cases},
    )
