"""The errors of a results directory. Messages name no command-line option: the CLI adds that hint by type."""

from crfi_monai.errors import InputError


class UnknownCaseError(InputError):
    """The directory has no record of the given name."""


class DamagedRecordError(InputError):
    """A record or a stored mask cannot be parsed, or has a newer format version."""


class ScanUnavailableError(InputError):
    """A case's scan has moved or changed since it was segmented."""


class RevisionConflictError(InputError):
    """The case has changed since the revision that the caller read."""


class ConflictingEditsError(InputError):
    """Several mask files of one case were edited, and they differ."""


class OutdatedResultError(InputError):
    """The stored result is from another model, mask or scan."""


class OutputExistsError(InputError):
    """An output path holds a file that is not this case's result."""


class OutputIsInputError(InputError):
    """An output path is one of the inputs."""


class DicomRequiredError(InputError):
    """An output kind refers to DICOM images, and the scan is not a DICOM series."""
