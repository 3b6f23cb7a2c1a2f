"""The errors that callers see.

An error has an English message that names the cause and what to do about it. Programs read its
fields, and never its text:

    raise FileError(f"{name} ends too soon. Download it again.", reason="cut-off", file=name)
    raise IsAdapterError(f"{name} is an adapter. Give it as ", Option("lora"), ".", file=name)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

# The common causes. Beside each are the keys of its `details`, some explained in brackets. The web
# app words these errors from the details, in the user's language: see web/app/errors/.
Reason = Literal[
    "not-found",  # file
    "unreadable",  # file
    "cut-off",  # file
    "damaged",  # file
    "web-page",  # file
    "lfs-pointer",  # file
    "unknown-format",  # file
    "not-rwkv",  # file, seen (some of its tensors' names)
    "missing-tensor",  # file, tensor
    "missing-file",  # file, missing (the name of another file that it needs, such as a shard)
    "not-utf8",  # file
    "layout-needed",  # file (which does not show whether its matrices are transposed)
    "wrong-model",  # file (an adapter or a state for another model; left out if it was no file)
    "vocabulary-needed",  # rows (of the model's embedding)
    "vocabulary-mismatch",  # tokens (in the vocabulary), rows (of the model's embedding)
    "bad-row",  # file (of training data), place ("line" or "row"), number, key (if one is at fault)
    "no-examples",  # file
    "out-of-range",  # option, value, and minimum or maximum or both
    "unsupported",  # option
    "too-long",  # size, limit, unit ("characters", "tokens" or "bytes")
    "too-large",  # needed, limit (both in bytes)
    "exists",  # file
    "network",  # host
    "gated",  # file
    "rate-limited",  # seconds
    "server",  # status
    "wrong-size",  # file
    "wrong-hash",  # file
    "storage-full",
    "storage-refused",
]
Detail = str | int | float


@dataclass(frozen=True)
class Option:
    """The name of an option in a message, as Python spells it."""

    name: str

    def __str__(self) -> str:
        return f"`{self.name}`"


class Message(str):
    """The text of an error or a warning: a string that also holds the parts it was joined from.

    An `Option` stays a part of its own, so that each interface can spell it in its own way:
    `--lora-alpha` on the command line, `loraAlpha` in JavaScript, a control's label in the web app.
    To put one message inside another, pass it as a part. An f-string would make it plain text.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        flat: list[str | Option] = []
        for part in parts:
            flat += part.parts if isinstance(part, Message) else [part]
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = tuple(flat)
        return message

    def spell_options(self, spell: Callable[[Option], str]) -> str:
        """The text, with each option as `spell` writes it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)


class RwkvError(Exception):
    """A failure that the caller can act on.

    `code` is its kind. For a common cause, `reason` names it and `details` holds the facts.
    """

    code = "error"

    def __init__(
        self, *parts: str | Option, reason: Reason | None = None, **details: Detail
    ) -> None:
        self.message = Message(*parts)
        self.reason = reason
        self.details = details
        super().__init__(str(self.message))


class FileError(RwkvError):
    """A file cannot be fetched or read, or is of another kind than the call needs."""

    code = "file"


class IsAdapterError(FileError):
    """A file that was given as a model is a LoRA adapter."""

    code = "is-adapter"


class IsStateError(FileError):
    """A file that was given as a model is a tuned state."""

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
    """The GPU failed its self-test: a kernel's result differs from the known answer."""

    code = "known-answer"


class DeviceLostError(DeviceError):
    """The GPU went away, and the model with it. Loading again recovers."""

    code = "device-lost"


class OutOfMemoryError(DeviceError):
    """The model does not fit the back end."""

    code = "out-of-memory"
