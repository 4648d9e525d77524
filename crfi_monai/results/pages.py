"""Self-contained HTML pages. Jinja escapes every value."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from crfi_monai import __version__
from crfi_monai.io import Volume
from crfi_monai.labels import LabelScheme
from crfi_monai.results.records import ResultRecord, ReviewStatus
from crfi_monai.results.rows import Cell, build_case_row
from crfi_monai.results.tables import build_lesion_rows, format_cell

_TEMPLATES = Environment(
    loader=PackageLoader("crfi_monai.results"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_IDENTITY_TITLES = {
    "patient_id": "Patient ID",
    "visit": "Visit",
    "study_date": "Study date",
    "series_number": "Series",
    "series_description": "Description",
    "primary": "Primary series",
}
_OTHER_TITLES = {
    "tz_fraction": "TZ fraction",
    "width_mm": "Width (mm)",
    "front_to_back_mm": "Front to back (mm)",
    "length_mm": "Length (mm)",
    "ellipsoid_ml": "Ellipsoid volume (mL)",
    "psa_ng_ml": "PSA (ng/mL)",
    "psa_date": "PSA date",
    "psa_density_ng_ml2": "PSA density (ng/mL²)",
    "psa_density_low": "PSA density interval (ng/mL²)",
    "confidence": "Confidence",
    "corrected": "Corrected",
    "review_status": "Review",
    "reviewer": "Reviewer",
    "review_comment": "Comment",
    "model_id": "Model ID",
}
_INDEX_COLUMNS = ("psa_density_ng_ml2", "series_description", "primary")
_LESION_TITLES = {
    "lesion_id": "Lesion",
    "volume_ml": "Volume (mL)",
    "max_diameter_mm": "Diameter (mm)",
    "laterality": "Side",
    "level": "Level",
    "zone": "Zone",
    "sectors": "Sectors",
    "adc_mean": "Mean ADC (10⁻⁶ mm²/s)",
}


def render_page(template_name: str, scheme: LabelScheme, **values: Any) -> str:
    """Render `templates/TEMPLATE_NAME.html` with `values`, in the colours of `scheme`."""
    return _TEMPLATES.get_template(f"{template_name}.html").render(version=__version__, scheme=scheme, **values)


def render_case_page(record: ResultRecord, scan: Volume, mask: Volume) -> str:
    from crfi_monai.results.figures import render_gland_views

    row = build_case_row(record, show_problems=False)
    cells = row.to_columns()
    titles = _IDENTITY_TITLES | _get_structure_titles(record.scheme) | _OTHER_TITLES
    facts = {title: _format_fact(cells, column) for column, title in titles.items() if _has_value(cells, column)}
    lesions = build_lesion_rows(record)
    lesion_columns = [column for column in _LESION_TITLES if lesions and column in lesions[0]]
    planes, slices = render_gland_views(scan, {"result": mask}, record.scheme)
    return render_page(
        "case",
        record.scheme,
        title=record.name,
        row=row,
        facts=facts,
        lesion_titles=[_LESION_TITLES[column] for column in lesion_columns],
        lesion_rows=[[format_cell(lesion[column]) for column in lesion_columns] for lesion in lesions],
        planes=planes,
        slices=slices,
    )


def render_index_page(
    rows: Sequence[Mapping[str, Cell]], scheme: LabelScheme, reports: Mapping[str, str], failures: Sequence[str]
) -> str:
    """Return the list of cases: flagged ones first, then by ascending confidence.

    Args:
        rows: each case's `CaseRow.to_columns()`.
        scheme: the structures whose volumes are listed.
        reports: the relative path of each case's page, by case ID.
        failures: the messages of the inputs that failed.
    """
    rows = sorted(rows, key=lambda row: (not row["flags"], row["confidence"] or 1.0))
    all_titles = _IDENTITY_TITLES | _OTHER_TITLES
    titles = {"case": "Case", "flags": "Flags", "confidence": "Confidence"}
    if any(row["review_status"] != ReviewStatus.UNREVIEWED for row in rows):
        titles["review_status"] = all_titles["review_status"]
    titles |= {column: title for column, title in _get_structure_titles(scheme).items() if column.endswith("_ml")}
    titles |= {column: all_titles[column] for column in _INDEX_COLUMNS}
    columns = [column for column in titles if any(_has_value(row, column) for row in rows)]
    return render_page(
        "index",
        scheme,
        title="Prostate zones",
        titles=[titles[column] for column in columns],
        rows=[[format_cell(row.get(column)) for column in columns] for row in rows],
        links=reports,
        failures=failures,
    )


def _get_structure_titles(scheme: LabelScheme) -> dict[str, str]:
    titles = {}
    for structure in (scheme.gland, *scheme.structures[:-1]):
        titles[f"{structure.name}_ml"] = f"{structure.title} (mL)"
        titles[f"{structure.name}_ml_low"] = f"{structure.title} interval (mL)"
        titles[f"{structure.name}_adc_mean"] = f"{structure.title} mean ADC (10⁻⁶ mm²/s)"
    return titles


def _has_value(cells: Mapping[str, Cell], column: str) -> bool:
    return cells.get(column) not in (None, "")


def _format_fact(cells: Mapping[str, Cell], column: str) -> str:
    """A `_low` column stands for the whole interval."""
    if column.endswith("_low"):
        return f"{cells[column]} to {cells[column.removesuffix('_low') + '_high']}"
    return str(format_cell(cells[column]))
