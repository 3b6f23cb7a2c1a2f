"""Reading a caller's options. Nothing is coerced, and nothing is ignored unless named."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

from rwkv_web.errors import OptionError


class OptionReader:
    """Each reader takes one option; `finish` refuses what is left. None means not given."""

    def __init__(self, given: object, name: str = "") -> None:
        if not isinstance(given, Mapping):
            raise wrong(name, "an object", given)
        self._left = {key: value for key, value in given.items() if value is not None}
        self._prefix = f"{name}." if name else ""
        self._known: list[str] = []

    def take(self, key: str, default: Any = None) -> Any:
        self._known.append(key)
        return self._left.pop(key, default)

    def ignore(self, *keys: str) -> None:
        for key in keys:
            self.take(key)

    def has(self, key: str) -> bool:
        return key in self._left

    def number(self, key: str, default: float, low: float, high: float) -> float:
        return number(self._prefix + key, self.take(key, default), low, high)

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        return integer(self._prefix + key, self.take(key, default), low, high)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.take(key, default)
        if not isinstance(value, bool):
            raise wrong(self._prefix + key, "true or false", value)
        return value

    def text(self, key: str, default: str | None = None) -> str:
        value = self.take(key, default)
        if not isinstance(value, str):
            raise wrong(self._prefix + key, "a string", value)
        return value

    def choice(self, key: str, default: str | None, allowed: Collection[str]) -> str:
        value = self.take(key, default)
        if not isinstance(value, str) or value.lower() not in allowed:
            raise wrong(self._prefix + key, " or ".join(f'"{name}"' for name in allowed), value)
        return value.lower()

    def finish(self) -> None:
        for key in self._left:
            from difflib import get_close_matches

            name = str(key)[:80]
            close = get_close_matches(name, self._known, 1, 0.75)
            advice = f"Did you mean {close[0]}?" if close else "Leave it out."
            raise OptionError(f"The option {self._prefix}{name} is not supported. {advice}")


def number(name: str, value: Any, low: float, high: float) -> float:
    if not _is_between(value, low, high):
        raise wrong(name, f"a number from {low:g} to {high:g}", value)
    return float(value)


def integer(name: str, value: Any, low: int, high: int) -> int:
    if not _is_between(value, low, high) or value % 1:
        raise wrong(name, f"a whole number from {low:,} to {high:,}", value)
    return int(value)


def listed(name: str, value: object, expected: str, most: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise wrong(name, expected, value)
    if len(value) > most:
        raise OptionError(f"{name} has {len(value):,} entries, and the limit is {most:,}.")
    return value


def wrong(name: str, expected: str, value: object) -> OptionError:
    if value is None:
        return OptionError(f"{name} is missing: give {expected}.")
    huge = isinstance(value, int) and value.bit_length() > 256
    shown = "a number that large" if huge else reprlib.repr(value)
    return OptionError(f"{name} must be {expected}, not {shown}.")


def _is_between(value: Any, low: float, high: float) -> bool:
    is_number: bool = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(low <= value <= high)
