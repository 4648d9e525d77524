"""The writer of each output kind. Libraries are imported by the writer that needs them."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crfi_monai.analysis.sectors import compute_sector_map
from crfi_monai.errors import InputError
from crfi_monai.io import write_volume
from crfi_monai.io.labels import write_labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.case_data import CaseData
from crfi_monai.results.own_files import encode_text
from crfi_monai.results.rows import build_case_row

if TYPE_CHECKING:
    from crfi_monai.io.dicom.derived import MaskProvenance


def write_mask(case: CaseData, path: Path) -> None:
    write_labels(case.mask, path, case.record.scheme)


def write_scan(case: CaseData, path: Path) -> None:
    write_volume(case.scan, path)


def write_gland(case: CaseData, path: Path) -> None:
    write_labels(case.mask.with_array((case.mask.array > 0).astype(np.uint8)), path, LabelScheme(("gland",)))


def write_probability(case: CaseData, path: Path) -> None:
    if case.get_model_probability is None:
        raise InputError(f"{case.record.name}: is a finished mask, which has no probabilities.")
    write_volume(case.get_model_probability(case.structure_name), path)


def write_sectors(case: CaseData, path: Path) -> None:
    write_volume(compute_sector_map(case.mask, case.record.scheme), path)


def write_scan_crop(case: CaseData, path: Path) -> None:
    write_volume(case.crops[0], path)


def write_mask_crop(case: CaseData, path: Path) -> None:
    write_labels(case.crops[1], path, case.record.scheme)


def write_adc_mask(case: CaseData, path: Path) -> None:
    write_labels(case.adc_mask, path, case.record.scheme)


def write_surface(case: CaseData, path: Path) -> None:
    from crfi_monai.analysis.surfaces import extract_surface

    structure = case.record.scheme.get_structure(case.structure_name)
    probability = case.get_probability(structure.name) if case.get_probability else None
    path.write_bytes(extract_surface(case.mask, structure, probability).to_stl())


def write_report(case: CaseData, path: Path) -> None:
    from crfi_monai.results.pages import render_case_page

    path.write_bytes(encode_text(render_case_page(case.record, case.scan, case.mask)))


def write_dicom_seg(case: CaseData, path: Path) -> None:
    from crfi_monai.io.dicom.seg_writer import write_seg

    write_seg(case.mask, case.series, path, case.record.scheme, create_mask_provenance(case))


def write_dicom_rtstruct(case: CaseData, path: Path) -> None:
    from crfi_monai.io.dicom.rtstruct_writer import write_rtstruct

    write_rtstruct(case.mask, case.series, path, case.record.scheme, create_mask_provenance(case), case.get_probability)


def write_dicom_sr(case: CaseData, path: Path) -> None:
    from crfi_monai.io.dicom.sr_writer import ReportContent, write_sr

    flag_codes = [flag.code.value for flag in case.record.flags]
    content = ReportContent(case.record.scheme, _get_table_values(case), flag_codes)
    write_sr(content, case.series, path, create_mask_provenance(case))


def write_dicom_sc(case: CaseData, path: Path) -> None:
    from crfi_monai.io.dicom.sc_writer import write_sc
    from crfi_monai.results.capture import render_capture_frames

    provenance, values = create_mask_provenance(case), _get_table_values(case)
    frames = render_capture_frames(
        case.scan, case.mask, case.record.scheme, values, provenance.notice, provenance.flags
    )
    write_sc(frames, case.series, path, provenance)


def _get_table_values(case: CaseData) -> dict[str, float]:
    cells = build_case_row(case.record, show_problems=False).to_columns()
    return {column: cell for column, cell in cells.items() if isinstance(cell, float)}


def create_mask_provenance(case: CaseData) -> "MaskProvenance":
    """Return what a DICOM object says about the mask's origin."""
    from crfi_monai.io.dicom.derived import MaskProvenance

    record = case.record
    return MaskProvenance(
        model_id=record.provenance.model_id,
        automatic=bool(record.provenance.model_id) and not record.is_corrected,
        confidence=record.confidence,
        flags=tuple(flag.message for flag in record.flags),
    )
