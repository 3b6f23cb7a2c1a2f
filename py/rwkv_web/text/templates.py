"""Chat templates: how a list of messages becomes a prompt.

The strings are exact, because the models were trained on them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN


@dataclass(frozen=True)
class ChatMessage:
    """One turn of a chat."""

    role: str  # system, user or assistant
    content: str
    thought: str = ""
    is_result: bool = False  # whether this user's turn holds the result of a tool call


@dataclass(frozen=True)
class Template:
    """A chat format. A turn is its role's label, `gap`, its text and `turn_end`."""

    system: str
    user: str
    assistant: str
    stops: tuple[str, ...]  # a reply ends before any of these
    gap: str = " "
    turn_end: str = "\n\n"
    blank_lines: bool = True  # whether a reply may hold a blank line
    lone_user: str | None = None  # the user's label in a chat that has no system message
    # A character that delimits turns, and the look-alike that replaces it inside a turn's text.
    reserved: tuple[str, str] | None = None

    def open_turn(self, label: str, text: str) -> str:
        """A turn without its end. It never ends in a space, which belongs to the next token."""
        return f"{label}{self.gap}{text}".rstrip(" ")

    def escape(self, text: str) -> str:
        """The text with Unix line ends, and without the character that delimits turns."""
        text = unix_lines(text)
        return text.replace(*self.reserved) if self.reserved else text


TEMPLATES = {
    "chat": Template("System:", "User:", "Assistant:", stops=("\n\nUser:",)),
    "world": Template("System:", "User:", "Assistant:", stops=("\n\n",), blank_lines=False),
    "instruction": Template(
        "Instruction:",
        "Input:",
        "Response:",
        stops=("\n\nInstruction:", "\n\nInput:"),
        lone_user="Instruction:",
    ),
    "flower": Template(
        "System✿", "User✿", "Bot✿", stops=("✿",), gap="", turn_end="✿\n", reserved=("✿", "❀")
    ),
}

# How a reply opens in each thinking mode. The model writes the last ">" itself, since that is
# usually one token with what follows.
THINKING = {"off": "", "quick": "<think></think", "full": "<think"}

# For each of OpenAI's reasoning efforts: the thinking mode, and the words that tell a G1 model
# how long to think.
EFFORTS = {
    "none": ("off", ""),
    "minimal": ("quick", ""),
    "low": ("full", " (think a bit)"),
    "medium": ("full", ""),
    "high": ("full", " (think a lot)"),
    "xhigh": ("full", " (think a lot)"),
}

_LINE_ENDS = re.compile(r"\r\n?")
_BLANK_LINES = re.compile(r"\n{2,}")


@dataclass(frozen=True)
class ChatPrompt:
    """A rendered chat. The prompt is `sections` joined, then `ending`.

    A section ends before each reply and after the system text. Those are the places where a
    state is worth caching: what follows may be edited, or lose its thought, but they stay.
    """

    sections: list[str]
    ending: str  # the assistant's label, and what has been written of the reply
    written: str  # that part of the reply, with the final spaces that `ending` leaves out

    @property
    def continued(self) -> str:
        """The reply so far, as the model reads it. A stop may have begun there."""
        return "" if self.written in THINKING.values() else self.written.rstrip(" ")


def render_chat(messages: Sequence[ChatMessage], template: Template, thinking: str) -> ChatPrompt:
    """The prompt for a new reply or, if the last message is the assistant's, for the rest of it."""
    written = THINKING[thinking]
    if messages[-1].role == "assistant":
        written = _unfinished_reply(messages[-1], template) or written
        messages = messages[:-1]

    labels = {"system": template.system, "user": template.user, "assistant": template.assistant}
    if template.lone_user and all(message.role != "system" for message in messages):
        labels["user"] = template.lone_user

    sections = [""]
    for message in messages:
        text = history_text(message, template)
        if message.role == "assistant":
            sections.append("")
        if text or message.role != "system":
            sections[-1] += template.open_turn(labels[message.role], text) + template.turn_end
        if message.role == "system":
            sections.append("")
    ending = template.open_turn(template.assistant, written)
    return ChatPrompt([section for section in sections if section], ending, written)


def history_text(message: ChatMessage, template: Template) -> str:
    """A message's text as it stands in a prompt's history.

    A reply loses its thought. Other text loses its blank lines, so that it cannot forge a turn.
    """
    text = template.escape(message.content).strip()
    if message.role == "assistant":
        if text.startswith(THOUGHT_OPEN):
            _, _, answer = text.partition(THOUGHT_CLOSE)
            text = answer.lstrip()
        if template.blank_lines:
            return text
    # The test first: a long history is rendered for every reply, and `in` is much quicker.
    return _BLANK_LINES.sub("\n", text) if "\n\n" in text else text


def _unfinished_reply(message: ChatMessage, template: Template) -> str:
    """The text of a final assistant message, with its thought, for the model to continue."""
    answer = template.escape(message.content).lstrip()
    if not message.thought.strip():
        return answer
    thought = THOUGHT_OPEN + template.escape(message.thought)
    return f"{thought}{THOUGHT_CLOSE}\n{answer}" if answer else thought


def unix_lines(text: str) -> str:
    """The text with every line end as a line feed."""
    return _LINE_ENDS.sub("\n", text) if "\r" in text else text
