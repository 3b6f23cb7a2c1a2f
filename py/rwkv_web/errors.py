"""The errors that callers see.

An error has an English message that names the cause and what to do about it. Programs read its
fields, and never its text:

    raise FileError(f"{name} ends too soon. Download it again.", reason="cut-off", file=name)
    raise IsAdapterError(f"{name} is an adapter. Give it as ", Option("lora"), ".", file=name)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

# The common causes, each with the `details` that come with it. The page translates these.
Reason = Literal[
    "not-found",  # file
    "unreadable",  # file
    "cut-off",  # file
    "damaged",  # file
    "web-page",  # file
    "lfs-pointer",  # file
    "unknown-format",  # file
    "not-rwkv",  # file, seen: some of its tensors' names
    "missing-tensor",  # file, tensor
    "missing-file",  # file, missing: the name of a shard or a companion
    "not-utf8",  # file
    "layout-needed",  # file
    "wrong-model",  # file, if there is one: an adapter or a state that was made for another model
    "vocabulary-needed",  # rows
    "vocabulary-mismatch",  # tokens, rows
    "bad-row",  # file, place: "line" or "row", number, and key if one is at fault
    "no-examples",  # file
    "out-of-range",  # option, value, and minimum or maximum or both
    "unsupported",  # option
    "too-long",  # size, limit, unit: "characters", "tokens" or "bytes"
    "too-large",  # needed, limit: both in bytes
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
    """The text of an error or a warning, which remembers where it names options.

    The command line, the JavaScript client and the page each show their own flag, name or
    button for an option. Join messages by passing them as parts: an f-string forgets the options.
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
