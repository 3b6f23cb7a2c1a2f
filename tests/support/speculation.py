"""Checks of speculative decoding, which run natively and in Pyodide."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from random import Random

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu.known_answers import commands_for
from rwkv_web.backends.webgpu.shaders import shapes as tiles
from rwkv_web.backends.webgpu.speculation.drafter import read_drafts
from rwkv_web.text.grammar.masks import Mask
from rwkv_web.text.sampling import Sampler, Sampling
from tests.support.running import running
from tests.support.weights import random_weights

CHAT = Sampling(top_p=0.5, presence_penalty=2, frequency_penalty=0.1, penalty_decay=0.99)
SETTINGS = {
    "greedy": Sampling(temperature=0, repetition_penalty=1.3),
    "chat": CHAT,
    "plain": Sampling(),
    "hot": Sampling(temperature=2, top_p=0.95),
    "min_p": Sampling(min_p=0.1, temperature=1.5, top_p=0.9),
    "top_k": Sampling(top_k=12, top_p=0.8, repetition_penalty=1.5, logit_bias={7: 6.0}),
}


class FixedMask:
    """A constraint that allows the same random share of the tokens every time."""

    def __init__(self, vocab, share):
        self.allowed = np.random.default_rng(1).random(vocab) < share

    def allowed_tokens(self):
        return self.allowed

    def draw(self, logits, draw):
        return Mask.of(self.allowed).draw(logits, draw)


async def draft_errors(norm_side, vocab, rounds=12, allowed_share=None, groups=1):
    """Of a batch of samplers on flat and peaked logits: the drafts, and the errors."""
    mask = FixedMask(vocab, allowed_share) if allowed_share else None
    weights = random_weights("4", layers=1, width=16, vocab=vocab)
    noise, count = np.random.default_rng(0), len(SETTINGS)
    banned = [0, vocab - 1]
    samplers = [Sampler(each, Random(1), banned, constraint=mask) for each in SETTINGS.values()]
    runs = [Run(count - 1 - n, n, 1) for n in range(count)]
    step, wrong, worst = Step(np.zeros(count, np.uint32), runs, [*range(count)]), 0, 0.0
    shapes = replace(tiles.SOFTWARE, norm_side=norm_side, draft=tiles.DraftShape(groups))
    drafts = []
    async with running(weights, "webgpu", shapes=shapes) as runner:
        await runner.backend.reserve(count)
        executor = runner.backend.inference
        drafter, usual = runner.backend.decoder.drafter, noise.normal(0, 1, vocab)

        def follow(slot, sampler):
            drafter.follow(slot, sampler, 0)
            if mask:
                drafter.set_mask(slot, mask.allowed)

        for run, sampler in zip(runs, samplers, strict=True):
            follow(run.slot, sampler)
        for round in range(rounds):
            logits = (usual + noise.normal(0, 0.1, (count, vocab))) * (0.3, 2, 6)[round % 3]
            step.given[runner.model.logits] = logits = logits.astype(np.float32)
            executor.describe(step)
            numbers = {n: sampler.peek_random_numbers(1) for n, sampler in enumerate(samplers)}
            drafter.set_random_numbers(numbers)
            commands = commands_for(executor.device, drafter.dispatches, step)
            data = await executor.device.run(commands, [drafter.kernel.span(count)])
            found = read_drafts(data, logits)
            drafts += [draft.token for draft in found]
            for run, sampler, draft in zip(runs, samplers, found, strict=True):
                row = draft.logits.copy()
                sampler.adjust(row)
                if mask:
                    row = row[mask.allowed]
                if sampler.settings.top_p < 1 and not sampler.settings.top_k:
                    worst = max(worst, abs(draft.summary.mass / np.exp(row - row.max()).sum() - 1))
                if sampler.pick(draft.logits, draft.summary) != draft.token:
                    wrong += 1
                    follow(run.slot, sampler)
    return {"drafts": drafts, "wrong": wrong, "of": rounds * count, "mass": float(worst)}


class Misleading(Sampler):
    """Tells the GPU random numbers of which some are not its own."""

    def peek_random_numbers(self, count):
        numbers = super().peek_random_numbers(count)
        return np.where(numbers % 7, numbers, ~numbers)


async def write_reply(runner, settings, count, seed=0, wanted=None, sampler=Sampler, pause=0):
    """The tokens of a reply that its reader ends after `count`, and the state that it leaves."""
    made = sampler(settings, Random(seed))
    async with (
        runner.sequence() as sequence,
        aclosing(sequence.generate([1, 2 + seed], made, wanted or count)) as tokens,
    ):
        written = []
        for _ in range(count):
            written.append((await anext(tokens))[0])
            for _ in range(pause):
                await asyncio.sleep(0)
        return written, (await sequence.state()).to_bytes()


async def with_and_without(vocab, count, groups=1):
    """For each way of sampling and ending: whether the tokens and the state are the same."""
    weights = random_weights("7", layers=1, width=32, head_size=16, vocab=vocab)
    shapes = replace(tiles.SOFTWARE, draft=tiles.DraftShape(groups))
    replies, counts = [], []
    for speculative in True, False:
        async with running(weights, "webgpu", shapes=shapes, run_ahead=speculative) as runner:
            before = runner.backend.device.counts.copy()
            replies.append(
                {name: await write_reply(runner, each, count) for name, each in SETTINGS.items()}
            )
            counts.append((runner.backend.device.counts - before)["read_backs"])
            replies[-1]["stopped"] = await write_reply(runner, CHAT, count, wanted=1000)
            replies[-1]["misled"] = await write_reply(runner, CHAT, count, sampler=Misleading)
            counts.append((runner.backend.device.counts - before)["rollbacks"])
    differing = [name for name in replies[0] if replies[0][name] != replies[1][name]]
    return {"differing": differing, "read_backs": counts[::2], "rollbacks": counts[1::2]}
