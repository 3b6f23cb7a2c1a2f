"""Chat templates. The strings are exact: the models were trained on them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    content: str
    thought: str = ""
    is_result: bool = False  # of a tool, in a user's turn


@dataclass(frozen=True)
class Template:
    system: str
    user: str
    assistant: str
    stops: tuple[str, ...]
    blank_lines: bool = True  # whether a reply may hold one


TEMPLATES = {
    "chat": Template("System:", "User:", "Assistant:", ("\n\nUser:",)),
    "world": Template("System:", "User:", "Assistant:", ("\n\n",), blank_lines=False),
    "instruction": Template(
        "Instruction:", "Input:", "Response:", ("\n\nInstruction:", "\n\nInput:")
    ),
}

# The model writes the last ">" itself, since it is usually one token with what follows.
THINKING = {"off": "", "quick": "<think></think", "full": "<think"}
# OpenAI's reasoning_effort: the thinking, and the words that tell G1 how long to think.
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
    """The prompt is `sections` joined, then `ending`.

    A section ends before each reply and after the system text. Those are the places where a
    state is worth keeping: what follows may be edited, or lose its thought, but they stay.
    """

    sections: list[str]
    ending: str  # "Assistant:" and what has been written of the reply
    written: str  # that part of the reply, with the final spaces that `ending` leaves out

    @property
    def continued(self) -> str:
        """The reply so far, as the model reads it. A stop may have begun there."""
        return "" if self.written in THINKING.values() else self.written.rstrip(" ")


def render_chat(messages: Sequence[Message], template: Template, thinking: str) -> ChatPrompt:
    """A final assistant message is continued; after any other a new reply is opened."""
    written = THINKING[thinking]
    if messages[-1].role == "assistant":
        written = _unfinished_reply(messages[-1]) or written
        messages = messages[:-1]

    labels = {"system": template.system, "user": template.user, "assistant": template.assistant}
    if template is TEMPLATES["instruction"] and all(m.role != "system" for m in messages):
        labels["user"] = template.system  # with nothing to apply it to, the text is the instruction
    sections = [""]
    for message in messages:
        text = cleaned(message, template)
        if message.role == "assistant":
            sections.append("")
        if text or message.role != "system":
            sections[-1] += f"{labels[message.role]} {text}".rstrip() + "\n\n"
        if message.role == "system":
            sections.append("")
    ending = f"{template.assistant} {written}".rstrip(" ")
    return ChatPrompt([section for section in sections if section], ending, written)


def cleaned(message: Message, template: Template) -> str:
    """Without blank lines, a user's text cannot forge a turn."""
    text = unix_lines(message.content).strip()
    if message.role == "assistant":
        if text.startswith(THOUGHT_OPEN):
            text = text.partition(THOUGHT_CLOSE)[2].lstrip()
        if template.blank_lines:
            return text
    return _BLANK_LINES.sub("\n", text) if "\n\n" in text else text


def _unfinished_reply(message: Message) -> str:
    answer = unix_lines(message.content).lstrip()
    if not message.thought.strip():
        return answer
    thought = THOUGHT_OPEN + unix_lines(message.thought)
    return f"{thought}{THOUGHT_CLOSE}\n{answer}" if answer else thought


def unix_lines(text: str) -> str:
    return _LINE_ENDS.sub("\n", text) if "\r" in text else text
