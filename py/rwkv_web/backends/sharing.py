"""Lets values take turns in the same storage, so that a deep model needs no more than a layer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rwkv_web.models.graph import Value

Group = tuple[Value, ...]  # values that lie side by side


def storage_owners(order: Sequence[tuple[Iterable[Value], Sequence[Group]]]) -> dict[Group, Group]:
    """For each group, the first to use its storage. `order` has each stage's reads and writes.

    Only groups of equal widths share, so padding stays zero. No stage writes where it reads.
    """
    last_read = {value: at for at, (reads, _) in enumerate(order) for value in reads}
    owners: dict[Group, Group] = {}
    free_after: dict[tuple[int, ...], dict[Group, int]] = defaultdict(dict)
    for at, (_, groups) in enumerate(order):
        for group in filter(None, groups):
            alike = free_after[tuple(value.width for value in group)]
            owners[group] = next((owner for owner in alike if alike[owner] < at), group)
            alike[owners[group]] = max(last_read.get(value, len(order)) for value in group)
    return owners
