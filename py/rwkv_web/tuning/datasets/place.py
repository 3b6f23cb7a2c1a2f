"""Where in its input an example comes from, and the errors that name that place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from rwkv_web.errors import FileError, OptionError, RwkvError


@dataclass(frozen=True)
class Place:
    """A line of a file, or a row of a file or a list."""

    label: str  # as users see it: "line 3", "chat 2" or "examples[0]"
    file: str | None  # None in a list of rows
    unit: Literal["line", "row"]
    number: int  # from 1

    def error(self, cause: RwkvError) -> RwkvError:
        """`cause`, as an error that names this place."""
        reason = cause.reason if cause.reason == "vocabulary-needed" else "bad-row"
        details = {**cause.details, "place": self.unit, "number": self.number}
        if self.file is None:
            opening = f"{self.label} cannot be used. "
            return OptionError(opening, cause.message, reason=reason, **details)
        details["file"] = self.file
        opening = f"In {self.file}, {self.label} cannot be used. "
        return FileError(opening, cause.message, reason=reason, **details)


@contextmanager
def errors_at(place: Place) -> Iterator[None]:
    """Name `place` in any complaint about a row that the block raises."""
    try:
        yield
    except OptionError as error:
        raise place.error(error) from None
