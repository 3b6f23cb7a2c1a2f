"""The handler of `POST /v1/responses`. A whole response is the last event of its stream."""

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from rwkv_web.errors import OptionError
from rwkv_web.routes.http import Json, NamedEvents, error_reply
from rwkv_web.routes.models import ServedModel
from rwkv_web.routes.responses.items import Conversation
from rwkv_web.routes.responses.options import read_options, with_own_names
from rwkv_web.routes.responses.output import Output
from rwkv_web.routes.responses.store import ResponseStore, new_response_id
from rwkv_web.serving.cache import PinnedStates
from rwkv_web.serving.options import IgnoredOptions, OptionReader
from rwkv_web.serving.replies import ReplyStream
from rwkv_web.serving.replies.base import timestamp


async def create_response(
    store: ResponseStore, request: Json, model: ServedModel
) -> Json | NamedEvents:
    """The response to a request, or its stream of events."""
    run = _Run(store, request, model)
    chunks = await run.start()
    if run.options.stream:
        return NamedEvents(_numbered(run.events_or_failure(chunks)))
    async with aclosing(run.events(chunks)) as events:
        async for _ in events:
            pass
    return run.response


class _Run:
    """The making of one response."""

    def __init__(self, store: ResponseStore, request: Json, model: ServedModel) -> None:
        self._store = store
        self._model = model
        self._ignored = IgnoredOptions()
        self._conversation = Conversation(store)
        self._states = PinnedStates()
        self._input = OptionReader({"input": request.get("input")}, ignored=self._ignored)

        reader = OptionReader(request, ignored=self._ignored)
        reader.ignore("input")
        previous_id = reader.text("previous_response_id", "")
        self.options = read_options(reader)
        if previous_id:
            self._conversation.resume(previous_id)
        self.response: Json = {
            "id": new_response_id(),
            "object": "response",
            "created_at": timestamp(),
            "model": model.name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "previous_response_id": previous_id or None,
            **self.options.repeated,
        }
        self._output = Output(self.response["id"], self.options.thought_as_summary)

    async def start(self) -> ReplyStream:
        """Check the input and the chat's options. Returns the chat's chunks, still unwritten."""
        service = self._model.engine.service
        await service.work.run(self._conversation.add_input(self._input))
        self._add_warnings(self._ignored.warnings() + self.options.warnings)
        messages = self._conversation.messages
        if self.response["instructions"]:
            messages = [{"role": "system", "content": self.response["instructions"]}, *messages]
        if not messages:
            raise OptionError("The input is empty. Give at least one message.", option="input")

        self._states = self._store.states_after(self._conversation.follows)
        context = self._model.context
        if self.response["store"] or self._conversation.follows:
            context = replace(context, pinned=self._states)
        try:
            chat = self.options.chat | {"messages": messages}
            chunks: ReplyStream = await service.answer_chat(chat, context)
        except OptionError as refusal:
            raise with_own_names(refusal) from None
        return chunks

    async def events(self, chunks: ReplyStream) -> AsyncGenerator[Json]:
        """Write the response. It is stored before the last event says that it has ended."""
        finish_reason = None
        async with chunks:
            yield self._response_event("created")
            yield self._response_event("in_progress")
            async for chunk in chunks:
                self._add_warnings(chunk.get("warnings", []))
                for choice in chunk["choices"]:
                    finish_reason = choice["finish_reason"]
                    for event in self._output.add(choice):
                        yield event
                if chunk["usage"]:
                    self.response["usage"] = await self._usage(chunk["usage"])

        status = "completed" if finish_reason in ("stop", "tool_calls") else "incomplete"
        closing_events = self._output.finish(status)
        self.response |= {"status": status, "output": self._output.to_json()}
        if status == "completed":
            self.response["completed_at"] = int(time.time())
        if finish_reason == "length":
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        if self.response["store"]:
            self._save()
        for event in closing_events:
            yield event
        yield self._response_event(status)

    async def events_or_failure(self, chunks: ReplyStream) -> AsyncGenerator[Json]:
        """The events of a stream, whose HTTP status has been sent by the time that it can fail."""
        try:
            async with aclosing(self.events(chunks)) as events:
                async for event in events:
                    yield event
        except Exception as failure:
            error = json.loads(str(error_reply(failure).body))["error"]
            # OpenAI documents these fields on the event, and its clients look under `error`.
            yield error | {"type": "error", "error": error}
            self.response |= {
                "status": "failed",
                "error": {"code": "server_error", "message": error["message"]},
                "output": self._output.to_json(),
            }
            yield self._response_event("failed")

    def _response_event(self, name: str) -> Json:
        return {"type": f"response.{name}", "response": dict(self.response)}

    def _add_warnings(self, warnings: list[str]) -> None:
        if warnings:
            self.response["warnings"] = [*self.response.get("warnings", []), *warnings]

    async def _usage(self, chat_usage: Json) -> Json:
        """A chat's usage under this API's names. The thought's tokens are counted from its text."""
        engine = self._model.engine
        thought = self._output.thought
        thought_tokens = 0
        if thought:
            encoding = engine.loaded.require_tokenizer().encode_pausably(thought)
            thought_tokens = len(await engine.service.work.run(encoding))
        output_tokens = chat_usage["completion_tokens"]
        return {
            "input_tokens": chat_usage["prompt_tokens"],
            "input_tokens_details": chat_usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
            "output_tokens": output_tokens,
            "output_tokens_details": {"reasoning_tokens": min(thought_tokens, output_tokens)},
            "total_tokens": chat_usage["total_tokens"],
        }

    def _save(self) -> None:
        conversation = self._conversation
        conversation.add_output(self.response["output"])
        self.response["store"] = self._store.add(
            self.response, conversation.messages, self._states, conversation.follows
        )


async def _numbered(events: AsyncGenerator[Json]) -> AsyncGenerator[Json]:
    numbers = count()
    async with aclosing(events):
        async for event in events:
            yield event | {"sequence_number": next(numbers)}
