"""Which special tokens start and end a text. A vocabulary says so only by how it spells them."""

import re
from collections.abc import Mapping

_SPECIAL_SPELLING = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]{3,}\]")
# As `_bare_name` writes them.
_END_NAMES = {
    *("/s", "eos", "eot", "eod", "end", "sep", "eotid", "imend", "endoftext", "endofturn"),
    *("endofdocument", "endofsentence", "endofsequence", "rwkvtokenizerendoftext"),
}
_START_NAMES = {"s", "bos", "sos", "cls", "start", "startoftext", "beginoftext", "beginofsentence"}


def looks_special(spelling: str) -> bool:
    """Whether a token looks like `<eos>` or `[PAD]`, for files that flag none as special."""
    return _SPECIAL_SPELLING.fullmatch(spelling) is not None


def end_ids(special: Mapping[int, str]) -> tuple[int, ...]:
    """The ids that end a text.

    Those are the tokens named as an end and, since RWKV's trainers put id 0 after each document,
    a special token at id 0 unless it is the unknown token.
    """
    ends = [token for token in sorted(special) if _bare_name(special[token]) in _END_NAMES]
    if 0 in special and 0 not in ends and not _bare_name(special[0]).startswith("unk"):
        ends.append(0)
    return tuple(ends)


def start_id(special: Mapping[int, str]) -> int | None:
    """The lowest id that is named as the start of a text, if there is one."""
    starts = [token for token in special if _bare_name(special[token]) in _START_NAMES]
    return min(starts, default=None)


def _bare_name(spelling: str) -> str:
    """The spelling without its case and punctuation: `<|im_end|>` gives `imend`."""
    return re.sub(r"[^a-z0-9/]", "", spelling.lower())
