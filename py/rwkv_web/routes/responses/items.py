"""From the items of a request's `input`, or of a response's `output`, to a chat's messages."""

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import OptionError
from rwkv_web.routes.http import Json
from rwkv_web.routes.responses.store import ResponseStore, not_stored, response_id_of
from rwkv_web.serving.options import OptionReader, listed, unsupported
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.limits import MAX_MESSAGES, check_length

THOUGHT_ID_PREFIX = "rs"

_ROLES = ("user", "assistant", "system", "developer")
# For each type of content part that holds text: the key of that text.
_TEXT_PARTS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


class Conversation:
    """A chat that grows by items. The items of one reply make one message."""

    def __init__(self, store: ResponseStore) -> None:
        self.messages: list[Json] = []
        self.follows = ""  # the id of the last stored response that it holds
        self._store = store
        self._added_characters = 0
        self._reply: Json = {}  # the last message of the assistant's
        self._open_call_ids: set[str] = set()  # of that message, while outputs may follow it
        self._referred_items: dict[str, Json] = {}  # the output of each response that is named

    def resume(self, response_id: str) -> None:
        """Start from the end of a stored response."""
        self.messages = self._store.messages(response_id, "previous_response_id")
        self.follows = response_id
        if self.messages and self.messages[-1]["role"] == "assistant":
            self._reply = self.messages[-1]
            self._open_call_ids = {call["id"] for call in self._reply.get("tool_calls", ())}

    def add_input(self, request: OptionReader) -> Pausable[None]:
        """Add a request's `input`, after which the model must have something to answer."""
        given = request.take("input", [] if self.follows else None)
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        items = listed("input", given, "a string or a list of items", MAX_MESSAGES)
        for index, item in enumerate(items):
            self._add_item(request.reader_for(item, f"input[{index}]"))
            yield
        if self.messages and self.messages[-1].get("tool_calls"):
            message = "The input ends with a function_call. Add its function_call_output."
            raise OptionError(message, option="input")

    def add_output(self, items: list[Json]) -> None:
        """Add the model's reply. It continues a last message that is the assistant's."""
        for item in items:
            if item["type"] == "message":
                self._current_reply()["content"] += item["content"][0]["text"]
            elif item["type"] == "function_call":
                self._add_call(item["call_id"], item["name"], item["arguments"])

    def _add_item(self, item: OptionReader) -> None:
        is_reference = item.has("id") and not item.has("role")
        kind = item.text("type", "item_reference" if is_reference else "message")
        if kind == "reasoning":  # a history leaves out thoughts
            return
        if kind == "item_reference":
            self._read_reference(item)
        elif kind == "message":
            self._read_message(item)
        elif kind == "function_call":
            self._read_call(item)
        elif kind == "function_call_output":
            self._read_call_output(item)
        else:
            why = f"it is {kind[:80]}, and the model reads only messages and function calls."
            raise unsupported(item.path("type"), why)
        item.ignore("id", "status")
        item.finish()

    def _read_reference(self, reference: OptionReader) -> None:
        wanted = reference.text("id")
        if wanted.startswith(f"{THOUGHT_ID_PREFIX}_"):
            return
        self.follows = response_id_of(wanted)
        if wanted not in self._referred_items:
            output = self._store.response(self.follows, reference.path("id"))["output"]
            self._referred_items |= {item["id"]: item for item in output}
        if wanted not in self._referred_items:
            raise not_stored(wanted, reference.path("id"))
        self._add_item(OptionReader(self._referred_items[wanted]))

    def _read_message(self, item: OptionReader) -> None:
        role = item.choice("role", None, _ROLES)
        text = self._counted(_read_text(item, "content"))
        item.ignore("phase")
        if role == "assistant":
            reply = self._current_reply()
            reply["content"] = f"{reply['content']}\n{text}" if reply["content"] else text
        else:
            self.messages.append({"role": role, "content": text})
            self._open_call_ids = set()

    def _read_call(self, item: OptionReader) -> None:
        _require_direct_call(item)
        item.ignore("async", "parsed_arguments")
        name = self._counted(item.text("name"))
        self._add_call(item.text("call_id"), name, self._counted(item.text("arguments")))

    def _read_call_output(self, item: OptionReader) -> None:
        _require_direct_call(item)
        item.ignore("name")
        call_id = item.text("call_id")
        if call_id not in self._open_call_ids:
            path = item.path("call_id")
            raise OptionError(f"{path} is not that of a function_call just before it.", option=path)
        text = self._counted(_read_text(item, "output"))
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _add_call(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
        self._current_reply().setdefault("tool_calls", []).append(call)
        self._open_call_ids.add(call_id)

    def _current_reply(self) -> Json:
        """The assistant's message at the end of the chat, which is added if there is none."""
        if not self.messages or self.messages[-1] is not self._reply:
            self._reply = {"role": "assistant", "content": ""}
            self._open_call_ids = set()
            self.messages.append(self._reply)
        return self._reply

    def _counted(self, text: str) -> str:
        """The text, if the input is still within its limit. A short reference may name a lot."""
        self._added_characters += len(text)
        check_length("input", self._added_characters)
        return text


def _require_direct_call(item: OptionReader) -> None:
    require_neutral(item, "caller", {"type": "direct"})
    require_neutral(item, "namespace", "")


def _read_text(item: OptionReader, key: str) -> str:
    """A string, or the text of a list of content parts."""
    content = item.take(key)
    if isinstance(content, str):
        return content
    path = item.path(key)
    texts = []
    for entry in listed(path, content, "a string or a list of text parts", MAX_MESSAGES):
        part = item.reader_for(entry, f"{path}[]")
        kind = part.text("type")
        if kind not in _TEXT_PARTS:
            raise unsupported(
                f"{path}[]", f"its type is {kind[:80]}, and the model reads only text."
            )
        texts.append(part.text(_TEXT_PARTS[kind]))
        part.ignore("annotations", "logprobs", "parsed", "prompt_cache_breakpoint")
        part.finish()
    return "\n".join(texts)
