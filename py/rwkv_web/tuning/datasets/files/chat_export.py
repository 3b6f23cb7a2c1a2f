"""The file that the page's "Export chats" writes, as rows of messages or of pairs."""

from typing import Any

from rwkv_web.errors import Option, OptionError

FORMAT = "rwkv-web-chats"
VERSIONS = (1, 2)  # the second adds the choices between replies


def is_chat_export(value: object) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def read_chat_export(export: dict[str, Any], choices: bool) -> list[tuple[int, dict[str, Any]]]:
    """A row for each chat that has a reply, or for each pair, after the chat's number."""
    if export.get("version") not in VERSIONS:
        raise OptionError("These chats are of another version. Update rwkv-web.")
    read_rows = _pair_rows if choices else _chat_rows
    rows = []
    try:
        for number, chat in enumerate(export["chats"], 1):
            rows += [(number, row) for row in read_rows(chat)]
    except (TypeError, LookupError, AttributeError):
        raise OptionError("These chats are damaged. Export them again.") from None
    if choices and not rows:
        raise OptionError(
            "These chats hold no choice between replies. To learn the replies as they are, leave ",
            Option("choices"),
            " and ",
            Option("beta"),
            " out.",
        )
    return rows


def _chat_rows(chat: Any) -> list[dict[str, Any]]:
    """The chat as it is shown, if it has a reply."""
    messages = []
    for stored in _branch(chat, chat.get("leaf")):
        messages += _prompt_messages(stored)
    if not any(message["role"] == "assistant" for message in messages):
        return []
    return [{"system": chat.get("system"), "messages": messages}]


def _pair_rows(chat: Any) -> list[dict[str, Any]]:
    """A choice holds its replies and system prompt as they were when it was made."""
    rows = []
    for choice in chat.get("choices") or ():
        *earlier, _ = _branch(chat, choice["chosen"]["id"])
        prompt = [message for stored in earlier for message in _prompt_messages(stored)]
        prompt = [message for message in prompt if message["content"]]
        shared = {"system": choice["system"], "prompt": prompt, "chosen": _side(choice["chosen"])}
        rejected = [reply for reply in choice["rejected"] if not reply.get("leftOut")]
        rows += [shared | {"rejected": _side(reply)} for reply in rejected]
    return rows


def _side(reply: Any) -> dict[str, Any]:
    return {
        "role": "assistant",
        "content": reply["content"],
        "reasoning_content": reply.get("thought"),
        "finish_reason": "stop" if reply.get("ending") == "stop" else "length",
    }


def _branch(chat: Any, message_id: str | None) -> list[Any]:
    """The messages from the first up to this one. The page stores edits as branches of a tree."""
    unvisited = {message["id"]: message for message in chat["messages"]}
    branch = []
    while message_id is not None:
        message = unvisited.pop(message_id)  # a loop of parents ends in a KeyError
        branch.append(message)
        message_id = message["parent"]
    return branch[::-1]


def _prompt_messages(stored: Any) -> list[dict[str, Any]]:
    """The messages that the page sends to the model for one of its own."""
    if stored["role"] == "assistant":
        # A reply that was cut short would teach the model to end there.
        is_whole = stored.get("ending") in (None, "stop")
        reply = {"role": "assistant", "content": stored["content"], "weight": int(is_whole)}
        return [reply | {"reasoning_content": stored.get("thought")}]

    messages: list[dict[str, Any]] = []
    if stored.get("documents"):  # they get a turn of their own
        texts = [f"{document['name']}:\n{document['text']}" for document in stored["documents"]]
        messages.append({"role": "user", "content": "\n".join(texts)})
        messages.append({"role": "assistant", "content": "OK.", "weight": 0})
    messages.append({"role": stored["role"], "content": stored["content"]})
    return messages
