"""The calls that users make, in OpenAI's shapes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from rwkv_web.backends.base import checked_progress
from rwkv_web.errors import OptionError
from rwkv_web.runtime import Runner, State
from rwkv_web.serving import requests
from rwkv_web.serving.cache import Origin, PrefixCache
from rwkv_web.serving.chat_states import read_chat_state, write_chat_state
from rwkv_web.serving.chats import read_chat
from rwkv_web.serving.echoes import PromptGeneration
from rwkv_web.serving.endpoints import Chat, ChatCompletions, Completions, Embeddings
from rwkv_web.serving.forms import ReplyForm, read_form
from rwkv_web.serving.generation import Generation
from rwkv_web.serving.options import OptionReader, integer
from rwkv_web.serving.prompts import chat_keys, plan_chat, plan_tokens
from rwkv_web.serving.replies import ChatReply, CompletionReply, CountedLogprobsReply
from rwkv_web.serving.results import with_attributes
from rwkv_web.text.tokenizers import Tokenizer, utf8

if TYPE_CHECKING:
    from rwkv_web.text.constraint import Masks

_KEPT_FORMS = 4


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
        self._masks: dict[ReplyForm, tuple[Masks, list[str]]] = {}
        self._generations: WeakSet[Generation] = WeakSet()
        stored = requests.read_model_defaults(metadata)
        self._completion_defaults = requests.COMPLETION_DEFAULTS | stored
        self.defaults = requests.CHAT_DEFAULTS | stored
        self.cache = PrefixCache(runner.initial_state.nbytes, cache_bytes)
        # Of all that gives a state its meaning, and of the same but for the initial state.
        self.fingerprint = self.bare_fingerprint = ""
        self.completions = Completions(self._complete)
        self.chat = Chat(ChatCompletions(self._chat))
        self.embeddings = Embeddings(self._embed)

    def interrupt(self) -> None:
        for generation in self._generations:
            generation.interrupt()

    async def export_chat_state(self, /, messages: object, **given: Any) -> bytes | None:
        """The state before this history's last reply, written or still to come, if it is cached."""
        options = OptionReader(given | {"messages": messages})
        prompt = read_chat(options, self.defaults).prompt
        state = self._runner.checked(options.take("state"))
        options.finish()
        keys = chat_keys(prompt, await self._tokenizer())
        origin = self._origin(state)
        if not keys or (entry := origin.get(keys[-1])) is None:
            return None
        return write_chat_state(keys[-1], entry, self.identity(origin.state))

    async def import_chat_state(self, data: bytes, state: State | None = None) -> bool:
        """Put an exported state back. False if another model made it, or the cache is too small."""
        origin = self._origin(self._runner.checked(state))
        stored = read_chat_state(data, self.identity(origin.state), origin.fingerprint)
        return stored is not None and origin.put(*stored)

    async def _chat(self, /, **given: Any) -> Any:
        options = OptionReader(given)
        turn = read_chat(options, self.defaults)
        request = requests.read_request(options, self.defaults, self._runner.spec.outputs)
        state, progress = self._runner.checked(options.take("state")), options.take("on_progress")
        options.finish()
        if turn.is_begun:
            raise OptionError(
                "response_format and tools shape the whole reply, so they cannot continue a final "
                "assistant message. Leave one of them out."
            )
        prompt, tokenizer = turn.prompt, await self._tokenizer()
        masks, warnings = self._masks_for(turn.form, request.stops, tokenizer)
        request = replace(request, stops=(*request.stops, *turn.stops))
        generation = PromptGeneration(
            self._runner,
            tokenizer,
            request,
            [partial(plan_chat, prompt, tokenizer)],
            partial(self._origin, state),
            masks,
            before=utf8(prompt.continued[-requests.MAX_STOP_CHARACTERS :]),
            progress=None if progress is None else checked_progress(progress),
        )
        self._generations.add(generation)
        return await ChatReply(generation, self._model_name, warnings, turn).result()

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
        echo, form = options.flag("echo"), read_form(options)
        state = self._runner.checked(options.take("state"))
        options.finish()
        tokenizer = await self._tokenizer()
        masks, warnings = self._masks_for(form, request.stops, tokenizer)
        encoded = list(map(tokenizer.encode_prompt, prompts))
        texts = (text if isinstance(text, str) else tokenizer.decode(text) for text in prompts)
        generation = PromptGeneration(
            self._runner,
            tokenizer,
            request,
            [partial(plan_tokens, tokens) for tokens in encoded],
            partial(self._origin, state),
            masks,
            echoed=list(zip(texts, encoded, strict=True)) if echo else [],
        )
        self._generations.add(generation)
        reply = CountedLogprobsReply if counted else CompletionReply
        return await reply(generation, self._model_name, warnings).result()

    async def _embed(self, /, **given: Any) -> Any:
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
        reply = {
            "object": "list",
            "model": self._model_name,
            "data": await embed(self._runner, tokens, encoding),
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }
        return with_attributes(reply)

    def identity(self, start: State) -> str:
        """Of the model from this state, whether that is its initial one or a request's."""
        return f"{start.digest}:{self.bare_fingerprint}"

    def _origin(self, state: State | None) -> Origin:
        if self._runner.watched:  # a hook sees every token
            return Origin(state or self._runner.initial_state, "", self.cache)
        if state:
            return Origin(state, self.identity(state), self.cache)
        return Origin(self._runner.initial_state, self.fingerprint, self.cache)

    async def _tokenizer(self) -> Tokenizer:
        self._runner.check_alive()
        if self._loaded_tokenizer is None:
            self._loaded_tokenizer = await self._load_tokenizer()
        return self._loaded_tokenizer

    def _masks_for(
        self, form: ReplyForm, stops: tuple[bytes, ...], tokenizer: Tokenizer
    ) -> tuple[Masks | None, list[str]]:
        """With the warnings about the form's schemas. The masks of the last few stay warm."""
        if form.is_free:
            return None, []
        if stops:
            raise OptionError("stop could cut a call or response_format short. Leave one out.")
        from rwkv_web.serving.grammars import compile_form
        from rwkv_web.text.constraint import Masks

        if (kept := self._masks.pop(form, None)) is None:
            start, warnings = compile_form(form)
            token_bytes = tokenizer.token_bytes[: self._runner.spec.outputs]
            kept = Masks(start, token_bytes, tokenizer.end_ids), warnings
        self._masks[form] = kept
        if len(self._masks) > _KEPT_FORMS:
            del self._masks[next(iter(self._masks))]
        return kept
