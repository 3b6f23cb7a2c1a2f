"""Counts of the examples that were read, and warnings about what was not used."""

from dataclasses import dataclass, field

from rwkv_web.errors import Message, Option
from rwkv_web.notices import some_of
from rwkv_web.tuning.datasets.rows import ChatRow, Row
from rwkv_web.tuning.example import Example

SKIPPED_PLACES_SHOWN = 3
MAX_UNKNOWN_KEYS = 100


@dataclass(frozen=True)
class Entry:
    """An example, and where it comes from."""

    example: Example
    place: str  # as "line 3"
    cut: bool = False  # whether it lost its end to the length limit
    # Whether it is more of the text of the entry before, whose last token is this one's first.
    continues: bool = False


@dataclass
class Tally:
    """Running totals over one pass through the data."""

    max_length: int | None
    examples: int = 0
    scored_tokens: int = 0
    cut: int = 0
    skipped: int = 0
    has_chats: bool = False
    _skipped_places: list[str] = field(default_factory=list)
    _unknown_keys: set[str] = field(default_factory=set)

    def count(self, entry: Entry) -> None:
        """Count an entry as an example or, if it has nothing to score, as skipped."""
        self.scored_tokens += entry.example.targets
        if entry.continues:
            return
        if not entry.example.targets:
            self.skipped += 1
            if self.skipped <= SKIPPED_PLACES_SHOWN:
                self._skipped_places.append(entry.place)
            return
        self.examples += 1
        if entry.cut:
            self.cut += 1

    def count_row(self, row: Row) -> None:
        """Note what a row says of the data as a whole."""
        if isinstance(row.content, ChatRow):
            self.has_chats = True
        if len(self._unknown_keys) < MAX_UNKNOWN_KEYS:
            self._unknown_keys.update(row.unknown_keys)

    @property
    def warnings(self) -> list[str]:
        warnings: list[str] = []
        total = f"{self.examples + self.skipped:,} examples"
        if self.cut:
            text = f"{self.cut:,} of {total} {_was(self.cut)} cut to {self.max_length:,} tokens."
            warnings.append(Message(text, " A higher ", Option("max_length"), " keeps more."))
        if self.skipped:
            within = f" in the first {self.max_length:,} tokens" if self.max_length else ""
            more = " and more" if self.skipped > SKIPPED_PLACES_SHOWN else ""
            warnings.append(
                f"{self.skipped:,} of {total} had nothing to score{within}, and "
                f"{_was(self.skipped)} left out: {some_of(self._skipped_places)}{more}."
            )
        if self._unknown_keys:
            keys = some_of(sorted(self._unknown_keys))
            warnings.append(f"These keys of the rows are no part of what is learnt: {keys}.")
        return warnings


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
