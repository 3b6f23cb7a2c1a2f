"""The work of one request: reading its prompts, and writing each of their choices."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from rwkv_web.backends.base import Progress
from rwkv_web.cooperative import Pausable, WorkQueue
from rwkv_web.runtime import Owner, Runner, Sequence
from rwkv_web.runtime.slots import MAX_SLOTS
from rwkv_web.serving.cache import CacheScope, Entry
from rwkv_web.serving.generation.choice import ChoiceText
from rwkv_web.serving.generation.deltas import Delta, TokenLogprob, merge
from rwkv_web.serving.generation.resumption import CountingRandom, EarlierChoice, delta_from_json
from rwkv_web.serving.generation.scoring import score_prompt
from rwkv_web.serving.generation.stops import StopRules
from rwkv_web.serving.generation.usage import UsageMeter
from rwkv_web.serving.journal import current_journal
from rwkv_web.serving.prompts import PromptPlan
from rwkv_web.serving.requests.generation import GenerationOptions
from rwkv_web.text.sampling import Sampler
from rwkv_web.text.tokenizers import Tokenizer

if TYPE_CHECKING:  # slow to import in a browser, and only some requests need it
    from rwkv_web.text.grammar.masks import Constraint, Masks

_SEEDS_PER_REQUEST = 2**16  # each choice of a prompt has its own
_SCORES_PER_DELTA = 256  # of an echoed prompt


class Echo(NamedTuple):
    """A prompt that its reply repeats."""

    text: str
    tokens: list[int]


@dataclass(frozen=True)
class Prompt:
    """One prompt of a request."""

    # Called when the work starts, so that it finds what earlier requests have cached by then.
    plan: Callable[[CacheScope], Pausable[PromptPlan]]
    echo: Echo | None = None


class _Interrupted(Exception):
    """Raised in each sequence of a generation that is told to stop."""


class Generation:
    """The choices of one request, as a stream of deltas. Those of the first prompt come first."""

    def __init__(
        self,
        runner: Runner,
        tokenizer: Tokenizer,
        scope: CacheScope,
        prompts: list[Prompt],
        options: GenerationOptions,
        stop_rules: StopRules,
        masks: Masks | None,
        work: WorkQueue,
        progress: Progress | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.options = options
        self.choice_count = len(prompts) * options.choices
        self.usage = UsageMeter(self.choice_count)
        self._runner = runner
        self._scope = scope
        self._prompts = prompts
        self._stop_rules = stop_rules
        self._masks = masks
        self._progress = progress
        self._work = work
        self._owner = Owner()
        self._sequences: set[Sequence] = set()  # those that are open
        self._is_interrupted = False
        # A whole reply delivers nothing until it ends, so it is simply asked for again.
        self._journal = current_journal.get() if options.stream else None
        self._earlier = [EarlierChoice() for _ in range(self.choice_count)]

    def interrupt(self) -> None:
        """End each unfinished choice with the reason "abort", even while its prompt is read."""
        self._is_interrupted = True
        for sequence in self._sequences:
            sequence.abort(_Interrupted())

    async def deltas(self) -> AsyncGenerator[Delta]:
        """Do the work. The last delta of each choice has a finish reason."""
        journal = self._journal
        while journal is not None and journal.is_replaying:
            delta = delta_from_json(journal.replay())
            self._earlier[delta.choice].add(delta)
            yield delta
        self.usage.count_earlier(sum(len(choice.tokens) for choice in self._earlier))
        async with aclosing(self._new_deltas()) as deltas:
            async for delta in deltas:
                if journal is not None:
                    journal.record(delta)
                yield delta

    def _unfinished(self, choices: range) -> list[int]:
        """Those of these choices that no earlier run has finished."""
        return [choice for choice in choices if not self._earlier[choice].has_finished]

    async def _new_deltas(self) -> AsyncGenerator[Delta]:
        self.usage.start()
        unfinished = self._unfinished(range(self.choice_count))
        streams = [
            self._answer(prompt, first_choice=index * self.options.choices)
            for index, prompt in enumerate(self._prompts)
        ]
        prompts_at_once = math.ceil(MAX_SLOTS / self.options.choices)  # each holds a state
        try:
            async with aclosing(merge(streams, prompts_at_once)) as deltas:
                async for delta in deltas:
                    if delta.finish_reason:
                        unfinished.remove(delta.choice)
                    yield delta
        except _Interrupted:  # Text that was held back may be part of a stop, so it is dropped.
            for choice in unfinished:
                yield Delta(choice, "", [], "abort")

    async def _answer(self, prompt: Prompt, first_choice: int) -> AsyncGenerator[Delta]:
        """The deltas of all the choices of one prompt."""
        choices = self._unfinished(range(first_choice, first_choice + self.options.choices))
        scores: list[TokenLogprob] = []
        if prompt.echo is not None and self.options.top_logprobs is not None:
            scores, plan = await self._score(prompt.echo.tokens, self.options.top_logprobs)
            self.usage.count_prompt(plan.length, cached=0)
        else:
            plan = await self._work.run(prompt.plan(self._scope))
            self.usage.count_prompt(plan.length, cached=plan.start.tokens)
        if prompt.echo is not None:
            for choice in choices:
                echo = _echo_deltas(choice, prompt.echo.text, scores)
                for delta in echo[self._earlier[choice].deltas :]:
                    yield delta
                    await asyncio.sleep(0)  # other requests run while a long list is sent

        # Several choices read the prompt once, and with no tokens to write it is only cached.
        if plan.segments and (len(choices) > 1 or self.options.max_tokens == 0):
            async with self._open(plan.start) as sequence:
                plan = await plan.read_segments(sequence, self._progress)
        if self.options.max_tokens == 0:
            for choice in choices:
                yield Delta(choice, "", [], "length")
            return
        streams = [self._write(choice, plan) for choice in choices]
        async with aclosing(merge(streams, MAX_SLOTS)) as deltas:
            async for delta in deltas:
                yield delta

    async def _score(
        self, tokens: list[int], alternatives: int
    ) -> tuple[list[TokenLogprob], PromptPlan]:
        """A prompt's log probabilities, and the plan for a reply that goes on from it."""
        outputs, vocabulary_size = self._runner.spec.outputs, len(self.tokenizer.token_bytes)
        async with self._open(self._scope.start) as sequence:
            scores = await score_prompt(sequence, tokens, alternatives, outputs, vocabulary_size)
            start = Entry(await sequence.state(), len(tokens) - 1)
        return scores, PromptPlan(self._scope, start, segments=[], ending=tokens[-1:])

    async def _write(self, index: int, plan: PromptPlan) -> AsyncGenerator[Delta]:
        """The deltas of one choice."""
        max_tokens = self.options.max_tokens
        constraint = self._masks.follow(max_tokens) if self._masks else None
        random = self._new_random(index)
        sampler = self._new_sampler(random, constraint)
        choice = self._new_choice(index)

        earlier = self._earlier[index]
        if earlier.point is not None:
            choice.resume(earlier.tokens, earlier.point)
            random.skip(earlier.point.random_words)
            for token in earlier.tokens:
                sampler.record(token)
            if constraint is not None:
                await self._work.run(constraint.resume(earlier.tokens, earlier.point.closed_early))
        unread = [*plan.ending, *earlier.tokens]
        wanted = max_tokens - len(earlier.tokens)

        def was_closed_early() -> bool:
            """A grammar closes its value early when the tokens run short."""
            return constraint is not None and constraint.closed_early

        def next_delta(text: str, finish_reason: str | None = None) -> Delta:
            delta = choice.delta(text, finish_reason)
            return delta._replace(point=choice.resume_point(random.words_used, was_closed_early()))

        async with self._open(plan.start) as sequence:
            await plan.read_segments(sequence, self._progress)
            await self._prepare_mask(constraint)
            async with aclosing(sequence.generate(unread, sampler, wanted)) as tokens:
                async for token, logits in tokens:
                    self.usage.count_token()
                    text = choice.add(token, logits)
                    has_ended = choice.has_ended or (constraint is not None and constraint.finished)
                    if has_ended or len(choice.tokens) == max_tokens:
                        break
                    if text:
                        yield next_delta(text)
                    await self._prepare_mask(constraint)
                await plan.cache_reply(sequence, choice.tokens)
                if not has_ended:
                    text += await choice.cut(tokens)
        yield next_delta(text, "stop" if has_ended and not was_closed_early() else "length")

    async def _prepare_mask(self, constraint: Constraint | None) -> None:
        """Build the next token's mask in slices. The sampler would build it with no pause."""
        if constraint is not None:
            await self._work.run(constraint.prepare())

    def _new_choice(self, index: int) -> ChoiceText:
        tokenizer, options = self.tokenizer, self.options
        end_ids = options.stop_token_ids.union(tokenizer.end_ids)
        return ChoiceText(
            index, tokenizer.token_bytes, end_ids, self._stop_rules, options.top_logprobs
        )

    def _new_random(self, index: int) -> CountingRandom:
        seed = self.options.seed
        if seed is not None:
            # Counted within the prompt, so that it gets the same texts in a list as alone.
            seed = (seed % 2**64) * _SEEDS_PER_REQUEST + index % self.options.choices
        return CountingRandom(seed)

    def _new_sampler(self, random: CountingRandom, constraint: Constraint | None) -> Sampler:
        # Ids that have no text are never drawn: the blank ones, and the padding after the last.
        outputs = self._runner.spec.outputs
        size = min(len(self.tokenizer.token_bytes), outputs)
        banned = [token for token in self.tokenizer.blank_ids if token < size]
        banned += range(size, outputs)
        return Sampler(self.options.sampling, random, banned, size, constraint)

    @asynccontextmanager
    async def _open(self, start: Entry) -> AsyncIterator[Sequence]:
        """A new sequence that `interrupt` can reach."""
        async with self._runner.sequence(start.state, start.tokens, self._owner) as sequence:
            if self._is_interrupted:
                raise _Interrupted
            self._sequences.add(sequence)
            try:
                yield sequence
            finally:
                self._sequences.remove(sequence)


def _echo_deltas(choice: int, text: str, scores: list[TokenLogprob]) -> list[Delta]:
    """An echoed prompt: its text with the first of its scores, and then the other scores."""
    deltas = [Delta(choice, text, scores[:_SCORES_PER_DELTA])]
    for start in range(_SCORES_PER_DELTA, len(scores), _SCORES_PER_DELTA):
        deltas.append(Delta(choice, "", scores[start : start + _SCORES_PER_DELTA]))
    return deltas
