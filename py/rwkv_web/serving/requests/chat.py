"""From a chat request to its prompt, and to the constraints on its reply."""

from dataclasses import dataclass, replace

from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.serving.requests.defaults import Defaults
from rwkv_web.serving.requests.formats import read_response_format
from rwkv_web.serving.requests.messages import read_messages
from rwkv_web.serving.requests.parameters import PARAMETERS
from rwkv_web.serving.requests.thinking import read_thinking
from rwkv_web.serving.requests.tools import Tool, read_tools
from rwkv_web.text.templates import (
    TEMPLATES,
    THINKING,
    ChatMessage,
    ChatPrompt,
    Template,
    render_chat,
)
from rwkv_web.text.tool_calls import describe_tools


@dataclass(frozen=True)
class ChatTurn:
    """The reply that a chat request asks for."""

    prompt: ChatPrompt
    constraints: OutputConstraints
    is_continuation: bool  # of a final assistant message
    returns_thought: bool


def read_chat(options: OptionReader, defaults: Defaults, system: str | None = None) -> ChatTurn:
    """Take the options that shape a chat's prompt. `system` is for a chat that has none."""
    messages = read_messages(options.take("messages"), options)
    if system and not any(message.role == "system" for message in messages):
        messages = [ChatMessage("system", system), *messages]
    is_continuation = messages[-1].role == "assistant"
    # vLLM's. Here the last message's role decides both.
    require_neutral(options, "continue_final_message", is_continuation)
    require_neutral(options, "add_generation_prompt", not is_continuation)
    require_neutral(options, "echo", False)

    template = TEMPLATES[PARAMETERS["template"].read(options, defaults["template"])]
    tools = read_tools(options)
    response_format = read_response_format(options)
    if tools.allowed and response_format.regex is not None:
        raise OptionError(
            "A call could be taken for a match. Give ",
            Option("tools"),
            " or a regex, not both.",
            option="tools",
        )

    default_mode = defaults["thinking"]
    if response_format.schema is not None and default_mode == "full":
        default_mode = "quick"  # JSON follows a thought only if the request asks for one
    thinking = read_thinking(options, default_mode)

    constraints = OutputConstraints(
        format=response_format,
        compact_json=options.flag("compact_json"),
        tools=tools,
        follows="thought" if thinking.mode == "full" else "label",
        turn_stops=template.stops,
    )
    messages = _with_hint(with_tools(messages, tools.shown), thinking.hint)
    prompt = _render(messages, template, thinking.mode, constraints.needs_grammar)
    return ChatTurn(prompt, constraints, is_continuation, thinking.is_returned)


def with_tools(messages: list[ChatMessage], tools: tuple[Tool, ...]) -> list[ChatMessage]:
    """The messages, with the tools described at the end of the opening system message."""
    if not tools:
        return messages
    text = describe_tools((tool.name, tool.description, tool.parameters.text) for tool in tools)
    if messages[0].role != "system":
        return [ChatMessage("system", text), *messages]
    return [ChatMessage("system", f"{messages[0].content.strip()}\n{text}"), *messages[1:]]


def _with_hint(messages: list[ChatMessage], hint: str) -> list[ChatMessage]:
    """The messages, with `hint` after the last one that the user wrote."""
    if not hint:
        return messages
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.role == "user" and not message.is_result:
            hinted = replace(message, content=message.content.rstrip() + hint)
            return [*messages[:index], hinted, *messages[index + 1 :]]
    return messages


def _render(
    messages: list[ChatMessage], template: Template, thinking: str, needs_grammar: bool
) -> ChatPrompt:
    if thinking != "quick" or not needs_grammar:
        return render_chat(messages, template, thinking)
    # The grammar starts after the empty thought, so the prompt has to finish that thought's tag.
    ending = template.open_turn(template.assistant, THINKING["quick"] + ">")
    return replace(render_chat(messages, template, "off"), ending=ending)
