"""The calls that users make, in OpenAI's shapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from rwkv_web.backends.base import checked_progress
from rwkv_web.errors import OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import State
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
from rwkv_web.text.tokenizers import utf8

if TYPE_CHECKING:
    from rwkv_web.text.constraint import Masks

_KEPT_FORMS = 4


class Service:
    """Answers requests with whichever model is loaded when each one comes."""

    def __init__(
        self, current_model: Callable[[], LoadedModel], cache_bytes: int | None = None
    ) -> None:
        model = current_model()
        self._current_model = current_model
        self._masks: dict[ReplyForm, tuple[Masks, list[str]]] = {}
        self._generations: WeakSet[Generation] = WeakSet()
        self.cache = PrefixCache(model.runner.initial_state.nbytes, cache_bytes)
        self.completions = Completions(self._complete)
        self.chat = Chat(ChatCompletions(self._chat))
        self.embeddings = Embeddings(self._embed)

    @property
    def defaults(self) -> dict[str, Any]:
        """The options of a chat request that gives none."""
        return requests.CHAT_DEFAULTS | self._current_model().defaults

    def interrupt(self) -> None:
        for generation in self._generations:
            generation.interrupt()

    async def export_chat_state(self, /, messages: object, **given: Any) -> bytes | None:
        """The state before this history's last reply, written or still to come, if it is cached."""
        model = self._current_model()
        options = OptionReader(given | {"messages": messages})
        prompt = read_chat(options, self.defaults).prompt
        state = model.checked_state(options.take("state"))
        options.finish()
        keys = chat_keys(prompt, model.require_tokenizer())
        origin = self._origin(model, state)
        if not keys or (entry := origin.get(keys[-1])) is None:
            return None
        return write_chat_state(keys[-1], entry, model.fingerprint_from(origin.state))

    async def import_chat_state(self, data: bytes, state: State | None = None) -> bool:
        """Put an exported state back. False if another model made it, or the cache is too small."""
        model = self._current_model()
        origin = self._origin(model, model.checked_state(state))
        stored = read_chat_state(data, model.fingerprint_from(origin.state), origin.fingerprint)
        return stored is not None and origin.put(*stored)

    async def _chat(self, /, **given: Any) -> Any:
        model = self._current_model()
        options = OptionReader(given)
        turn = read_chat(options, self.defaults)
        request = requests.read_request(options, self.defaults, model.spec.outputs)
        state, progress = model.checked_state(options.take("state")), options.take("on_progress")
        options.finish()
        if turn.is_begun:
            raise OptionError(
                "response_format and tools shape the whole reply, so they cannot continue a final "
                "assistant message. Leave one of them out."
            )
        prompt, tokenizer = turn.prompt, model.require_tokenizer()
        masks, warnings = self._masks_for(turn.form, request.stops, model)
        request = replace(request, stops=(*request.stops, *turn.stops))
        generation = PromptGeneration(
            model.runner,
            tokenizer,
            request,
            [partial(plan_chat, prompt, tokenizer)],
            partial(self._origin, model, state),
            masks,
            before=utf8(prompt.continued[-requests.MAX_STOP_CHARACTERS :]),
            progress=None if progress is None else checked_progress(progress),
        )
        self._generations.add(generation)
        return await ChatReply(generation, model.name, warnings, turn).result()

    async def _complete(self, /, **given: Any) -> Any:
        counted = not isinstance(given.get("logprobs"), bool | None)
        if counted:
            if given.get("top_logprobs") is not None:
                raise OptionError("top_logprobs needs logprobs: true, not a count.")
            count = integer("logprobs", given["logprobs"], 0, requests.MAX_TOP_LOGPROBS)
            given |= {"logprobs": True, "top_logprobs": count}
        model = self._current_model()
        options = OptionReader(given)
        spec = model.spec
        request = requests.read_request(
            options, requests.COMPLETION_DEFAULTS | model.defaults, spec.outputs
        )
        prompts = requests.read_prompts(options, spec.vocab, request.choices)
        echo, form = options.flag("echo"), read_form(options)
        state = model.checked_state(options.take("state"))
        options.finish()
        tokenizer = model.require_tokenizer()
        masks, warnings = self._masks_for(form, request.stops, model)
        encoded = list(map(tokenizer.encode_prompt, prompts))
        texts = (text if isinstance(text, str) else tokenizer.decode(text) for text in prompts)
        generation = PromptGeneration(
            model.runner,
            tokenizer,
            request,
            [partial(plan_tokens, tokens) for tokens in encoded],
            partial(self._origin, model, state),
            masks,
            echoed=list(zip(texts, encoded, strict=True)) if echo else [],
        )
        self._generations.add(generation)
        reply = CountedLogprobsReply if counted else CompletionReply
        return await reply(generation, model.name, warnings).result()

    async def _embed(self, /, **given: Any) -> Any:
        from rwkv_web.serving.embeddings import MAX_INPUTS, embed

        model = self._current_model()
        options = OptionReader(given)
        inputs = requests.read_texts("input", options.take("input"), model.spec.vocab, MAX_INPUTS)
        encoding = options.choice("encoding_format", "float", ("float", "base64"))
        options.text("model", "")
        options.text("user", "")
        options.finish()
        tokens = [
            model.require_tokenizer().encode(entry) if isinstance(entry, str) else entry
            for entry in inputs
        ]
        count = sum(map(len, tokens))
        reply = {
            "object": "list",
            "model": model.name,
            "data": await embed(model.runner, tokens, encoding),
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }
        return with_attributes(reply)

    def _origin(self, model: LoadedModel, state: State | None) -> Origin:
        runner = model.runner
        if runner.has_python_hooks:  # a hook sees every token, so nothing is cached
            return Origin(state or runner.initial_state, "", self.cache)
        if state:
            return Origin(state, model.fingerprint_from(state), self.cache)
        return Origin(runner.initial_state, model.fingerprints.with_initial_state, self.cache)

    def _masks_for(
        self, form: ReplyForm, stops: tuple[bytes, ...], model: LoadedModel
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
            tokenizer = model.require_tokenizer()
            token_bytes = tokenizer.token_bytes[: model.spec.outputs]
            kept = Masks(start, token_bytes, tokenizer.end_ids), warnings
        self._masks[form] = kept
        if len(self._masks) > _KEPT_FORMS:
            del self._masks[next(iter(self._masks))]
        return kept
