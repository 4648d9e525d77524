"""Which files a run asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from crfi_monai.errors import InputError
from crfi_monai.io.names import get_image_extension, get_stem
from crfi_monai.labels import LabelScheme
from crfi_monai.results.output_kinds import OUTPUT_KINDS, list_formats
from crfi_monai.results.records import OutputFile

_KIND_BY_EXTENSION = {".nii.gz": "nifti", ".nii": "nifti", ".seg.nrrd": "nrrd", ".nrrd": "nrrd", ".mha": "mha"}


@dataclass(frozen=True)
class OutputRequest:
    """The outputs of each case.

    Args:
        directory: the results directory.
        kinds: names from `OUTPUT_KINDS`.
        mask_file: for a single scan, the file name of the first kind. No table is written then.
        crop_margin_mm: the margin of the crops, if `kinds` has them.
    """

    directory: Path
    kinds: tuple[str, ...] = ("nifti",)
    mask_file: str | None = None
    crop_margin_mm: float | None = None

    @classmethod
    def from_options(
        cls,
        output: Path,
        formats: Sequence[str] = (),
        *,
        gland: bool = False,
        probabilities: bool = False,
        report: bool = False,
        sectors: bool = False,
        adc: bool = False,
        crop_margin: float | None = None,
        monai_label: bool = False,
    ) -> Self:
        """Validate the output options of `segment_cohort`, which documents them."""
        if unknown := [name for name in formats if name not in list_formats()]:
            raise InputError(f"Unknown format {unknown[0]!r}. Expected one of: {', '.join(list_formats())}.")
        if crop_margin is not None and not 0 <= crop_margin < math.inf:
            raise InputError(f"The crop margin is {crop_margin} mm. Expected a finite value of 0 or more.")
        is_requested = {
            "gland": gland,
            "probability": probabilities,
            "sectors": sectors,
            "scan-crop": crop_margin is not None,
            "mask-crop": crop_margin is not None,
            "adc-mask": adc,
        }
        images = [kind for kind, value in is_requested.items() if value]
        pages = ["report"] if report else []
        extension = None if output.is_dir() else get_image_extension(output)
        if monai_label:
            if formats or images or extension:
                raise InputError(
                    "A MONAI Label studies directory holds only scans and starting labels. "
                    "Write other formats and images to another directory."
                )
            return cls(output, ("studies-scan", "studies-label", *pages))
        if extension not in _KIND_BY_EXTENSION:
            if extension or output.is_file():
                raise InputError(f"{output}: is a file. Name a directory, or a .nii.gz, .nii, .nrrd or .mha file.")
            return cls(output, tuple(dict.fromkeys([*(formats or ["nifti"]), *images, *pages])), None, crop_margin)
        kind = _KIND_BY_EXTENSION[extension]
        if formats and kind not in formats:
            raise InputError(f"{output}: its extension contradicts the format {formats[0]}. Name a directory instead.")
        return cls(output.parent, tuple(dict.fromkeys([kind, *formats, *images, *pages])), output.name, crop_margin)

    @property
    def fixed_name(self) -> str | None:
        """The case ID that `mask_file` implies."""
        return None if self.mask_file is None else get_stem(Path(self.mask_file))

    @property
    def is_flat(self) -> bool:
        """Whether case IDs must have no directory part. MONAI Label lists only the top of its directory."""
        return "studies-scan" in self.kinds

    def list_files(self, name: str, scheme: LabelScheme) -> list[OutputFile]:
        """Return the files of the case `name`."""
        files: list[OutputFile] = []
        for kind in (OUTPUT_KINDS[kind_name] for kind_name in self.kinds):
            if self.mask_file is not None and not files:
                files.append(OutputFile(kind.name, self.mask_file))
            elif kind.is_per_structure:
                # The gland's probability is the sum of the classes' maps.
                structures = scheme.class_structures if kind.name == "probability" else scheme.structures
                files += [OutputFile(kind.name, kind.get_path(name, each.name), each.name) for each in structures]
            else:
                files.append(OutputFile(kind.name, kind.get_path(name)))
        return files
