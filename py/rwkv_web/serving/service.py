"""The service that answers chat, completion and embedding requests."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

from rwkv_web.backends.base import checked_progress
from rwkv_web.cooperative import Pausable, WorkQueue
from rwkv_web.errors import Option, OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.loaded.loading import with_request_lora
from rwkv_web.runtime import State
from rwkv_web.serving.cache import CacheScope, PrefixCache, checkpoint_key
from rwkv_web.serving.chat_states import read_chat_state, write_chat_state
from rwkv_web.serving.context import RequestContext
from rwkv_web.serving.embeddings import embed
from rwkv_web.serving.endpoints import Chat, ChatCompletions, Completions, Embeddings
from rwkv_web.serving.generation import Echo, Generation, Prompt, StopRules
from rwkv_web.serving.generation.mask_cache import MaskCache
from rwkv_web.serving.options import IgnoredOptions, OptionReader, unsupported
from rwkv_web.serving.prompts import chat_keys, plan_chat, plan_tokens
from rwkv_web.serving.replies import (
    ChatReply,
    CompletionReply,
    LegacyLogprobsReply,
    with_attributes,
)
from rwkv_web.serving.requests.chat import ChatTurn, read_chat
from rwkv_web.serving.requests.compatibility import translate_embedding, translate_generation
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.serving.requests.defaults import Defaults
from rwkv_web.serving.requests.embedding import read_embedding_options
from rwkv_web.serving.requests.formats import read_response_format
from rwkv_web.serving.requests.generation import (
    GenerationOptions,
    read_generation_options,
    read_legacy_logprobs,
    read_logprobs,
)
from rwkv_web.serving.requests.limits import check_held_logprobs, check_length
from rwkv_web.serving.requests.parameters import CHAT_DEFAULTS, COMPLETION_DEFAULTS
from rwkv_web.serving.requests.texts import TextOrTokens, read_prompts
from rwkv_web.text.tokenizers import Tokenizer


class Service:
    """Answers requests with whichever model is loaded when each one comes.

    A request is checked in full before any work starts, so a stream that has begun is not refused.
    """

    def __init__(
        self,
        current_model: Callable[[], LoadedModel],
        cache_bytes: int | None = None,
        shared_cache: PrefixCache | None = None,
    ) -> None:
        self._current_model = current_model
        self._masks = MaskCache()
        self._generations: WeakSet[Generation] = WeakSet()
        self._interruptions = 0
        self.work = WorkQueue()  # for tokenizing and compiling grammars
        if shared_cache is None:
            self.cache = PrefixCache(current_model().runner.initial_state.nbytes, cache_bytes)
        else:
            self.cache = shared_cache
        self.completions = Completions(self.answer_completion)
        self.chat = Chat(ChatCompletions(self.answer_chat))
        self.embeddings = Embeddings(self.answer_embedding)

    @property
    def defaults(self) -> dict[str, Any]:
        """The options of a chat request that gives none."""
        return CHAT_DEFAULTS | self._current_model().defaults

    def interrupt(self) -> None:
        """End every reply in progress, with the finish reason "abort"."""
        self._interruptions += 1
        for generation in self._generations:
            generation.interrupt()

    async def answer_chat(self, request: Mapping[str, Any], context: RequestContext) -> Any:
        """The reply to a chat request, or its stream."""
        interruptions = self._interruptions
        model, request = await self._model_for(request)
        reader, ignored = _open_request(translate_generation(request), context)
        defaults = Defaults(CHAT_DEFAULTS | model.defaults, context.defaults)
        turn = read_chat(reader, defaults, context.system)
        constraints = turn.constraints
        options = read_generation_options(
            reader, defaults, model.spec.outputs, constraints.needs_grammar, read_logprobs(reader)
        )
        state = model.checked_state(reader.take("state"))
        on_progress = reader.take("on_progress")
        reader.finish()

        tokenizer = model.require_tokenizer()
        _check_continuation(turn)
        _check_stop_tokens(options, constraints, tokenizer)
        grammar = await self.work.run(self._masks.get(constraints, tokenizer, model.spec.outputs))
        generation = Generation(
            model.runner,
            tokenizer,
            replace(self._cache_scope(model, state), pinned=context.pinned),
            [Prompt(partial(plan_chat, turn.prompt, tokenizer))],
            options,
            StopRules(options.stops, turn.constraints, turn),
            grammar.masks,
            self.work,
            progress=None if on_progress is None else checked_progress(on_progress),
        )
        self._track(generation, interruptions)
        warnings = ignored.warnings() + grammar.warnings
        reply = ChatReply(generation, context.model_name or model.name, warnings, turn)
        return await reply.result()

    async def answer_completion(self, request: Mapping[str, Any], context: RequestContext) -> Any:
        """The reply to a completion request, or its stream."""
        interruptions = self._interruptions
        model, request = await self._model_for(request)
        reader, ignored = _open_request(translate_generation(request), context)
        defaults = Defaults(COMPLETION_DEFAULTS | model.defaults, context.defaults)
        constraints = OutputConstraints(read_response_format(reader), reader.flag("compact_json"))
        legacy_logprobs = read_legacy_logprobs(reader)
        top_logprobs = read_logprobs(reader) if legacy_logprobs is None else legacy_logprobs
        options = read_generation_options(
            reader, defaults, model.spec.outputs, constraints.needs_grammar, top_logprobs
        )
        texts = read_prompts(reader, model.spec.vocab, options.choices)
        echo = reader.flag("echo")
        state = model.checked_state(reader.take("state"))
        reader.finish()

        tokenizer = model.require_tokenizer()
        token_lists = await self.work.run(_encode_each(texts, model))
        prompts = [
            _completion_prompt(text, tokens, tokenizer, echo)
            for text, tokens in zip(texts, token_lists, strict=True)
        ]
        _check_echoes(prompts, options, model.spec.outputs)
        _check_stop_tokens(options, constraints, tokenizer)
        grammar = await self.work.run(self._masks.get(constraints, tokenizer, model.spec.outputs))
        generation = Generation(
            model.runner,
            tokenizer,
            self._cache_scope(model, state),
            prompts,
            options,
            StopRules(options.stops, constraints),
            grammar.masks,
            self.work,
        )
        self._track(generation, interruptions)
        warnings = ignored.warnings() + grammar.warnings
        reply_class = CompletionReply if legacy_logprobs is None else LegacyLogprobsReply
        return await reply_class(generation, context.model_name or model.name, warnings).result()

    async def answer_embedding(self, request: Mapping[str, Any], context: RequestContext) -> Any:
        """The reply to an embedding request."""
        model, request = await self._model_for(request)
        reader, ignored = _open_request(translate_embedding(request), context)
        options = read_embedding_options(reader, model.spec.vocab, model.spec.width)
        reader.finish()

        inputs = await self.work.run(_encode_each(options.inputs, model))
        if not all(inputs):
            message = "An input is empty. Give at least one character or token to embed."
            raise OptionError(message, option="input")
        token_count = sum(len(tokens) for tokens in inputs)
        reply = {
            "object": "list",
            "model": context.model_name or model.name,
            "data": await embed(model.runner, inputs, options.encoding),
            "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
        }
        warnings = ignored.warnings()
        if warnings:
            reply["warnings"] = warnings
        return with_attributes(reply)

    async def export_chat_state(self, /, messages: object, **given: Any) -> bytes | None:
        """The state before this history's last reply, written or still to come, if it is cached.

        While the last turn is being read, or after a stop there, it is the furthest checkpoint.
        """
        model, request = await self._model_for(given | {"messages": messages})
        reader = OptionReader(request)
        prompt = read_chat(reader, Defaults(CHAT_DEFAULTS | model.defaults)).prompt
        state = model.checked_state(reader.take("state"))
        reader.finish()

        keys = chat_keys(prompt, model.require_tokenizer())
        scope = self._cache_scope(model, state)
        if not keys:
            return None
        key, entry = keys[-1], scope.get(keys[-1])
        if entry is None:
            key, entry = checkpoint_key(key), scope.checkpoint(key)
        if entry is None:
            return None
        return write_chat_state(key, entry, model.fingerprint_from(scope.state))

    async def import_chat_state(
        self, data: bytes, state: State | None = None, lora: object = None
    ) -> bool:
        """Put an exported state back. False if another model made it, or the cache is too small."""
        model = await with_request_lora(self._current_model(), lora)
        scope = self._cache_scope(model, model.checked_state(state))
        stored = read_chat_state(data, model.fingerprint_from(scope.state), scope.fingerprint)
        return stored is not None and scope.put(stored.key, stored.entry)

    async def _model_for(self, request: Mapping[str, Any]) -> tuple[LoadedModel, dict[str, Any]]:
        """The current model with the request's LoRA, and the rest of the request."""
        rest = dict(request)
        if isinstance(rest.get("lora"), list):  # llama-server's option of that name
            return self._current_model(), rest
        return await with_request_lora(self._current_model(), rest.pop("lora", None)), rest

    def _track(self, generation: Generation, interruptions_before: int) -> None:
        """Let `interrupt` reach a generation, also one that came while it was being prepared."""
        self._generations.add(generation)
        if self._interruptions != interruptions_before:
            generation.interrupt()

    def _cache_scope(self, model: LoadedModel, state: State | None) -> CacheScope:
        runner = model.runner
        if runner.has_python_hooks:  # a hook sees every token, so nothing is cached
            return CacheScope(state or runner.initial_state, "", self.cache)
        if state is not None:
            return CacheScope(state, model.fingerprint_from(state), self.cache)
        return CacheScope(runner.initial_state, model.fingerprints.with_initial_state, self.cache)


def _open_request(
    request: Mapping[str, Any], context: RequestContext
) -> tuple[OptionReader, IgnoredOptions]:
    """A reader of the request, and the list of the unknown options that it will have ignored."""
    ignored = IgnoredOptions()
    reader = OptionReader(request, ignored=ignored if context.ignore_unknown else None)
    reader.text("model", "")  # clients always send one, and the loaded model answers
    reader.text("user", "")
    return reader, ignored


def _encode_each(texts: list[TextOrTokens], model: LoadedModel) -> Pausable[list[list[int]]]:
    token_lists = []
    for text in texts:
        if isinstance(text, str):
            text = yield from model.require_tokenizer().encode_pausably(text)
        token_lists.append(text)
    return token_lists


def _completion_prompt(
    text: TextOrTokens, tokens: list[int], tokenizer: Tokenizer, echo: bool
) -> Prompt:
    tokens = tokenizer.encode_prompt(tokens)
    plan = partial(plan_tokens, tokens)
    if not echo:
        return Prompt(plan)
    return Prompt(plan, Echo(text if isinstance(text, str) else tokenizer.decode(text), tokens))


def _check_continuation(turn: ChatTurn) -> None:
    if turn.is_continuation and turn.constraints.needs_grammar:
        raise OptionError(
            Option("response_format"),
            " and ",
            Option("tools"),
            " shape the whole reply, so they cannot continue a final assistant message. "
            "Leave one of them out.",
            option="messages",
        )


def _check_stop_tokens(
    options: GenerationOptions, constraints: OutputConstraints, tokenizer: Tokenizer
) -> None:
    if constraints.needs_grammar and not options.stop_token_ids.issubset(tokenizer.end_ids):
        raise unsupported("stop_token_ids", "it could cut a tool call or JSON short. Give stop.")


def _check_echoes(prompts: list[Prompt], options: GenerationOptions, outputs: int) -> None:
    """Refuse echoes that are too long, and scores for an id that the model never predicts."""
    echoes = [prompt.echo for prompt in prompts if prompt.echo is not None]
    check_length("echo", options.choices * sum(len(echo.text) for echo in echoes))
    if options.top_logprobs is None:
        return
    scored_tokens = options.choices * sum(len(echo.tokens) for echo in echoes)
    check_held_logprobs(scored_tokens * (1 + options.top_logprobs), "Score less at a time.")
    if any(max(echo.tokens[1:], default=0) >= outputs for echo in echoes):
        message = f"The model predicts only ids below {outputs:,}, so cannot score the prompt."
        raise OptionError(message, option="prompt")
