"""Replies about the prompt itself: `echo`, with its log probabilities, and `max_tokens: 0`."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from rwkv_web.errors import OptionError
from rwkv_web.serving.cache import Entry
from rwkv_web.serving.generation import Delta, Generation, Pick
from rwkv_web.serving.prompts import PromptPlan
from rwkv_web.text.sampling import LogProbabilities

_LOGITS_BYTES = 16 << 20  # held at a time


@dataclass(eq=False)
class PromptGeneration(Generation):
    """`echoed` has each prompt's text and tokens, or is empty. The first token's logprob is NaN."""

    echoed: list[tuple[str, list[int]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        outputs = self.runner.spec.outputs
        is_scored = self.request.top_logprobs is not None
        if is_scored and any(max(tokens[1:], default=0) >= outputs for _, tokens in self.echoed):
            raise OptionError(f"The model predicts only ids below {outputs:,}, so cannot score it.")

    async def _answer(self, prompt: int) -> AsyncGenerator[Delta]:
        if self.echoed:
            text, tokens = self.echoed[prompt]
            count = self.request.top_logprobs
            picks = [] if count is None else await self._score(prompt, tokens, count)
            for choice in range(self.request.choices):
                yield Delta(prompt * self.request.choices + choice, text, picks, None)
        async with aclosing(super()._answer(prompt)) as deltas:
            async for delta in deltas:
                yield delta

    async def _score(self, prompt: int, tokens: list[int], count: int) -> list[Pick]:
        """Reads all but the last token, and has the reply go on from there."""
        origin, size = self.origin(), len(self.tokenizer.token_bytes)
        at_once = max(1, _LOGITS_BYTES // (4 * self.runner.spec.outputs))
        picks = [Pick(tokens[0], math.nan, [])]
        async with self._open(Entry(origin.state, 0)) as sequence:
            for first in range(1, len(tokens), at_once):
                targets = tokens[first : first + at_once]
                read = tokens[first - 1 : first - 1 + len(targets)]
                rows = (await sequence.run(read, every_token=True))["logits"]
                for token, logits in zip(targets, rows, strict=True):
                    row = LogProbabilities(logits[: max(size, token + 1)])
                    picks.append(Pick(token, row.of(token), row.top(count)))
            entry = Entry(await sequence.state(), len(tokens) - 1)
        self.plans[prompt] = lambda _: PromptPlan(origin, entry, [], tokens[-1:])
        self._cached_tokens -= entry.tokens  # they were read just now
        return picks

    async def _write(self, choice: int, plan: PromptPlan) -> AsyncGenerator[Delta]:
        if self.request.max_tokens:
            async with aclosing(super()._write(choice, plan)) as deltas:
                async for delta in deltas:
                    yield delta
            return
        async with self._open(plan.start) as sequence:
            await plan.read_segments(
                sequence, self.progress
            )  # which leaves the prompt in the cache
        yield Delta(choice, "", [], "length")
