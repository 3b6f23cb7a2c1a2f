"""The errors that callers see. Each message names the cause and what to do about it.

A message names an option as Python does, in backticks: "Give it as `lora`". The command line, the
JavaScript client and the page each put their own flag, name or button in its place.
"""

import re
from collections.abc import Callable


def rename_options(message: str, rename: Callable[[str], str | None]) -> str:
    """`rename` gives None for an option whose name stays."""
    return re.sub(r"`([a-z_]+)`", lambda option: rename(option[1]) or option[0], message)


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
