"""`methods.txt`: a paragraph for a paper's methods section, from the records of a results directory."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from crfi_monai import __version__
from crfi_monai.results.records import Provenance, ResultRecord, ReviewStatus

_SOFTWARE_REFERENCE = (
    f"The crfi-monai developers. crfi-monai: prostate zone segmentation on T2 MRI. Version {__version__}."
)
_MONAI_REFERENCE = (
    "Cardoso MJ, Li W, Brown R, et al. MONAI: An open-source framework for deep learning in healthcare. "
    "arXiv:2211.02701, 2022."
)
_PIRADS_REFERENCE = (
    "Turkbey B, Rosenkrantz AB, Haider MA, et al. Prostate Imaging Reporting and Data System Version 2.1: 2019 update "
    "of Prostate Imaging Reporting and Data System Version 2. European Urology 76(3):340-351, 2019."
)
_STRUCTURE_PHRASES = {
    "pz": "peripheral zone",
    "tz": "transition zone (defined as the whole central gland)",
    "gland": "whole gland",
}


class _Bibliography:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def cite(self, *references: str) -> str:
        """Return the citation mark of `references`, with a leading space, or an empty string for none."""
        numbers = [self.numbers.setdefault(reference, len(self.numbers) + 1) for reference in references]
        return f" [{', '.join(map(str, numbers))}]" if numbers else ""


def format_methods(records: Sequence[ResultRecord], failure_count: int) -> str:
    """Return the paragraph and its references. `failure_count` is the number of inputs that gave no result."""
    bibliography = _Bibliography()
    groups = defaultdict(list)
    for record in records:
        groups[record.provenance.model_id, record.provenance.software_version, record.scheme.classes].append(record)
    sentences = [_describe_origin(group, bibliography) for group in groups.values()]
    sentences += _describe_measurements(records, bibliography)
    sentences += _describe_counts(records, failure_count)
    references = [f"[{number}] {reference}" for reference, number in bibliography.numbers.items()]
    return "\n".join([" ".join(sentences), "", "References", *references, ""])


def _describe_origin(records: Sequence[ResultRecord], bibliography: _Bibliography) -> str:
    provenance = records[0].provenance
    structures = _join([_STRUCTURE_PHRASES.get(name, name.replace("_", " ")) for name in records[0].scheme.classes])
    scans = _count(len(records), "axial T2-weighted MR scan")
    software = f"crfi-monai {provenance.software_version}{bibliography.cite(_SOFTWARE_REFERENCE)}"
    if not provenance.model_id:
        return f"Existing masks of the prostate's {structures} on {scans} were measured with {software}."
    sentence = (
        f"The prostate's {structures} {'were' if len(records[0].scheme.classes) > 1 else 'was'} segmented "
        f"automatically on {scans} with {software}, which is built on MONAI{bibliography.cite(_MONAI_REFERENCE)}, "
        f"using model {provenance.model_id}{_describe_weights(provenance)}"
    )
    sentence += f"{bibliography.cite(*provenance.references)}."
    return f"{sentence} Training data: {provenance.data_source.rstrip('.')}." if provenance.data_source else sentence


def _describe_weights(provenance: Provenance) -> str:
    if member_count := provenance.settings.get("member_count"):
        return f" (an ensemble of {member_count} models)"
    return f" (weights SHA-256 {provenance.weights_checksum[:12]})" if provenance.weights_checksum else ""


def _describe_measurements(records: Sequence[ResultRecord], bibliography: _Bibliography) -> list[str]:
    sentences = [
        "Volumes were computed by counting voxels, and diameters were measured as in PI-RADS 2.1"
        f"{bibliography.cite(_PIRADS_REFERENCE)}."
    ]
    if any(record.psa for record in records):
        sentences.append("PSA density was calculated as serum PSA divided by the segmented whole-gland volume.")
    if any(record.adc for record in records):
        sentences.append("For ADC statistics, masks were resampled to the ADC map by nearest neighbour.")
    if any(record.lesions for record in records):
        sentences.append("Lesions were outlined separately, and assigned to geometrically defined sectors.")
    return sentences


def _describe_counts(records: Sequence[ResultRecord], failure_count: int) -> list[str]:
    statuses = Counter(record.review.status for record in records)
    reviewed_count = len(records) - statuses[ReviewStatus.UNREVIEWED]
    sentences = [
        f"Of {_count(len(records) + failure_count, 'input')}, {failure_count} failed to give a result.",
        f"Of {_count(len(records), 'result')}, automatic quality checks flagged "
        f"{sum(bool(record.model_flags) for record in records)}, and readers reviewed {reviewed_count}, corrected "
        f"{sum(record.is_corrected for record in records)} and rejected {statuses[ReviewStatus.REJECTED]}.",
    ]
    if trained_on_count := sum(record.trained_on for record in records):
        sentences.append(f"The model's training data included {trained_on_count} of the scans.")
    return sentences


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _join(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
