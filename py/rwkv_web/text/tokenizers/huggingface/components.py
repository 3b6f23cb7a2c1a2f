"""The components of a `tokenizer.json`: objects with a `type` and that type's options."""

from collections.abc import Mapping
from typing import Any

Component = Mapping[str, Any]


class UnsupportedTokenizerError(ValueError):
    """A sound file uses a feature that is not implemented here."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"it uses {feature:.80}, which is not supported")


def steps(component: Component | None, key: str) -> list[Component]:
    """The component alone or, if it is a Sequence, the components that it lists under `key`."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    return [step for member in component[key] for step in steps(member, key)]


def refuse_others(component: Component, *known: str) -> None:
    """Refuse any option that is switched on, but for the `known` ones."""
    for key, value in component.items():
        if value and key not in ("type", *known):
            raise UnsupportedTokenizerError(key)


def plain_pattern(step: Component) -> str:
    """The string that a step looks for.

    A regular expression is refused: its dialect is Oniguruma's, and it may take for ever.
    """
    if "String" not in step["pattern"]:
        raise UnsupportedTokenizerError(f"{step['type']} with a Regex")
    return str(step["pattern"]["String"])
