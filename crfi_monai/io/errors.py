"""Input errors that carry their data. Their messages name no option: `cli.hints` adds that."""

from collections.abc import Sequence

from crfi_monai.errors import InputError


class LabelError(InputError):
    """A label file cannot be used.

    Args:
        source: the path or description of the file.
        reason: the cause, without `source`.
    """

    def __init__(self, source: str, reason: str) -> None:
        # `args` mirrors the constructor, so that the error can be pickled by a data loader's worker.
        super().__init__(source, reason)
        self.source, self.reason = source, reason

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class SwappedZonesError(LabelError):
    """The voxels read as PZ are anterior to those read as TZ.

    Args:
        source: the path or description of the file.
        corrected_names: the zone of each value or segment number if the two zones were exchanged.
    """

    def __init__(self, source: str, corrected_names: dict[int, str]) -> None:
        super().__init__(source, "its PZ lies in front of its TZ, so the zones look swapped.")
        self.args = (source, corrected_names)
        self.corrected_names = corrected_names


class UnknownLabelsError(LabelError):
    """Values or segments match no class.

    Args:
        source: the path or description of the file.
        labels: the name of each unknown value or segment number, or an empty string if it has none.
        classes: the valid class names.
    """

    def __init__(self, source: str, labels: dict[int, str], classes: Sequence[str]) -> None:
        listing = ", ".join(f"{number} ({name})" if name else str(number) for number, name in labels.items())
        subject = f"value {listing} is" if len(labels) == 1 else f"values {listing} are"
        super().__init__(source, f"{subject} none of {', '.join(classes)}.")
        self.args = (source, labels, classes)
        self.labels, self.classes = labels, tuple(classes)


class LabelMismatchError(LabelError):
    """The labels belong to another patient, frame of reference or location than the scan."""


class NoSeriesError(InputError):
    """A DICOM study has no series to segment.

    Args:
        study_title: the patient ID and date of the study.
        reason: what was expected, and the series that were found.
    """

    def __init__(self, study_title: str, reason: str) -> None:
        super().__init__(study_title, reason)
        self.study_title, self.reason = study_title, reason

    def __str__(self) -> str:
        return f"{self.study_title}: {self.reason}"
