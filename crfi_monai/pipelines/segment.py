"""The Python interface for cohorts."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from crfi_monai.pipelines.cohort import Cohort
from crfi_monai.pipelines.providers import ModelMasks
from crfi_monai.pipelines.segmenter import Segmenter
from crfi_monai.pipelines.summary import CohortResult, Outcome, log_outcome
from crfi_monai.results.outputs import OutputRequest
from crfi_monai.results.store import ResultStore

type PathLike = str | os.PathLike[str]


def segment_cohort(
    inputs: PathLike | Sequence[PathLike],
    output_directory: PathLike | ResultStore,
    *,
    model: PathLike | Sequence[PathLike] | Segmenter | None = None,
    device: str | None = None,
    formats: str | Sequence[str] = (),
    gland: bool = False,
    probabilities: bool = False,
    report: bool = False,
    monai_label: bool = False,
    sectors: bool = False,
    crop_margin: float | None = None,
    adc: bool = False,
    lesions: PathLike | None = None,
    psa: PathLike | None = None,
    series: int | None = None,
    overwrite: bool = False,
    replace_changed_scans: bool = False,
    shard: str | None = None,
    on_outcome: Callable[[Outcome], None] = log_outcome,
) -> CohortResult:
    """Do what `crfi segment` does, and return the rows of these scans. A case that fails does not stop the rest.

    Args:
        inputs: files, directories and archives.
        output_directory: the results directory, its `ResultStore`, or for one scan the mask's file.
        model: a run or atlas directory, several for an ensemble, or a loaded `Segmenter`. The default is the shipped
            model.
        device: such as `cpu` or `cuda:1`. The default is CUDA if it is available.
        formats: the values of `--format`. The default is `nifti`.
        gland: also write a whole-gland mask.
        probabilities: also write each class's probability map.
        report: also write an HTML page for each case, and an index.
        monai_label: write a MONAI Label studies directory, with the masks as starting labels.
        sectors: also write a sector map.
        crop_margin: also write the scan and the mask cropped to the gland, with this margin in mm.
        adc: find each scan's ADC map, measure it, and write the mask on its grid.
        lesions: a lesion mask, or a directory of them, for `lesions.csv`.
        psa: a table of PSA values.
        series: the number of the DICOM series to take. The default is each axial T2.
        overwrite: replace earlier results. A correction stays, or is backed up if its scan or model has changed.
        replace_changed_scans: replace only the results whose scan has changed.
        shard: `K/N`, to do part K of a cohort that N jobs share.
        on_outcome: is called with each input's outcome, as soon as it is known. The default logs it.

    Raises:
        InputError: for an invalid argument or PSA table. The failures of single inputs are in the result.
    """
    store = output_directory if isinstance(output_directory, ResultStore) else None
    request = OutputRequest.from_options(
        output_directory.directory if isinstance(output_directory, ResultStore) else Path(output_directory),
        [formats] if isinstance(formats, str) else formats,
        gland=gland,
        probabilities=probabilities,
        report=report,
        sectors=sectors,
        adc=adc,
        crop_margin=crop_margin,
        monai_label=monai_label,
    )
    cohort = Cohort(
        [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs],
        store or ResultStore(request.directory),
        request,
        series=series,
        psa=None if psa is None else Path(psa),
        lesions=None if lesions is None else Path(lesions),
        overwrite=overwrite,
        replace_changed_scans=replace_changed_scans,
        shard=shard,
        on_outcome=on_outcome,
    )
    with cohort.discover_inputs() as plan:
        segmenter = model if isinstance(model, Segmenter) else Segmenter(model, device=device)
        return cohort.run(plan, ModelMasks(segmenter))
