"""The steps of a `tokenizer.json`, as the `tokenizers` package writes them."""

from collections.abc import Iterator, Mapping
from typing import Any

Component = Mapping[str, Any]


class UnsupportedTokenizerError(ValueError):
    def __init__(self, feature: str) -> None:
        super().__init__(f"it uses {feature:.80}, which is not supported")


def steps(component: Component | None, key: str) -> Iterator[Component]:
    """The component itself or, if it is a Sequence, those that it lists under `key`."""
    if component and component["type"] == "Sequence":
        for step in component[key]:
            yield from steps(step, key)
    elif component:
        yield component


def refuse_others(component: Component, *known: str) -> None:
    """An option that we do not implement may only be switched off."""
    for key, value in component.items():
        if value and key not in ("type", *known):
            raise UnsupportedTokenizerError(key)
