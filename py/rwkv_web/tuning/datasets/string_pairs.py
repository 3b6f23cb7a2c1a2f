"""Whether an input's pairs of three plain strings are texts or chats.

TRL joins a prompt and a reply as they are, while many datasets mean a question and its answers.
One row proves little, since a question may end in a stray space and a text may go on with a comma.
So all the rows of an input are read alike, the way that most of its first rows look.
"""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from rwkv_web.tuning.datasets.files.json_rows import PlacedRow
from rwkv_web.tuning.datasets.place import errors_at
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.pairs import strings_run_on

ROWS_JUDGED = 200


class StringPairs(NamedTuple):
    """How many of an input's first rows look like each kind."""

    texts: int
    chats: int

    @property
    def are_texts(self) -> bool:
        return self.texts > self.chats

    @property
    def warning(self) -> str | None:
        if not (self.texts and self.chats):
            return None
        reading = "joined as they are" if self.are_texts else "read as a question and its answers"
        return (
            "Only some pairs of plain strings have white space between the prompt and the replies. "
            f"All were {reading}. Look at a few, and give chats as messages if that is wrong."
        )


async def count_string_pairs(rows: AsyncIterator[PlacedRow]) -> StringPairs:
    run_on = []
    async for place, value in rows:
        with errors_at(place):
            run_on.append(strings_run_on(Fields(value)) if isinstance(value, Mapping) else None)
        if len(run_on) == ROWS_JUDGED:
            break
    return StringPairs(texts=run_on.count(True), chats=run_on.count(False))
