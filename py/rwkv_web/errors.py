"""The errors that callers see. Each message names the cause and what to do about it."""


class RwkvError(Exception):
    """A failure that the caller can act on. `code` tells the kinds apart in JavaScript."""

    code = "error"


class FileError(RwkvError):
    """A file cannot be fetched or read, or is not what it was offered as."""

    code = "file"


class IsAdapterError(FileError):
    """A file that was offered as a model is a LoRA adapter."""

    code = "is-adapter"


class IsStateError(FileError):
    """A file that was offered as a model is a tuned state."""

    code = "is-state"


class OptionError(RwkvError, ValueError):
    """An argument has the wrong type, is out of range or is not supported."""

    code = "option"


class LoraAlphaError(OptionError):
    """An adapter's file does not hold its alpha, and none was given."""

    code = "lora-alpha"


class DeviceError(RwkvError):
    """The back end is unavailable or has failed."""

    code = "device"


class KnownAnswerError(DeviceError):
    """The GPU failed the known-answer check: it computes a kernel wrongly."""

    code = "known-answer"


class DeviceLostError(DeviceError):
    """The GPU went away, and the model with it. Loading again recovers."""

    code = "device-lost"


class OutOfMemoryError(DeviceError):
    """The model does not fit the back end."""

    code = "out-of-memory"
