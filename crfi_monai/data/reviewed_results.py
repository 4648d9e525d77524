"""A results directory as a data set of its accepted and corrected cases."""

from pathlib import Path
from typing import Any

import numpy as np

from crfi_monai.errors import InputError
from crfi_monai.io import Volume
from crfi_monai.io.labels import Labels
from crfi_monai.labels import LabelScheme
from crfi_monai.results.records import ReviewStatus
from crfi_monai.results.store import ResultStore

_TRAINABLE_STATUSES = (ReviewStatus.ACCEPTED, ReviewStatus.CORRECTED)


def list_reviewed_cases(directory: Path, problems: list[str], notes: list[str]) -> list[dict[str, Any]] | None:
    """Return the accepted and corrected cases of `directory`, or None if it holds no results. It writes nothing.

    Args:
        directory: a possible output directory of `crfi segment` or `crfi export`.
        problems: receives the errors that prevent training.
        notes: receives the messages about cases that are left out.
    """
    store = ResultStore(directory)
    listing = store.list_cases()
    if not listing.records and not listing.errors:
        return None
    notes += [f"{error} The case is left out." for error in listing.errors.values()]
    cases = []
    for record in listing.records:
        status = record.review.status
        # A mask file that was edited in another program is a correction, even before the store has imported it.
        if status is ReviewStatus.UNREVIEWED and not store.is_synchronized(record):
            try:
                model_mask = store.read_model_mask(record.name)
                is_edited = model_mask is None or model_mask.fingerprint != store.read_mask(record.name).fingerprint
            except InputError as error:
                problems.append(str(error))
                continue
            status = ReviewStatus.CORRECTED if is_edited else status
        if status in _TRAINABLE_STATUSES:
            cases.append(
                {
                    "name": record.name,
                    "image": record.source.description or record.name,
                    "label": str(directory / record.name),
                    "patient_id": record.identity.patient_id,
                    "results_directory": str(directory.absolute()),
                }
            )
    if not cases:
        problems.append(f"{directory}: has no accepted or corrected case. Review some with `crfi review`.")
    elif omitted_count := len(listing.records) - len(cases):
        notes.append(f"{directory}: {omitted_count} unreviewed or rejected cases are left out.")
    return cases


def read_reviewed_case(directory: Path, name: str, scheme: LabelScheme) -> tuple[Volume, Labels]:
    """Return the scan of the case `name` and its current mask, with the values of `scheme`."""
    store = ResultStore(directory)
    stored_classes = store.read_record(name).scheme.classes
    scan = store.read_scan(name)
    mask = store.read_mask(name, scan)
    gland_only = stored_classes == ("gland",) and scheme.has_zones and "gland" not in scheme.classes
    fallback = "tz" if gland_only else "gland"
    targets = [stored if stored in scheme.classes else fallback for stored in stored_classes]
    if not set(targets) <= set(scheme.classes):
        raise InputError(
            f"{directory / name}: has the classes {', '.join(stored_classes)}, not {', '.join(scheme.classes)}. "
            "Name them with --classes."
        )
    values = np.array([0, *(scheme.classes.index(target) + 1 for target in targets)], np.uint8)
    annotated = () if gland_only else tuple(target for target in scheme.classes if target in targets)
    return scan, Labels(mask.with_array(values[mask.array]), gland_only, annotated)
