"""The file that the page's "Export chats" writes, as rows of messages."""

from typing import Any

from rwkv_web.errors import OptionError

FORMAT = "rwkv-web-chats"
VERSION = 1


def is_chat_export(value: object) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def read_chat_export(export: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """A row for each chat that has a reply, after the chat's number."""
    if export.get("version") != VERSION:
        raise OptionError("These chats are of another version. Update rwkv-web.")
    rows = []
    try:
        for number, chat in enumerate(export["chats"], 1):
            messages = []
            for stored in _visible_branch(chat):
                messages += _prompt_messages(stored)
            if any(message["role"] == "assistant" for message in messages):
                rows.append((number, {"system": chat.get("system"), "messages": messages}))
    except (TypeError, LookupError, AttributeError):
        raise OptionError("These chats are damaged. Export them again.") from None
    return rows


def _visible_branch(chat: Any) -> list[Any]:
    """The messages on show. The page stores edits as branches, and shows the one up to `leaf`."""
    unvisited = {message["id"]: message for message in chat["messages"]}
    branch = []
    message_id = chat.get("leaf")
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
