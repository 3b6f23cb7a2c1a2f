"""The keys of a JSON object, taken one at a time, so that those left over can be judged."""

import math
from collections.abc import Mapping
from typing import Any

from rwkv_web.errors import OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import wrong


class Fields:
    """A row, a message or a part of one, with its keys in lower case.

    A null or a NaN counts as absent, since a table's export has one wherever a row lacks a column.
    `path` says where the object lies in its row, as "messages[1]". It is empty for a row.
    """

    def __init__(self, given: object, path: str = "") -> None:
        if not isinstance(given, Mapping):
            raise wrong(path, "an object", given)
        self.path = path
        self._unread: dict[str, Any] = {}
        for written_key, value in given.items():
            key = str(written_key).strip().lower()
            if value is None or (isinstance(value, float) and math.isnan(value)):
                continue
            if key in self._unread:
                raise self.error(key, "is given twice, in two spellings. Keep one.")
            self._unread[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._unread

    def first_of(self, keys: tuple[str, ...]) -> str | None:
        """The first of `keys` that is present and unread."""
        return next((key for key in keys if key in self._unread), None)

    def peek(self, key: str) -> Any:
        return self._unread.get(key)

    def take(self, key: str, default: Any = None) -> Any:
        return self._unread.pop(key, default)

    def take_text(self, key: str) -> str:
        """A string, or a number as a spreadsheet exports the answer 42. Empty if it is absent."""
        value = self.take(key, "")
        if type(value) in (int, float):
            return str(value)
        if not isinstance(value, str):
            raise self.wrong(key, "a string", value)
        return value

    def take_json(self, key: str) -> Any:
        """A value that may have been stored as a string of JSON, as tables store nested data."""
        value = self.take(key)
        if not isinstance(value, str):
            return value
        try:
            return parse_json(value, strict=False) if value.strip() else None
        except ValueError:
            raise self.wrong(key, "JSON", value) from None

    def take_list(self, key: str, expected: str) -> list[Any]:
        """A list, or a string of JSON for one. Empty if it is absent."""
        given = self.peek(key)
        try:
            value = self.take_json(key)
        except OptionError:
            raise self.wrong(key, expected, given) from None
        if value is None:
            return []
        if not isinstance(value, list | tuple):
            raise self.wrong(key, expected, value)
        return list(value)

    def unread(self) -> dict[str, Any]:
        """The keys that nothing has taken, but for those with an empty value."""
        return {key: value for key, value in self._unread.items() if not is_empty(value)}

    def path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def error(self, key: str, problem: str) -> OptionError:
        """The error that refuses the row for `key`. `problem` goes on from the key's name."""
        return OptionError(f"Its key {self.path_of(key)[:120]} {problem}", key=key)

    def wrong(self, key: str, expected: str, value: object) -> OptionError:
        """The error for a key whose value is of the wrong kind."""
        return OptionError(wrong(self.path_of(key), expected, value).message, key=key)


def is_empty(value: object) -> bool:
    """Whether a value is a blank string, or a list or an object with nothing in it."""
    if isinstance(value, str):
        return not value.strip()
    return isinstance(value, list | tuple | Mapping) and not value
