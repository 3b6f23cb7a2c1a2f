"""Liveness analysis: values reuse storage, so that a deep model needs no more than one layer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rwkv_web.models.graph import Value

Group = tuple[Value, ...]  # values that lie side by side in one buffer


class Access(NamedTuple):
    """What one kernel, or one hook, reads and writes."""

    reads: Iterable[Value]
    writes: Sequence[Group]


def share_storage(accesses: Sequence[Access]) -> dict[Group, Group]:
    """For each group that is written, its owner: the first group to use the same storage.

    Only groups of equal widths share, so padding stays zero. No kernel writes where it reads.
    A value that nothing reads is a result, and keeps its storage to the end.
    """
    last_read = {value: time for time, access in enumerate(accesses) for value in access.reads}
    owners: dict[Group, Group] = {}
    busy_until: dict[tuple[int, ...], dict[Group, int]] = defaultdict(dict)  # by widths, by owner
    for time, access in enumerate(accesses):
        for group in access.writes:
            if not group:
                continue
            candidates = busy_until[tuple(value.width for value in group)]
            free = (owner for owner, until in candidates.items() if until < time)
            owners[group] = next(free, group)
            candidates[owners[group]] = max(last_read.get(value, len(accesses)) for value in group)
    return owners
