"""The command-line option that resolves each type of input error."""

from crfi_monai.io.errors import NoSeriesError, SwappedZonesError, UnknownLabelsError
from crfi_monai.results.errors import DamagedRecordError, OutdatedResultError, OutputExistsError


def format_error(error: BaseException, *, label_option: str = "--labels") -> str:
    """Return the message of `error`, followed by a hint if an option resolves it.

    Args:
        error: any exception.
        label_option: the option that maps the values of the label file that `error` is about.
    """
    match error:
        case SwappedZonesError():
            mapping = ",".join(f"{number}={name}" for number, name in error.corrected_names.items())
            return f"{error} If all files are like this one, use {label_option} {mapping}."
        case UnknownLabelsError():
            number = next(iter(error.labels))
            example = f"{number}={error.classes[-1]} or {number}=background"
            return f"{error} Map each value to a class, as in {label_option} {example}."
        case NoSeriesError():
            return f"{error} --series N selects a series by number."
        case OutdatedResultError() | OutputExistsError():
            return f"{error} Name another directory, or add --overwrite to replace it."
        case DamagedRecordError():
            return f"{error} --overwrite segments the case again, and backs up its files."
    return str(error)
