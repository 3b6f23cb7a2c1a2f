"""Typed reading of a caller's options. No value is coerced, and no option is dropped in silence."""

import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

from rwkv_web.errors import Detail, Message, Option, OptionError

MAX_REPORTED_OPTIONS = 100

_MAX_NAME_CHARACTERS = 80
_MIN_SIMILARITY = 0.75  # between a misspelt name and the name that is suggested for it
_MAX_SHOWN_BITS = 256  # of an integer in a message: Python refuses to print a huge one


class IgnoredOptions:
    """The unknown options of one request, as warnings for its reply."""

    def __init__(self) -> None:
        self._warnings: dict[str, str] = {}
        self._has_more = False

    def add(self, path: str, known: Sequence[str]) -> None:
        """Note one option. A key that several messages or tools hold is reported once."""
        path = re.sub(r"\[\d+\]", "[]", path)
        if path in self._warnings:
            return
        if len(self._warnings) == MAX_REPORTED_OPTIONS:
            self._has_more = True
            return
        advice = _suggest(path.rpartition(".")[2], known)
        text = f" is not known, and was ignored. {advice}".rstrip()
        self._warnings[path] = Message("The option ", Option(path), text)

    def warnings(self) -> list[str]:
        warnings = list(self._warnings.values())
        if self._has_more:
            warnings.append("Further unknown options were ignored too.")
        return warnings


class OptionReader:
    """An object of options, from which each method takes one and checks it.

    An option whose value is None counts as not given. `name` is the object's path in the request,
    for messages. `finish` refuses the options that were never taken or, given `ignored`, reports
    them there.
    """

    def __init__(
        self, given: object, name: str = "", ignored: IgnoredOptions | None = None
    ) -> None:
        if not isinstance(given, Mapping):
            raise wrong(name, "an object", given)
        self._unread = {key: value for key, value in given.items() if value is not None}
        self._prefix = f"{name}." if name else ""
        self._ignored = ignored
        self._known: list[str] = []

    def path(self, key: str) -> str:
        """The full name of one of these options, such as `messages[0].role`."""
        return self._prefix + key

    def reader_for(self, value: object, name: str) -> "OptionReader":
        """A reader of another object in the same request. It treats unknown options alike."""
        return OptionReader(value, name, self._ignored)

    def nested(self, key: str, default: Mapping[str, Any] | None = None) -> "OptionReader":
        """A reader of the object under `key`."""
        return self.reader_for(self.take(key, default), self.path(key))

    def has(self, key: str) -> bool:
        return key in self._unread

    def peek(self, key: str) -> Any:
        """An option's value, which is still left to take."""
        return self._unread.get(key)

    def take(self, key: str, default: Any = None) -> Any:
        """An option's value, unchecked."""
        self._known.append(key)
        return self._unread.pop(key, default)

    def take_rest(self) -> dict[str, Any]:
        """The options that nothing has taken yet, unchecked."""
        rest, self._unread = self._unread, {}
        return rest

    def ignore(self, *keys: str) -> None:
        """Accept these options with any value."""
        for key in keys:
            self.take(key)

    def number(self, key: str, default: float, low: float, high: float) -> float:
        return number(self.path(key), self.take(key, default), low, high)

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        return integer(self.path(key), self.take(key, default), low, high)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.take(key, default)
        if not isinstance(value, bool):
            raise wrong(self.path(key), "true or false", value)
        return value

    def text(self, key: str, default: str | None = None) -> str:
        value = self.take(key, default)
        if not isinstance(value, str):
            raise wrong(self.path(key), "a string", value)
        return value

    def choice(self, key: str, default: str | None, allowed: Collection[str]) -> str:
        return choice(self.path(key), self.take(key, default), allowed)

    def finish(self) -> None:
        """Refuse or report the options that nothing has taken."""
        for key in self._unread:
            name = str(key)[:_MAX_NAME_CHARACTERS]
            if self._ignored is not None:
                self._ignored.add(self.path(name), self._known)
                continue
            advice = _suggest(name, self._known) or "Leave it out."
            raise OptionError(
                f"The option {self.path(name)} is not supported. {advice}",
                reason="unsupported",
                option=self.path(name),
            )


def number(name: str, value: Any, low: float, high: float) -> float:
    """`value` as a float, if it is a number from `low` to `high`."""
    expected = f"a number from {low:g} to {high:g}"
    _check_range(name, expected, value, low, high)
    return float(value)


def integer(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if type(value) is int and low <= value <= high:  # a prompt may hold a million of them
        return value
    expected = f"a whole number from {low:,} to {high:,}"
    _check_range(name, expected, value, low, high)
    if value % 1:
        raise wrong(name, expected, value)
    return int(value)


def choice(name: str, value: object, allowed: Collection[str]) -> str:
    """`value` in lower case, if it is one of the allowed names."""
    if not isinstance(value, str) or value.lower() not in allowed:
        raise wrong(name, " or ".join(f'"{each}"' for each in allowed), value)
    return value.lower()


def listed(name: str, value: object, expected: str, most: int) -> Sequence[Any]:
    """`value`, if it is a list of at most `most` entries."""
    if not isinstance(value, list | tuple):
        raise wrong(name, expected, value)
    if len(value) > most:
        raise OptionError(
            f"{name} has {len(value):,} entries, and the limit is {most:,}.", option=name
        )
    return value


def wrong(name: str, expected: str, value: object) -> OptionError:
    """The error for an option that is missing, or is not what was expected."""
    if value is None:
        return OptionError(f"{name} is missing: give {expected}.", option=name)
    return OptionError(f"{name} must be {expected}, not {_show(value)}.", option=name)


def unsupported(name: str, why: str) -> OptionError:
    """The error for an option that another server defines, and that cannot be applied here."""
    return OptionError(Option(name), f" is not supported: {why}", reason="unsupported", option=name)


def conflict(first: str, second: str) -> OptionError:
    """The error for two options that ask for different things."""
    return OptionError(
        Option(first), " and ", Option(second), " disagree. Give one, not both.", option=second
    )


def is_number(value: object) -> bool:
    """Whether `value` is a real number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def _check_range(name: str, expected: str, value: Any, low: float, high: float) -> None:
    if not is_number(value):
        raise wrong(name, expected, value)
    if not low <= value <= high:
        details: dict[str, Detail] = {"value": _show(value), "minimum": low, "maximum": high}
        message = wrong(name, expected, value).message
        raise OptionError(message, reason="out-of-range", option=name, **details)


def _show(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > _MAX_SHOWN_BITS:
        return "a number that large"
    return reprlib.repr(value)


def _suggest(name: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches  # slow to import in a browser, and seldom needed

    matches = get_close_matches(name, known, n=1, cutoff=_MIN_SIMILARITY)
    return f"Did you mean {matches[0]}?" if matches else ""
