"""The errors that are reported to users without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid input. The message names the file or option, the cause and the remedy."""


class NoProstateError(InputError):
    """The model found no prostate in a scan."""


@contextmanager
def unwrap_input_errors() -> Iterator[None]:
    """Re-raise an `InputError` bare: MONAI buries those of configs and transforms under `RuntimeError`s."""
    try:
        yield
    except RuntimeError as wrapper:
        cause = wrapper.__cause__
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None
