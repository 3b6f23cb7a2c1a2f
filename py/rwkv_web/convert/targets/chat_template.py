"""Our chat templates in Jinja, the form in which llama.cpp and transformers take them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rwkv_web.serving.requests import CHAT_DEFAULTS
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.templates import TEMPLATES, Template

_BODY = Path(__file__).with_suffix(".jinja")


def chat_format_of(defaults: Mapping[str, Any]) -> tuple[Template, str]:
    """The template and the thinking mode that a model with these defaults of its own chats in."""
    settings = {**CHAT_DEFAULTS, **defaults}
    return TEMPLATES[settings["template"]], settings["thinking"]


def jinja_template(template: Template, thinking: str) -> str:
    """A Jinja template that renders a chat as `render_chat` does, with `thinking` as its default.

    One thing differs. The tag that opens a reply's thought is written whole, where we leave its
    last ">" to the model: other programs find a thought by its whole tags.
    """
    constants = {
        "system_label": template.system,
        "user_label": template.user,
        "lone_user_label": template.lone_user or template.user,
        "assistant_label": template.assistant,
        "gap": template.gap,
        "turn_end": template.turn_end,
        "replies_hold_blank_lines": template.blank_lines,
        "reserved": template.reserved or [],
        "thought_open": THOUGHT_OPEN,
        "thought_close": THOUGHT_CLOSE,
        "default_thinking": thinking,
    }
    # JSON's strings, lists and booleans are Jinja's too.
    lines = [
        "{%- set " + name + " = " + json.dumps(value, ensure_ascii=False) + " -%}\n"
        for name, value in constants.items()
    ]
    return "".join(lines) + _BODY.read_text(encoding="utf-8")
