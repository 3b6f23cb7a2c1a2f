"""The options of a request for a response, but for its input: checked, and rewritten as a chat's.

An option that this API does not have, such as `seed` or `top_k`, goes to the chat as it is.
"""

from dataclasses import dataclass
from typing import Any

from rwkv_web.errors import Message, Option, OptionError
from rwkv_web.routes.http import Json
from rwkv_web.routes.responses.tools import (
    as_chat_tool,
    as_chat_tool_choice,
    read_tool_choice,
    read_tools,
)
from rwkv_web.serving.options import OptionReader, listed, unsupported, wrong
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.limits import MAX_TOKENS, MAX_TOP_LOGPROBS

# These concern only billing, routing, images, hosted tools, or a context window that RWKV lacks.
_HARMLESS = (
    *("access_programs", "image", "max_tool_calls", "storage_routing", "truncation"),
    *("stream_options", "client_metadata"),
)
# Each option's neutral values. With none, it may only be left out.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "background": (False,),
    "background_options": ({},),
    "context_management": ([],),
    "conversation": (),
    "prompt": (),
    "n": (1,),
}
# A chat's options that have another name here, which is the one to use and to show in an error.
_CHAT_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "max_completion_tokens": "max_output_tokens",
    "logprobs": "include",
    "functions": "tools",
    "function_call": "tool_choice",
}
_INCLUDE_LOGPROBS = "message.output_text.logprobs"
_MAX_INCLUDES = 64
_SUMMARIES = ("auto", "concise", "detailed")


@dataclass(frozen=True)
class ResponseOptions:
    """What a request asks for, beside its input."""

    chat: Json  # the chat request, less its messages
    repeated: Json  # the options that the response repeats
    stream: bool
    thought_as_summary: bool
    warnings: list[str]


def read_options(request: OptionReader) -> ResponseOptions:
    """Take every option that is left in the request."""
    _refuse_unsupported(request)
    request.ignore(*_HARMLESS)
    warnings: list[str] = []
    repeated: Json = {
        "instructions": request.text("instructions", "") or None,
        "metadata": _read_metadata(request),
        "store": request.flag("store", True),
        "text": _read_text_options(request.nested("text", {}), warnings),
        "reasoning": _read_reasoning(request.nested("reasoning", {})),
        "tools": read_tools(request),
        "tool_choice": read_tool_choice(request),
        "max_output_tokens": None,
        "top_logprobs": request.integer("top_logprobs", 0, 0, MAX_TOP_LOGPROBS),
        # The chat checks these.
        "temperature": request.peek("temperature"),
        "top_p": request.peek("top_p"),
        "parallel_tool_calls": request.peek("parallel_tool_calls") is not False,
    }
    if request.has("max_output_tokens"):
        repeated["max_output_tokens"] = request.integer("max_output_tokens", 0, 0, MAX_TOKENS)
    included = listed("include", request.take("include", []), "a list of names", _MAX_INCLUDES)
    is_prewarm = request.nested("prompt_cache_options", {}).flag("prewarm")
    stream = request.flag("stream")

    chat = request.take_rest() | {
        "tools": [as_chat_tool(tool) for tool in repeated["tools"]],
        "tool_choice": as_chat_tool_choice(repeated["tool_choice"]),
        "response_format": _as_chat_format(repeated["text"]["format"]),
        "reasoning": {"effort": repeated["reasoning"]["effort"]},
        "max_completion_tokens": 0 if is_prewarm else repeated["max_output_tokens"],
        "logprobs": _INCLUDE_LOGPROBS in included or repeated["top_logprobs"] > 0,
        "top_logprobs": repeated["top_logprobs"],
        "n": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    thought_as_summary = repeated["reasoning"]["summary"] is not None
    return ResponseOptions(chat, repeated, stream, thought_as_summary, warnings)


def with_own_names(refusal: OptionError) -> OptionError:
    """A refusal from the chat service, with its options named as the caller wrote them."""
    details = dict(refusal.details)
    if "option" in details:
        details["option"] = _own_name(str(details["option"]))
    parts = [
        Option(_own_name(part.name)) if isinstance(part, Option) else part
        for part in refusal.message.parts
    ]
    return OptionError(*parts, reason=refusal.reason, **details)


def _own_name(chat_name: str) -> str:
    return _CHAT_NAMES.get(chat_name, chat_name.replace("].function.", "]."))


def _refuse_unsupported(request: OptionReader) -> None:
    for name, neutral in _UNSUPPORTED.items():
        require_neutral(request, name, *neutral)
    for chat_name, name in _CHAT_NAMES.items():
        if request.has(chat_name):
            raise unsupported(chat_name, f"it belongs to /v1/chat/completions. Give {name}.")


def _read_metadata(request: OptionReader) -> Json:
    metadata = request.take("metadata", {})
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise wrong("metadata", "an object of strings", metadata)
    return metadata


def _read_text_options(text: OptionReader, warnings: list[str]) -> Json:
    # OpenAI's Agents SDK sends "low" unasked, so this hint cannot be refused as a chat's is.
    if text.choice("verbosity", "medium", ("low", "medium", "high")) != "medium":
        advice = " was ignored: the model has no such setting. Say it in the instructions."
        warnings.append(Message(Option(text.path("verbosity")), advice))
    given = text.nested("format", {"type": "text"})
    kind = given.choice("type", None, ("text", "json_object", "json_schema"))
    text_format: Json = {"type": kind}
    if kind == "json_schema":
        schema = given.take("schema")
        if not isinstance(schema, dict):
            raise wrong(given.path("schema"), "a JSON Schema", schema)
        text_format |= {
            "name": given.text("name", ""),
            "description": given.text("description", ""),
            "schema": schema,
            "strict": given.flag("strict", True),
        }
    given.finish()
    text.finish()
    return {"format": text_format}


def _as_chat_format(text_format: Json) -> Json:
    if text_format["type"] != "json_schema":
        return text_format
    wrapper = {"schema": text_format["schema"], "strict": text_format["strict"]}
    return {"type": "json_schema", "json_schema": wrapper}


def _read_reasoning(reasoning: OptionReader) -> Json:
    effort = reasoning.text("effort", "").lower() or None
    summary = None
    for key in ("generate_summary", "summary"):
        if reasoning.has(key):
            summary = reasoning.choice(key, None, _SUMMARIES)
    require_neutral(reasoning, "context", "auto", "current_turn")  # a history has no thoughts
    require_neutral(reasoning, "mode", "standard")
    require_neutral(reasoning, "experimental", {})
    reasoning.finish()
    return {"effort": effort, "summary": summary}
