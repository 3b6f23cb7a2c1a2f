"""Warnings about a load that succeeded. They are also listed in `info.warnings`."""

import warnings
from collections.abc import Iterable


class LoadWarning(UserWarning):
    """The model runs, but perhaps not as its user expects."""


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        # With no registry, a second load warns as the first did.
        warnings.warn_explicit(message, LoadWarning, "rwkv_web", 0, module="rwkv_web")


def some_of(names: Iterable[str]) -> str:
    listed = [name[:100] for name in names]
    return ", ".join(listed[:8]) + (f" and {len(listed) - 8} more" if listed[8:] else "")
