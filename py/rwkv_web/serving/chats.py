"""From a chat request to its prompt, and the form and the stops of its reply."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rwkv_web.errors import OptionError
from rwkv_web.serving.forms import ReplyForm, Tool, read_form, read_tools
from rwkv_web.serving.messages import read_messages
from rwkv_web.serving.options import OptionReader
from rwkv_web.text.templates import EFFORTS, TEMPLATES, THINKING, ChatPrompt, Message, render_chat
from rwkv_web.text.tool_calls import describe_tools


@dataclass(frozen=True)
class ChatTurn:
    prompt: ChatPrompt
    form: ReplyForm
    stops: tuple[bytes, ...]
    is_begun: bool = False  # by a last message, which the form's grammar has not followed


def read_chat(options: OptionReader, defaults: Mapping[str, Any]) -> ChatTurn:
    messages = read_messages(options.take("messages"))
    template = TEMPLATES[options.choice("template", defaults["template"], TEMPLATES)]
    shown, tools, must_call = read_tools(options)
    parallel = options.flag("parallel_tool_calls", True)
    form = replace(read_form(options), tools=tools, must_call=must_call, parallel=parallel)
    usual = defaults["thinking"]
    if form.schema is not None and usual == "full":  # JSON follows a thought only when asked to
        usual = "quick"
    thinking, hint = _read_thinking(options, usual)
    messages = _with_hint(with_tools(messages, shown), hint)
    stops = tuple(stop.encode() for stop in template.stops) if form.allows_words else ()
    if form.is_free:
        return ChatTurn(render_chat(messages, template, thinking), form, stops)
    if form.tools and form.regex is not None:
        raise OptionError("A call could be taken for a match. Give tools or a regex, not both.")
    prompt = render_chat(messages, template, "full" if thinking == "full" else "off")
    if thinking == "quick":  # the grammar begins after the tag, so that is finished here
        ending = template.open_turn(template.assistant, THINKING["quick"] + ">")
        prompt = replace(prompt, ending=ending)
    follows: Literal["thought", "label"] = "thought" if thinking == "full" else "label"
    form = replace(form, follows=follows, turn_stops=template.stops)
    return ChatTurn(prompt, form, stops, messages[-1].role == "assistant")


def _read_thinking(options: OptionReader, default: str) -> tuple[str, str]:
    """How the reply opens, and what is added to the user's text."""
    if not options.has("reasoning_effort"):
        options.ignore("reasoning_effort")  # so that a misspelling is corrected
        return options.choice("thinking", default, THINKING), ""
    if options.has("thinking"):
        raise OptionError("Give thinking or reasoning_effort, not both.")
    return EFFORTS[options.choice("reasoning_effort", None, EFFORTS)]


def with_tools(messages: list[Message], tools: tuple[Tool, ...]) -> list[Message]:
    if not tools:
        return messages
    text = describe_tools((tool.name, tool.description, tool.parameters.text) for tool in tools)
    if messages[0].role != "system":
        return [Message("system", text), *messages]
    return [Message("system", f"{messages[0].content.strip()}\n{text}"), *messages[1:]]


def _with_hint(messages: list[Message], hint: str) -> list[Message]:
    for index in reversed(range(len(messages))) if hint else ():
        if (message := messages[index]).role == "user" and not message.is_result:
            hinted = replace(message, content=message.content.rstrip() + hint)
            return [*messages[:index], hinted, *messages[index + 1 :]]
    return messages
