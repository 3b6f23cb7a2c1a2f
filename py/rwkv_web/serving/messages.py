"""A chat's messages as turns of text. Calls and their results become what G1 was trained on."""

from rwkv_web.errors import OptionError
from rwkv_web.serving.options import OptionReader, listed, wrong
from rwkv_web.serving.requests import check_length
from rwkv_web.text.templates import Message
from rwkv_web.text.tool_calls import write_calls, write_result

MAX_MESSAGES = 20_000

_ROLES = ("system", "developer", "user", "assistant", "tool")


def read_messages(value: object) -> list[Message]:
    expected = "a list of at least one message"
    entries = listed("messages", value, expected, MAX_MESSAGES)
    if not entries:
        raise wrong("messages", expected, value)
    messages: list[Message] = []
    call_ids: list[str] = []  # of the last reply
    results: list[tuple[int, str]] = []
    length = 0
    for index, entry in enumerate(entries):
        options = OptionReader(entry, name := f"messages[{index}]")
        role = options.choice("role", None, _ROLES)
        content = _read_content(options.take("content", "" if role == "assistant" else None), name)
        thought = ""
        options.text("name", "")  # the templates have no place for it
        if role == "tool":
            if (call_id := options.text("tool_call_id")) not in call_ids:
                raise OptionError(f"{name}.tool_call_id is not that of a call just before it.")
            results.append((call_ids.index(call_id), content))
        else:
            messages += _in_order(results)
            results, call_ids = [], []
            if role == "assistant":
                thought = options.text("reasoning_content", "")
                content, call_ids = _read_reply(options, content, name)
            messages.append(Message("system" if role == "developer" else role, content, thought))
        options.finish()
        check_length("messages", length := length + len(content) + len(thought))
    if call_ids and not results:
        raise OptionError("The last message calls a tool. Add its result, with the role tool.")
    return messages + _in_order(results)


def _in_order(results: list[tuple[int, str]]) -> list[Message]:
    """The model sees no ids, so results come in the order of their calls."""
    ordered = sorted(results, key=lambda result: result[0])
    return [Message("user", write_result(text), is_result=True) for _, text in ordered]


def _read_reply(options: OptionReader, content: str, name: str) -> tuple[str, list[str]]:
    """Its text with its calls, and their ids."""
    options.ignore("annotations", "parsed")
    content = content or options.text("refusal", "")
    options.ignore("refusal")
    entries = listed(f"{name}.tool_calls", options.take("tool_calls", []), "a list", MAX_MESSAGES)
    ids, calls = [], []
    for entry in entries:
        call = OptionReader(entry, f"{name}.tool_calls[]")
        call.choice("type", "function", ("function",))
        function = OptionReader(call.take("function"), f"{name}.tool_calls[].function")
        ids.append(call.text("id"))
        calls.append((function.text("name"), function.text("arguments", "")))
        call.ignore("index")
        function.ignore("parsed_arguments")
        call.finish()
        function.finish()
    return f"{content.rstrip()}\n{write_calls(calls)}" if calls else content, ids


def _read_content(content: object, name: str) -> str:
    if isinstance(content, str):
        return content
    parts = listed(f"{name}.content", content, "a string or a list of text parts", MAX_MESSAGES)
    return "\n".join(_read_part(part, f"{name}.content[]") for part in parts)


def _read_part(value: object, name: str) -> str:
    options = OptionReader(value, name)
    options.choice("type", None, ("text",))
    text = options.text("text")
    options.ignore("annotations")
    options.finish()
    return text
