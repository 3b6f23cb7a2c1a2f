"""From a chat's chunks to a response's output items, and to the events that announce them."""

from abc import ABC, abstractmethod
from io import StringIO

from rwkv_web.errors import OptionError
from rwkv_web.routes.http import Json
from rwkv_web.routes.responses.items import THOUGHT_ID_PREFIX
from rwkv_web.routes.responses.store import item_id
from rwkv_web.serving.requests.limits import MAX_HELD_LOGPROBS

# Alternatives included. Four closing events and the store each write them all out at once.
MAX_LOGPROBS = MAX_HELD_LOGPROBS // 5


class _Item(ABC):
    """An output item that is being written."""

    id_prefix: str

    def __init__(self, response_id: str, index: int) -> None:
        self.text = StringIO()
        self._id = item_id(self.id_prefix, response_id, index)
        self._index = index
        self._status = "in_progress"

    @abstractmethod
    def _fields(self, has_part: bool) -> Json:
        """The fields of its type. An item is announced before the part that holds its text."""

    @abstractmethod
    def _delta_event(self, text: str, logprobs: list[Json]) -> Json: ...

    @abstractmethod
    def _closing_events(self) -> list[Json]: ...

    def _opening_events(self) -> list[Json]:
        return []

    def to_json(self, has_part: bool = True) -> Json:
        return {"id": self._id, "status": self._status, **self._fields(has_part)}

    def open(self) -> list[Json]:
        return [self._item_event("added", self.to_json(has_part=False)), *self._opening_events()]

    def write(self, text: str, logprobs: list[Json]) -> Json:
        self.text.write(text)
        return self._delta_event(text, logprobs)

    def close(self, status: str) -> list[Json]:
        self._status = status
        return [*self._closing_events(), self._item_event("done", self.to_json())]

    def _item_event(self, step: str, item: Json) -> Json:
        return {"type": f"response.output_item.{step}", "output_index": self._index, "item": item}

    def _event(self, name: str, /, **fields: object) -> Json:
        place = {"item_id": self._id, "output_index": self._index}
        return {"type": f"response.{name}", **place, **fields}


class _Message(_Item):
    """The reply's text."""

    id_prefix = "msg"

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(response_id, index)
        self._logprobs: list[Json] = []

    def _part(self) -> Json:
        text, logprobs = self.text.getvalue(), list(self._logprobs)
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}

    def _fields(self, has_part: bool) -> Json:
        content = [self._part()] if has_part else []
        return {"type": "message", "role": "assistant", "content": content}

    def _opening_events(self) -> list[Json]:
        return [self._event("content_part.added", content_index=0, part=self._part())]

    def _delta_event(self, text: str, logprobs: list[Json]) -> Json:
        self._logprobs += logprobs
        if logprobs and len(self._logprobs) * (1 + len(logprobs[0]["top_logprobs"])) > MAX_LOGPROBS:
            raise OptionError(
                f"A response holds at most {MAX_LOGPROBS:,} log probabilities. Stream a chat.",
                option="top_logprobs",
            )
        return self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs)

    def _closing_events(self) -> list[Json]:
        part = self._part()
        whole = {"text": part["text"], "logprobs": part["logprobs"]}
        return [
            self._event("output_text.done", content_index=0, **whole),
            self._event("content_part.done", content_index=0, part=part),
        ]


class _Thought(_Item):
    """The reply's thought, as a reasoning item's content."""

    id_prefix = THOUGHT_ID_PREFIX
    _list_name = "content"  # of the item's list of parts
    _part_type = "reasoning_text"
    _part_event = "content_part"
    _text_event = "reasoning_text"

    def _part(self) -> Json:
        return {"type": self._part_type, "text": self.text.getvalue()}

    def _fields(self, has_part: bool) -> Json:
        parts = [self._part()] if has_part else []
        return {"type": "reasoning", "summary": [], self._list_name: parts}

    def _opening_events(self) -> list[Json]:
        return [self._event_of_part(f"{self._part_event}.added", part=self._part())]

    def _delta_event(self, text: str, logprobs: list[Json]) -> Json:
        return self._event_of_part(f"{self._text_event}.delta", delta=text)

    def _closing_events(self) -> list[Json]:
        return [
            self._event_of_part(f"{self._text_event}.done", text=self.text.getvalue()),
            self._event_of_part(f"{self._part_event}.done", part=self._part()),
        ]

    def _event_of_part(self, name: str, **fields: object) -> Json:
        return self._event(name, **fields) | {f"{self._list_name}_index": 0}


class _Summary(_Thought):
    """The whole thought as a reasoning item's summary, which is all that some clients show."""

    _list_name = "summary"
    _part_type = "summary_text"
    _part_event = "reasoning_summary_part"
    _text_event = "reasoning_summary_text"


class _Call(_Item):
    """A function call. Its text is its arguments."""

    id_prefix = "fc"

    def __init__(self, response_id: str, index: int, call_id: str, name: str) -> None:
        super().__init__(response_id, index)
        self._call_id = call_id
        self._name = name

    def _fields(self, has_part: bool) -> Json:
        return {
            "type": "function_call",
            "call_id": self._call_id,
            "name": self._name,
            "arguments": self.text.getvalue(),
        }

    def _delta_event(self, text: str, logprobs: list[Json]) -> Json:
        return self._event("function_call_arguments.delta", delta=text)

    def _closing_events(self) -> list[Json]:
        arguments = self.text.getvalue()
        return [self._event("function_call_arguments.done", name=self._name, arguments=arguments)]


class Output:
    """The output of one response. Only its last item is open."""

    def __init__(self, response_id: str, thought_as_summary: bool) -> None:
        self._response_id = response_id
        self._thought_class = _Summary if thought_as_summary else _Thought
        self._items: list[_Item] = []
        self._held_logprobs: list[Json] = []  # of tokens whose text has not been shown yet

    @property
    def thought(self) -> str:
        return "".join(item.text.getvalue() for item in self._items if isinstance(item, _Thought))

    def to_json(self) -> list[Json]:
        return [item.to_json() for item in self._items]

    def add(self, choice: Json) -> list[Json]:
        """Take the choice of a chat's chunk. Returns the events for it."""
        delta = choice["delta"]
        logprobs = self._held_logprobs
        if choice["logprobs"]:
            logprobs += choice["logprobs"]["content"]
        events = []
        if delta.get("reasoning_content"):
            events += self._write(self._thought_class, delta["reasoning_content"], [])
            self._held_logprobs = []
        if delta.get("content"):
            events += self._write(_Message, delta["content"], logprobs)
            self._held_logprobs = []
        for part in delta.get("tool_calls", ()):
            events += self._write_call(part)
            self._held_logprobs = []
        return events

    def finish(self, status: str) -> list[Json]:
        """The events that close the last item. A reply of nothing is an empty message."""
        events = []
        has_answer = any(not isinstance(item, _Thought) for item in self._items)
        if not has_answer and status == "completed":
            events += self._open(_Message(self._response_id, len(self._items)))
        if self._items:
            events += self._items[-1].close(status)
        return events

    def _write(
        self, item_class: type[_Message | _Thought], text: str, logprobs: list[Json]
    ) -> list[Json]:
        events = []
        if not self._items or not isinstance(self._items[-1], item_class):
            events += self._open(item_class(self._response_id, len(self._items)))
        return [*events, self._items[-1].write(text, logprobs)]

    def _write_call(self, part: Json) -> list[Json]:
        function = part["function"]
        events = []
        if "id" in part:
            call = _Call(self._response_id, len(self._items), part["id"], function["name"])
            events += self._open(call)
        if function["arguments"]:
            events.append(self._items[-1].write(function["arguments"], []))
        return events

    def _open(self, item: _Item) -> list[Json]:
        closing = self._items[-1].close("completed") if self._items else []
        self._items.append(item)
        return [*closing, *item.open()]
