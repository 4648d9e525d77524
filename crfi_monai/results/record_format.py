"""The JSON form of a record: format version 2, and the migration from version 1 (crfi-monai 0.1.0)."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

from crfi_monai.analysis.adc import AdcStatistics
from crfi_monai.analysis.confidence import Thresholds
from crfi_monai.analysis.flags import QualityFlag, parse_version_1_flag
from crfi_monai.analysis.lesions import Lesion
from crfi_monai.analysis.measurements import Measurements
from crfi_monai.discovery.identity import Identity
from crfi_monai.labels import LabelScheme
from crfi_monai.results.output_kinds import OUTPUT_KINDS
from crfi_monai.results.records import (
    AnalysisInputs,
    FileReference,
    InputReference,
    Origin,
    OutputFile,
    Problem,
    Provenance,
    Psa,
    ResultRecord,
    Review,
    ReviewStatus,
)

FORMAT_VERSION = 2


def encode_record(record: ResultRecord) -> dict[str, Any]:
    """Return the JSON content of `record`."""
    return {
        "format_version": FORMAT_VERSION,
        "name": record.name,
        "scan_digest": record.scan_digest,
        "provenance": asdict(record.provenance),
        "source": vars(record.source),
        "identity": record.identity.to_json(),
        "classes": record.scheme.classes,
        "trained_on": record.trained_on,
        "confidence": record.confidence,
        "model_mask_digest": record.model_mask_digest,
        "model_flags": [flag.to_json() for flag in record.model_flags],
        "model_intervals": dict(record.model_intervals),
        "mask_digest": record.mask_digest,
        "flags": [flag.to_json() for flag in record.flags],
        "measurements": record.measurements.to_dict(),
        "psa": record.psa and vars(record.psa),
        "analysis_inputs": asdict(record.analysis_inputs),
        "adc": record.adc and {name: asdict(statistics) for name, statistics in record.adc.items()},
        "lesions": record.lesions and [asdict(lesion) for lesion in record.lesions],
        "review": vars(record.review),
        "problem": record.problem,
        "revision": record.revision,
        "files": [vars(file) for file in record.files],
    }


def decode_record(name: str, content: Mapping[str, Any]) -> ResultRecord:
    """Return the record `name`. Invalid `content` raises `ValueError`, `KeyError`, `TypeError` or `AttributeError`."""
    record = _decode_version_1(name, content) if content["format_version"] == 1 else _decode_version_2(name, content)
    # The store replaces and deletes these files, so they must not lead out of the directory.
    if not all(is_relative_path(file.path) and file.kind in OUTPUT_KINDS for file in record.files):
        raise ValueError(f"Record {name} lists an invalid output.")
    return record


def is_relative_path(path: str) -> bool:
    """Return whether `path` stays inside the directory that it is joined to, on any operating system."""
    has_drive = ":" in path and PureWindowsPath(path).is_absolute()
    parts = path.replace("\\", "/").split("/")
    return bool(parts[0]) and not has_drive and ".." not in parts and "\0" not in path


def _decode_version_2(name: str, content: Mapping[str, Any]) -> ResultRecord:
    provenance, inputs, review = content["provenance"], content["analysis_inputs"], content["review"]
    converted = {
        "origin": Origin(provenance["origin"]),
        "thresholds": provenance["thresholds"] and Thresholds(*provenance["thresholds"]),
        "references": tuple(provenance["references"]),
    }
    return ResultRecord(
        name,
        content["scan_digest"],
        Provenance(**provenance | converted),
        source=InputReference(**content["source"]),
        identity=Identity.from_json(content["identity"]),
        scheme=_get_scheme(content["classes"]),
        trained_on=bool(content["trained_on"]),
        confidence=_decode_number(content["confidence"]),
        model_mask_digest=_decode_digest(content["model_mask_digest"]),
        model_flags=tuple(map(QualityFlag.from_json, content["model_flags"])),
        model_intervals={key: (float(low), float(high)) for key, (low, high) in content["model_intervals"].items()},
        mask_digest=_decode_digest(content["mask_digest"]),
        flags=tuple(map(QualityFlag.from_json, content["flags"])),
        measurements=_decode_measurements(content["measurements"]),
        psa=content["psa"] and Psa(**content["psa"] | {"value": float(content["psa"]["value"])}),
        analysis_inputs=AnalysisInputs(
            inputs["adc"] and InputReference(**inputs["adc"]),
            inputs["lesions"] and FileReference(**inputs["lesions"]),
            _decode_number(inputs["crop_margin_mm"]),
        ),
        adc=content["adc"] and {key: AdcStatistics(**statistics) for key, statistics in content["adc"].items()},
        lesions=None if content["lesions"] is None else tuple(map(_decode_lesion, content["lesions"])),
        review=Review(**review | {"status": ReviewStatus(review["status"])}),
        problem=content["problem"] and Problem(content["problem"]),
        revision=int(content["revision"]),
        files=tuple(OutputFile(**file) for file in content["files"]),
    )


def _decode_version_1(name: str, content: Mapping[str, Any]) -> ResultRecord:
    """Version 1 stores no copy of the mask. `StoredCase.import_edits` takes it from the outputs."""
    # `made_by` is "model IDENTITY CONTRAST_DIGEST..." or "mask DIGEST".
    origin, *digests = content["made_by"].split()
    model_id = digests.pop(0) if origin == Origin.MODEL else ""
    flags = tuple(map(parse_version_1_flag, content["doubts"]))
    return ResultRecord(
        name,
        content["scan"],
        Provenance(Origin(origin), model_id, " ".join(digests), software_version="0.1.0"),
        identity=Identity.from_json(content["series"]),
        scheme=_get_scheme(content.get("classes", LabelScheme().classes)),
        trained_on=bool(content["trained_on"]),
        confidence=_decode_number(content["confidence"]),
        model_flags=flags,
        flags=flags,
        measurements=_decode_measurements(content["measurements"]),
        psa=None if content["psa"] is None else Psa(float(content["psa"])),
        files=tuple(_decode_version_1_file(name, path, content["files"]) for path in content["files"]),
    )


def _decode_version_1_file(name: str, path: str, digests: Mapping[str, str]) -> OutputFile:
    """Version 1 stores no kind, so it is found from the path."""
    is_studies_directory = OUTPUT_KINDS["studies-label"].get_path(name) in digests
    for kind in OUTPUT_KINDS.values():
        for structure in ("pz", "tz") if kind.is_per_structure else ("",):
            if kind.get_path(name, structure) == path and not (is_studies_directory and kind.name == "nifti"):
                return OutputFile(kind.name, path, structure, digests[path])
    # The path that `-o FILE` gave.
    return OutputFile("nrrd" if path.lower().endswith(".nrrd") else "nifti", path, digest=digests[path])


def _decode_lesion(content: dict[str, Any]) -> Lesion:
    adc = content["adc"] and AdcStatistics(**content["adc"])
    return replace(Lesion(**content), sectors=tuple(content["sectors"]), adc=adc)


def _decode_number(value: Any) -> float | None:
    return None if value is None else float(value)


def _decode_digest(value: str) -> str:
    """A mask's digest is part of a path, so it is checked to be hexadecimal."""
    return bytes.fromhex(value).hex()


def _decode_measurements(columns: Mapping[str, Any]) -> Measurements:
    return Measurements.from_dict({column: _decode_number(value) for column, value in columns.items()})


def _get_scheme(classes: list[str]) -> LabelScheme:
    return _create_scheme(tuple(map(str, classes)))


# One object for each label set, so that its cached structures are computed once for all records.
_create_scheme = cache(LabelScheme)
