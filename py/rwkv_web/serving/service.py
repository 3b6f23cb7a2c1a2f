"""The calls that users make, in OpenAI's shapes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from rwkv_web.errors import OptionError
from rwkv_web.runtime import Runner, State
from rwkv_web.serving import requests
from rwkv_web.serving.cache import Origin, PrefixCache
from rwkv_web.serving.chat_states import read_chat_state, write_chat_state
from rwkv_web.serving.generation import Generation
from rwkv_web.serving.options import OptionReader, integer
from rwkv_web.serving.prompts import chat_keys, plan_chat, plan_tokens
from rwkv_web.serving.replies import ChatReply, CompletionReply, CountedLogprobsReply
from rwkv_web.text.templates import TEMPLATES, THINKING, render_chat
from rwkv_web.text.tokenizers import Tokenizer, utf8

if TYPE_CHECKING:
    from rwkv_web.text.constraint import Masks

_KEPT_SCHEMAS = 4


@dataclass(frozen=True)
class Endpoint:
    """`await create(**request)` gives a dictionary, or with stream=True an async generator."""

    _answer: Callable[..., Awaitable[Any]]

    async def create(self, /, *unnamed: object, **request: Any) -> Any:
        if unnamed:
            raise OptionError("Give the request as keyword arguments, as in create(**request).")
        return await self._answer(**request)


@dataclass(frozen=True)
class Chat:
    completions: Endpoint


class Service:
    """`tokenizer` is called when text is first needed; `metadata` is the checkpoint's."""

    def __init__(
        self,
        runner: Runner,
        tokenizer: Callable[[], Awaitable[Tokenizer]],
        model_name: str,
        metadata: Mapping[str, str],
        cache_bytes: int | None = None,
    ) -> None:
        self._runner = runner
        self._load_tokenizer = tokenizer
        self._loaded_tokenizer: Tokenizer | None = None
        self._model_name = model_name
        self._masks: dict[str, Masks] = {}
        self._generations: WeakSet[Generation] = WeakSet()
        stored = requests.read_model_defaults(metadata)
        self._completion_defaults = requests.COMPLETION_DEFAULTS | stored
        self.defaults = requests.CHAT_DEFAULTS | stored
        self.cache = PrefixCache(runner.initial_state.nbytes, cache_bytes)
        # Of all that gives a state its meaning, and of the same but for the initial state.
        self.fingerprint = self.bare_fingerprint = ""
        self.completions = Endpoint(self._complete)
        self.chat = Chat(Endpoint(self._chat))
        self.embeddings = Endpoint(self._embed)

    def interrupt(self) -> None:
        for generation in self._generations:
            generation.interrupt()

    async def export_chat_state(self, /, messages: object, **given: Any) -> bytes | None:
        """The state before this history's last reply, written or still to come, if it is cached."""
        options = OptionReader(given)
        template, thinking = self._read_template(options)
        state = self._runner.checked(options.take("state"))
        options.finish()
        prompt = render_chat(requests.read_messages(messages), TEMPLATES[template], thinking)
        keys = chat_keys(prompt, await self._tokenizer())
        origin = self._origin(state)
        if not keys or (entry := origin.get(keys[-1])) is None:
            return None
        return write_chat_state(keys[-1], entry, origin.fingerprint)

    async def import_chat_state(self, data: bytes, state: State | None = None) -> bool:
        """Put an exported state back. False if another model made it, or the cache is too small."""
        origin = self._origin(self._runner.checked(state))
        stored = read_chat_state(data, origin.fingerprint)
        return stored is not None and origin.put(*stored)

    async def _chat(self, /, **given: Any) -> Any:
        options = OptionReader(given)
        messages = requests.read_messages(options.take("messages"))
        template, thinking = self._read_template(options)
        request = requests.read_request(options, self.defaults, self._runner.spec.outputs)
        state = self._runner.checked(options.take("state"))
        options.finish()
        if request.schema is None:
            stops = (*request.stops, *(stop.encode() for stop in TEMPLATES[template].stops))
            request = replace(request, stops=stops)
            prompt = render_chat(messages, TEMPLATES[template], thinking)
        elif (given.get("thinking") and thinking == "full") or messages[-1].role == "assistant":
            raise OptionError(
                "response_format shapes the whole reply, so it can follow neither thinking: "
                '"full" nor a final assistant message. Leave one of them out.'
            )
        else:
            prompt = render_chat(messages, TEMPLATES[template], "off")
            if thinking != "off":  # the model may write only JSON, so the tag is finished for it
                prompt = replace(prompt, ending=f"{prompt.ending} {THINKING['quick']}>")
        tokenizer = await self._tokenizer()
        generation = Generation(
            self._runner,
            tokenizer,
            request,
            [partial(plan_chat, prompt, tokenizer)],
            partial(self._origin, state),
            self._masks_for(request.schema, tokenizer),
            before=utf8(prompt.continued[-requests.MAX_STOP_CHARACTERS :]),
        )
        self._generations.add(generation)
        return await ChatReply(generation, self._model_name, prompt.written).result()

    async def _complete(self, /, **given: Any) -> Any:
        counted = not isinstance(given.get("logprobs"), bool | None)
        if counted:
            if given.get("top_logprobs") is not None:
                raise OptionError("top_logprobs needs logprobs: true, not a count.")
            count = integer("logprobs", given["logprobs"], 0, requests.MAX_TOP_LOGPROBS)
            given |= {"logprobs": True, "top_logprobs": count}
        options = OptionReader(given)
        spec = self._runner.spec
        request = requests.read_request(options, self._completion_defaults, spec.outputs)
        prompts = requests.read_prompts(options, spec.vocab, request.choices)
        state = self._runner.checked(options.take("state"))
        options.finish()
        tokenizer = await self._tokenizer()
        generation = Generation(
            self._runner,
            tokenizer,
            request,
            [partial(plan_tokens, tokenizer.encode_prompt(text)) for text in prompts],
            partial(self._origin, state),
            self._masks_for(request.schema, tokenizer),
        )
        self._generations.add(generation)
        reply = CountedLogprobsReply if counted else CompletionReply
        return await reply(generation, self._model_name).result()

    async def _embed(self, /, **given: Any) -> dict[str, Any]:
        from rwkv_web.serving.embeddings import MAX_INPUTS, embed

        options = OptionReader(given)
        inputs = requests.read_texts(
            "input", options.take("input"), self._runner.spec.vocab, MAX_INPUTS
        )
        encoding = options.choice("encoding_format", "float", ("float", "base64"))
        options.text("model", "")
        options.text("user", "")
        options.finish()
        tokens = [
            (await self._tokenizer()).encode(entry) if isinstance(entry, str) else entry
            for entry in inputs
        ]
        count = sum(map(len, tokens))
        return {
            "object": "list",
            "model": self._model_name,
            "data": await embed(self._runner, tokens, encoding),
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def _origin(self, state: State | None) -> Origin:
        if self._runner.watched:
            return Origin(
                state or self._runner.initial_state, "", self.cache
            )  # it sees every token
        if state:
            return Origin(state, f"{state.digest}:{self.bare_fingerprint}", self.cache)
        return Origin(self._runner.initial_state, self.fingerprint, self.cache)

    def _read_template(self, options: OptionReader) -> tuple[str, str]:
        return (
            options.choice("template", self.defaults["template"], TEMPLATES),
            options.choice("thinking", self.defaults["thinking"], THINKING),
        )

    async def _tokenizer(self) -> Tokenizer:
        self._runner.check_alive()
        if self._loaded_tokenizer is None:
            self._loaded_tokenizer = await self._load_tokenizer()
        return self._loaded_tokenizer

    def _masks_for(self, schema: str | None, tokenizer: Tokenizer) -> Masks | None:
        """The masks of the last few schemas stay warm."""
        if schema is None:
            return None
        from rwkv_web.text.constraint import Masks
        from rwkv_web.text.grammar import either, start
        from rwkv_web.text.schemas import schema_rule
        from rwkv_web.text.schemas.layout import json_layout

        masks = self._masks.pop(schema, None) or Masks(
            start(either((), (b" ",), (b"\n",)) + schema_rule(schema, json_layout(False))),
            tokenizer.token_bytes[: self._runner.spec.outputs],
            tokenizer.end_ids,
        )
        self._masks[schema] = masks
        if len(self._masks) > _KEPT_SCHEMAS:
            del self._masks[next(iter(self._masks))]
        return masks
