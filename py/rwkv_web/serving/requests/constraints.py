"""All that a request demands of the form of its reply."""

from dataclasses import dataclass
from typing import Literal

from rwkv_web.serving.requests.formats import ResponseFormat
from rwkv_web.serving.requests.tools import ToolSelection


@dataclass(frozen=True)
class OutputConstraints:
    """Everything that a reply's grammar depends on, and so the key under which it is cached."""

    format: ResponseFormat
    compact_json: bool
    tools: ToolSelection = ToolSelection()  # noqa: RUF009 (a tuple is immutable)
    # What the prompt ends with: any text, the assistant's label, or the start of a thought.
    follows: Literal["prompt", "label", "thought"] = "prompt"
    turn_stops: tuple[str, ...] = ()  # the chat template's, which a thought may not hold

    @property
    def allows_free_text(self) -> bool:
        """Whether the answer may be ordinary text, and not only JSON, a match or calls."""
        return self.format.is_text and not self.tools.must_call

    @property
    def needs_grammar(self) -> bool:
        return not self.format.is_text or bool(self.tools.allowed)
