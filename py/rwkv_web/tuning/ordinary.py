"""Ordinary replies, whose loss shows whether learning from pairs has harmed a model.

DPO only widens the gap between two replies. It can do so while it spoils the replies to other
prompts, or by giving the rejected reply's probability to nonsense, and neither its own loss nor
that of the chosen replies shows either. So two kinds of reply are watched, with equal weight:

- The starting model's own, to a few everyday prompts. Fixed replies would not do, since a model
  that never gave them can find them likelier as it breaks.
- Either reply of a few pairs. Probability may move between the two, but should not leave both.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from itertools import cycle
from random import Random
from statistics import fmean

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import State
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests import Defaults, read_chat
from rwkv_web.text.sampling import Sampler, Sampling
from rwkv_web.text.templates import TEMPLATES
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.example import Example, Pair
from rwkv_web.tuning.objectives import CrossEntropy

MAX_REPLY_TOKENS = 32
WATCHED_PAIRS = 4

# Chats, as the user's and the assistant's turns. Some need what an earlier turn said.
_CHATS = (
    ("Hi",),
    ("Hello!",),
    ("I am Sam",),
    ("My name is Maria.",),
    ("Do you know who I am?",),
    ("I'm Oliver.", "Nice to meet you, Oliver.", "What is my name?"),
    ("Call me Priya", "Nice to meet you, Priya.", "Who am I?"),
    ("Why is the sky blue?",),
    ("Write a Python function that adds two numbers.",),
    ("请用一句话介绍北京。",),
)


def watched_pairs(pairs: Sequence[Pair]) -> Sequence[Pair]:
    """A few of the pairs, from all through the data."""
    return pairs[:: math.ceil(len(pairs) / WATCHED_PAIRS)]


async def measure_ordinary_replies(
    cross_entropy: CrossEntropy,
    parameters: Floats,
    own_replies: Sequence[Example],
    pairs: Sequence[Pair],
) -> tuple[float, float | None]:
    """The loss for a token of both kinds of reply, and that of the model's own alone."""
    either_reply = []
    for pair in watched_pairs(pairs):
        chosen, rejected = await cross_entropy.sums(parameters, pair.sides)
        either_reply.append(-float(np.logaddexp(-chosen, -rejected)) / (pair.targets / 2))
    # The sum of two probabilities can pass 1, if one reply is the start of the other.
    either_loss = max(fmean(either_reply), 0)
    if not own_replies:
        return either_loss, None
    own_loss, _ = await cross_entropy.measure(parameters, own_replies)
    return (own_loss + either_loss) / 2, own_loss


class OwnReplies:
    """Writes a model's own replies to the everyday prompts, in a reader's chat format."""

    def __init__(self, model: LoadedModel, start: State, reader: DatasetReader) -> None:
        self._runner = model.runner
        self._start = start
        self._tokenizer = model.require_tokenizer()
        self._stops = TEMPLATES[reader.chat_format["template"]].stops
        self.prompts = []
        for turns in _CHATS:
            with suppress(OptionError):  # a small vocabulary cannot write them all
                self.prompts.append(self._encode(turns, reader))

    async def write(self, pairs: Sequence[Pair], check: Callable[[], object]) -> list[Example]:
        """The greedy replies, but for any that the pairs ask the model to give up.

        `check` may raise to end the work between tokens.
        """
        # One at a time, since a batch would leave the back end with a slot for each.
        replies = [await self._reply(prompt, check) for prompt in self.prompts]
        chosen = {_reply_start(pair.chosen) for pair in pairs}
        given_up = {_reply_start(pair.rejected) for pair in pairs} - chosen
        return [
            Example.after(prompt, reply)
            for prompt, reply in zip(self.prompts, replies, strict=True)
            if tuple(reply) not in given_up
        ]

    def _encode(self, turns: Sequence[str], reader: DatasetReader) -> list[int]:
        roles = cycle(("user", "assistant"))
        request = {"messages": [{"role": next(roles), "content": text} for text in turns]}
        turn = read_chat(OptionReader(request), Defaults(reader.chat_format), reader.system)
        return self._tokenizer.encode("".join(turn.prompt.sections) + turn.prompt.ending)

    async def _reply(self, prompt: list[int], check: Callable[[], object]) -> list[int]:
        """The likeliest token each time, up to and with the end of the reply."""
        greedy = Sampler(Sampling(temperature=0), Random(0), size=len(self._tokenizer.token_bytes))
        reply: list[int] = []
        async with (
            self._runner.sequence(self._start) as sequence,
            aclosing(sequence.generate(prompt, greedy, MAX_REPLY_TOKENS)) as tokens,
        ):
            async for token, _ in tokens:
                check()
                reply.append(token)
                if len(reply) == MAX_REPLY_TOKENS or self._has_ended(reply):
                    break
        return reply

    def _has_ended(self, reply: list[int]) -> bool:
        if reply[-1] in self._tokenizer.end_ids:
            return True
        text = self._tokenizer.decode(reply)
        return any(stop in text for stop in self._stops)


def _reply_start(example: Example) -> tuple[int, ...]:
    """As much of an example's reply as the model would write here."""
    return tuple(example.tokens[example.scored][:MAX_REPLY_TOKENS].tolist())
