"""The errors that scanside raises, and its warning. Each message names the cause and the remedy."""

import warnings


class ScansideWarning(UserWarning):
    """One of a result's `warnings`, as a Python call shows it."""


# By default Python shows a text once for each line of code, which in a loop would spare all but one subject.
warnings.filterwarnings("always", category=ScansideWarning, append=True)


class ScansideError(Exception):
    """Base of every error below."""


class InputError(ScansideError, ValueError):
    """The request is wrong. The message starts with the part or option at fault: `mask: is empty. ...`."""


class LimitError(InputError):
    """The request is larger than a configured limit."""


class IncompleteError(InputError):
    """Images of a DICOM series are missing; more files may complete it."""


class BusyError(ScansideError):
    """The service is full or shutting down; the same request can succeed later."""

    def __init__(self, message: str, retry_after_s: int = 1) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class StoppedError(ScansideError):
    """The work was given up, because its caller left or its deadline passed."""


class SetupError(ScansideError):
    """A setting, a model or the device cannot be used."""


class DeviceError(ScansideError):
    """The GPU failed during a request, and cannot be trusted until a restart."""
