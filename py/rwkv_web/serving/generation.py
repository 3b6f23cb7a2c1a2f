"""From a checked request to a stream of text for each of its choices."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from random import Random
from time import perf_counter
from typing import TYPE_CHECKING, Any

from rwkv_web.backends.base import Progress
from rwkv_web.runtime import Runner, Sequence
from rwkv_web.serving.cache import Entry, Origin
from rwkv_web.serving.prompts import PromptPlan, pack_tokens
from rwkv_web.serving.requests import GenerationRequest
from rwkv_web.text.sampling import LogProbabilities, Sampler
from rwkv_web.text.streaming import TextStream
from rwkv_web.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from rwkv_web.text.grammar.masks import Constraint, Masks


@dataclass(frozen=True)
class Pick:
    token: int
    logprob: float
    alternatives: list[tuple[int, float]]


@dataclass(frozen=True)
class Delta:
    choice: int
    text: str
    picks: list[Pick]  # the tokens that this text comes from, if their logprobs are wanted
    finish_reason: str | None


class _Interrupted(Exception):
    pass


@dataclass(eq=False)
class Generation:
    runner: Runner
    tokenizer: Tokenizer
    request: GenerationRequest
    # These are called when the work starts, as the cache and the model may change until then.
    plans: list[Callable[[Origin], PromptPlan]]  # one for each prompt
    origin: Callable[[], Origin]
    masks: Masks | None = None
    before: bytes = b""  # the end of the prompt, where a stop may begin
    progress: Progress | None = None

    _prompt_tokens: int = field(default=0, init=False)
    _cached_tokens: int = field(default=0, init=False)
    _generated: int = field(default=0, init=False)
    _started: float = field(default=0.0, init=False)
    _first_token: float = field(default=0.0, init=False)
    _last_token: float = field(default=0.0, init=False)
    _interrupted: bool = field(default=False, init=False)
    _sequences: list[Sequence] = field(default_factory=list, init=False)

    @property
    def choices(self) -> int:
        """Those of the first prompt are numbered first."""
        return len(self.plans) * self.request.choices

    def interrupt(self) -> None:
        """End each unfinished choice with the reason "abort", even while its prompt is read."""
        self._interrupted = True
        for sequence in self._sequences:
            sequence.abort(_Interrupted())

    async def deltas(self) -> AsyncGenerator[Delta]:
        self._started = self._first_token = self._last_token = perf_counter()
        unfinished = list(range(self.choices))
        prompts = [self._answer(index) for index in range(len(self.plans))]
        try:
            async with aclosing(_merged(prompts)) as deltas:
                async for delta in deltas:
                    if delta.finish_reason:
                        unfinished.remove(delta.choice)
                    yield delta
        except _Interrupted:  # Text that was held back may be part of a stop, so it is dropped.
            for choice in unfinished:
                yield Delta(choice, "", [], "abort")

    async def _answer(self, prompt: int) -> AsyncGenerator[Delta]:
        plan, count = self.plans[prompt](self.origin()), self.request.choices
        self._prompt_tokens += plan.length
        self._cached_tokens += plan.start.tokens
        if count > 1 and plan.segments:
            async with self._open(plan.start) as sequence:
                plan = await plan.read_segments(sequence, self.progress)
        choices = [self._write(prompt * count + i, plan) for i in range(count)]
        async with aclosing(_merged(choices)) as deltas:
            async for delta in deltas:
                yield delta

    def usage(self) -> dict[str, Any]:
        waited = self._first_token - self._started
        # Each choice's first token comes from reading the prompt, so it is not a decode step.
        decoded = max(0, self._generated - self.choices)
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._generated,
            "total_tokens": self._prompt_tokens + self._generated,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
            "extra": {
                "e2e_latency_s": self._last_token - self._started,
                "time_to_first_token_s": waited,
                "prefill_tokens_per_s": _rate(self._prompt_tokens - self._cached_tokens, waited),
                "decode_tokens_per_s": _rate(decoded, self._last_token - self._first_token),
            },
        }

    async def _write(self, choice: int, plan: PromptPlan) -> AsyncGenerator[Delta]:
        request, spelling, ends = self.request, self.tokenizer.token_bytes, self.tokenizer.end_ids
        constraint = self.masks.follow(request.max_tokens) if self.masks else None
        sampler, stream = self._sampler(choice, constraint), TextStream(request.stops, self.before)
        written: list[int] = []
        waiting: deque[tuple[int, Pick]] = deque()  # with the offset of each one's first byte
        offset = 0

        def delta(text: str, finish_reason: str | None = None) -> Delta:
            picks = []
            while waiting and waiting[0][0] < stream.released:
                picks.append(waiting.popleft()[1])
            return Delta(choice, text, picks, finish_reason)

        async with self._open(plan.start) as sequence:
            await plan.read_segments(sequence, self.progress)
            async with aclosing(
                sequence.generate(plan.ending, sampler, request.max_tokens)
            ) as tokens:
                async for token, logits in tokens:
                    written.append(token)
                    self._count_token()
                    data = b"" if token in ends else spelling[token]
                    if data and request.top_logprobs is not None:
                        row = LogProbabilities(logits[: len(spelling)])
                        pick = Pick(token, row.of(token), row.top(request.top_logprobs))
                        waiting.append((offset, pick))
                    text, offset = stream.push(data), offset + len(data)
                    ended = (
                        token in ends or stream.stopped or bool(constraint and constraint.finished)
                    )
                    if ended or len(written) == request.max_tokens:
                        break
                    if text:
                        yield delta(text)
                if plan.key is not None and len(written) > 1:
                    entry = Entry(await sequence.state(), plan.length + len(written) - 1)
                    plan.origin.put(plan.key + pack_tokens(written[:-1]), entry)
                # Cut where a stop may have begun: only the tokens after it can say whether one has.
                stream.cut()
                while not (ended or stream.finished or token in ends):
                    token, _ = await anext(tokens)
                    text += "" if token in ends else stream.push(spelling[token])
        whole = ended and not (constraint and constraint.hurried)
        yield delta(text + stream.flush(), "stop" if whole else "length")

    def _sampler(self, choice: int, constraint: Constraint | None) -> Sampler:
        request, outputs = self.request, self.runner.spec.outputs
        size = min(len(self.tokenizer.token_bytes), outputs)
        banned = [*(t for t in self.tokenizer.blank_ids if t < size), *range(size, outputs)]
        variant = choice % request.choices  # a prompt gets the same texts in a list as alone
        random = Random(None if request.seed is None else request.seed % 2**64 * 2**16 + variant)
        return Sampler(
            request.sampling, random, banned, size, constraint.draw if constraint else None
        )

    def _open(self, start: Entry) -> Sequence:
        if self._interrupted:
            raise _Interrupted
        self._sequences.append(self.runner.sequence(start.state, start.tokens))
        return self._sequences[-1]

    def _count_token(self) -> None:
        self._last_token = perf_counter()
        if not self._generated:
            self._first_token = self._last_token
        self._generated += 1


def _merged(streams: list[AsyncGenerator[Delta]]) -> AsyncGenerator[Delta]:
    return streams[0] if len(streams) == 1 else _merge(streams)


async def _merge(streams: list[AsyncGenerator[Delta]]) -> AsyncGenerator[Delta]:
    """Run the choices side by side, so that they share the runner's steps."""
    queue: asyncio.Queue[Delta | asyncio.Task[None]] = asyncio.Queue()

    async def drain(stream: AsyncGenerator[Delta]) -> None:
        async with aclosing(stream):
            async for delta in stream:
                queue.put_nowait(delta)

    tasks = [asyncio.create_task(drain(stream)) for stream in streams]
    for task in tasks:
        task.add_done_callback(queue.put_nowait)
    try:
        for _ in tasks:
            while isinstance(item := await queue.get(), Delta):
                yield item
            item.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if seconds > 0 else 0.0
