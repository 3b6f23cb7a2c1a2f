"""The reply to a chat request, with its thought, its text and its tool calls apart."""

from rwkv_web.serving.generation import Delta, Generation
from rwkv_web.serving.replies.base import Json, Reply, new_id
from rwkv_web.serving.requests.chat import ChatTurn
from rwkv_web.text.streaming import ReplySplitter
from rwkv_web.text.tool_calls import CallPart, CallSplitter


class _MessageBuilder:
    """Turns one choice's text into the `delta` of each of its chunks."""

    def __init__(self, turn: ChatTurn) -> None:
        tools = turn.constraints.tools
        self._is_verbatim = turn.constraints.format.regex is not None  # a match keeps its spaces
        self._returns_thought = turn.returns_thought
        self._uses_function_call = tools.is_legacy
        self._thought_splitter = ReplySplitter(turn.prompt.written, self._is_verbatim)
        self._call_splitter = CallSplitter() if tools.allowed else None
        self._has_sent_role = False

    def fields(self, delta: Delta) -> Json:
        """What this delta adds to the message. It may be nothing."""
        thought, answer = self._split_thought(delta)
        calls: list[CallPart] = []
        if self._call_splitter is not None:
            answer, calls = self._call_splitter.push(answer)
            if delta.finish_reason:
                answer += self._call_splitter.flush()

        fields: Json = {}
        if not self._has_sent_role:
            self._has_sent_role = True
            fields = {"role": "assistant", "content": ""}
        if thought and self._returns_thought:
            fields["reasoning_content"] = thought
        if answer:
            fields["content"] = answer
        if calls and self._uses_function_call:
            fields["function_call"] = _function_delta(calls[0])  # its grammar allows only one
        elif calls:
            fields["tool_calls"] = [_tool_call_delta(part) for part in calls]
        return fields

    def finish_reason(self, reason: str | None) -> str | None:
        has_called = self._call_splitter is not None and self._call_splitter.count > 0
        if reason != "stop" or not has_called:
            return reason
        return "function_call" if self._uses_function_call else "tool_calls"

    def _split_thought(self, delta: Delta) -> tuple[str, str]:
        if not delta.finish_reason:
            return self._thought_splitter.push(delta.text)
        text = delta.text
        if delta.finish_reason == "stop" and not self._is_verbatim:
            # The model began the next turn with these line ends, and then ended its text.
            text = text.rstrip("\n")
        thought, answer = self._thought_splitter.push(text)
        last_thought, last_answer = self._thought_splitter.flush()
        return thought + last_thought, answer + last_answer


class ChatReply(Reply):
    """OpenAI's `chat.completion`."""

    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self, generation: Generation, model_name: str, warnings: list[str], turn: ChatTurn
    ) -> None:
        super().__init__(generation, model_name, warnings)
        self._builders = [_MessageBuilder(turn) for _ in range(generation.choice_count)]

    def _body(self, delta: Delta) -> Json | None:
        fields = self._builders[delta.choice].fields(delta)
        return {"delta": fields} if fields else None

    def _empty_body(self) -> Json:
        return {"delta": {}}

    def _finish_reason(self, delta: Delta) -> str | None:
        return self._builders[delta.choice].finish_reason(delta.finish_reason)

    def _join_bodies(self, choices: list[Json]) -> Json:
        deltas = [choice["delta"] for choice in choices]
        message: Json = {"role": "assistant", "content": _join_text(deltas, "content")}
        thought = _join_text(deltas, "reasoning_content")
        if thought:
            message["reasoning_content"] = thought
        tool_calls = _join_tool_calls(deltas)
        if tool_calls:
            message |= {"content": None, "tool_calls": tool_calls}
        parts = [delta["function_call"] for delta in deltas if "function_call" in delta]
        if parts:
            function = {"name": parts[0]["name"], "arguments": _join_text(parts, "arguments")}
            message |= {"content": None, "function_call": function}
        return {"message": message}


def _function_delta(part: CallPart) -> Json:
    """The first part of a call has its name, and every part has more of its arguments."""
    if part.name is None:
        return {"arguments": part.arguments}
    return {"name": part.name, "arguments": part.arguments}


def _tool_call_delta(part: CallPart) -> Json:
    function = _function_delta(part)
    if part.name is None:
        return {"index": part.number, "function": function}
    return {"index": part.number, "id": new_id("call_"), "type": "function", "function": function}


def _join_text(parts: list[Json], key: str) -> str:
    return "".join(part.get(key, "") for part in parts)


def _join_tool_calls(deltas: list[Json]) -> list[Json]:
    calls: list[Json] = []
    for delta in deltas:
        for part in delta.get("tool_calls", ()):
            if "id" in part:
                calls.append({"id": part["id"], "type": part["type"], "function": part["function"]})
            else:
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
    return calls
