"""Which tokens start and end a text. A vocabulary file says so only by how it spells them."""

import re
from collections.abc import Mapping

_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]{3,}\]")
_ENDS = {
    *("/s", "eos", "eot", "eod", "end", "sep", "eotid", "imend", "endoftext", "endofturn"),
    *("endofdocument", "endofsentence", "endofsequence", "rwkvtokenizerendoftext"),
}
_STARTS = {"s", "bos", "sos", "cls", "start", "startoftext", "beginoftext", "beginofsentence"}


def is_marker(spelling: str) -> bool:
    """Whether it looks like `<eos>` or `[PAD]`, for files that flag no token as special."""
    return _MARKER.fullmatch(spelling) is not None


def end_ids(markers: Mapping[int, str]) -> tuple[int, ...]:
    """Those named as an end, and a marker at id 0: RWKV's trainers put that after each document."""
    names = {token: _name(spelling) for token, spelling in sorted(markers.items())}
    named = [token for token, name in names.items() if name in _ENDS]
    has_zero = 0 in names and not names[0].startswith("unk")
    return tuple(dict.fromkeys([*named, 0] if has_zero else named))


def start_id(markers: Mapping[int, str]) -> int | None:
    return min((token for token, text in markers.items() if _name(text) in _STARTS), default=None)


def _name(spelling: str) -> str:
    return re.sub(r"[^a-z0-9/]", "", spelling.lower())
