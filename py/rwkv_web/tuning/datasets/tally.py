"""Counts of the examples that were read, and warnings about what was not used."""

from dataclasses import dataclass, field

from rwkv_web.errors import Message, Option
from rwkv_web.notices import some_of
from rwkv_web.tuning.datasets.rows import Row
from rwkv_web.tuning.example import Pair, Sample

SKIPPED_PLACES_SHOWN = 3
MAX_UNKNOWN_KEYS = 100


@dataclass(frozen=True)
class Entry:
    """An example, and where it comes from."""

    example: Sample
    place: str  # as "line 3"
    cut: bool = False  # whether it lost its end to the length limit
    # Whether it is more of the text of the entry before, whose last token is this one's first.
    continues: bool = False
    system: str | None = None  # of a chat, which may be empty. None for any other example.


@dataclass
class _Skips:
    """The examples that were left out for one reason."""

    count: int = 0
    first_places: list[str] = field(default_factory=list)

    def add(self, place: str) -> None:
        self.count += 1
        if self.count <= SKIPPED_PLACES_SHOWN:
            self.first_places.append(place)

    def describe(self, total: str, reason: str) -> str:
        more = " and more" if self.count > SKIPPED_PLACES_SHOWN else ""
        return (
            f"{self.count:,} of {total} {reason}, and {_was(self.count)} left out: "
            f"{some_of(self.first_places)}{more}."
        )


@dataclass
class Tally:
    """Running totals over one pass through the data."""

    max_length: int | None
    examples: int = 0
    scored_tokens: int = 0
    cut: int = 0
    skipped: int = 0
    pairs: int = 0
    chats: int = 0
    system: str | None = None  # the one that all the chats have, if they have the same
    _empty: _Skips = field(default_factory=_Skips)
    _ties: _Skips = field(default_factory=_Skips)
    _ties_once_cut: _Skips = field(default_factory=_Skips)
    _unknown_keys: set[str] = field(default_factory=set)
    _other_warnings: list[str] = field(default_factory=list)

    def count(self, entry: Entry) -> None:
        """Count an entry as an example or, if it has nothing to score, as skipped."""
        self.scored_tokens += entry.example.targets
        if entry.continues:
            return
        if not entry.example.targets:
            self.skipped += 1
            self._skips_for(entry).add(entry.place)
            return
        self.examples += 1
        if entry.cut:
            self.cut += 1
        if isinstance(entry.example, Pair):
            self.pairs += 1
        if entry.system is not None:
            self.chats += 1
            is_shared = self.chats == 1 or entry.system == self.system
            self.system = entry.system if is_shared else None

    def _skips_for(self, entry: Entry) -> _Skips:
        pair = entry.example
        if not (isinstance(pair, Pair) and pair.is_tie and pair.chosen.targets):
            return self._empty
        return self._ties_once_cut if entry.cut else self._ties

    def count_row(self, row: Row) -> None:
        """Note what a row says of the data as a whole."""
        if len(self._unknown_keys) < MAX_UNKNOWN_KEYS:
            self._unknown_keys.update(row.unknown_keys)

    def add_warning(self, warning: str | None) -> None:
        if warning and warning not in self._other_warnings:
            self._other_warnings.append(warning)

    @property
    def warnings(self) -> list[str]:
        warnings = list(self._other_warnings)
        total = f"{self.examples + self.skipped:,} examples"
        within = f" in the first {self.max_length:,} tokens" if self.max_length else ""
        remedy = Message(" A higher ", Option("max_length"), " keeps more.")
        if self.cut:
            text = f"{self.cut:,} of {total} {_was(self.cut)} cut to {self.max_length:,} tokens."
            warnings.append(Message(text, remedy))
        if self._empty.count:
            warnings.append(self._empty.describe(total, f"had nothing to score{within}"))
        same_replies = "had the same chosen and rejected reply"
        if self._ties.count:
            warnings.append(self._ties.describe(total, same_replies))
        if self._ties_once_cut.count:
            text = self._ties_once_cut.describe(total, same_replies + within)
            warnings.append(Message(text, remedy))
        if self._unknown_keys:
            keys = some_of(sorted(self._unknown_keys))
            warnings.append(f"These keys of the rows are no part of what is learnt: {keys}.")
        return warnings


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
