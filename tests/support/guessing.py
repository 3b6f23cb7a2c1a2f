"""Checks of the GPU's guesses, which run natively and in Pyodide."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from random import Random

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu import shapes as tiles
from rwkv_web.backends.webgpu.check import commands_of
from rwkv_web.backends.webgpu.guessing import guesses_in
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


async def guess_errors(norm_side, vocab, rounds=12):
    """Of a batch of samplers on flat and peaked logits: wrong guesses, and the worst mass."""
    weights = random_weights("4", layers=1, width=16, vocab=vocab)
    noise, count = np.random.default_rng(0), len(SETTINGS)
    samplers = [Sampler(each, Random(1), banned=[0, vocab - 1]) for each in SETTINGS.values()]
    runs = [Run(count - 1 - n, n, 1) for n in range(count)]
    step, wrong, worst = Step(np.zeros(count, np.uint32), runs, [*range(count)]), 0, 0.0
    shapes = replace(tiles.SOFTWARE, norm_side=norm_side)
    async with running(weights, "webgpu", shapes=shapes) as runner:
        await runner.backend.reserve(count)
        program = runner.backend.program
        guesser, usual = program.guesser, noise.normal(0, 1, vocab)
        for run, sampler in zip(runs, samplers, strict=True):
            guesser.follow(run.slot, sampler, 0)
        for round in range(rounds):
            logits = (usual + noise.normal(0, 0.1, (count, vocab))) * (0.3, 2, 6)[round % 3]
            step.given[runner.model.logits] = logits = logits.astype(np.float32)
            program.describe(step)
            guesser.deal({n: sampler.foresee(1) for n, sampler in enumerate(samplers)})
            commands = commands_of(program, [guesser.dispatch], step)
            found = guesses_in(await program.device.run(commands, [guesser.span(count)]), logits)
            for run, sampler, guess in zip(runs, samplers, found, strict=True):
                sampler.adjust(row := guess.logits.copy())
                if sampler.settings.top_p < 1 and not sampler.settings.top_k:
                    worst = max(worst, abs(guess.outline.mass / np.exp(row - row.max()).sum() - 1))
                if sampler.pick(guess.logits, guess.outline) != guess.token:
                    wrong += 1
                    guesser.follow(run.slot, sampler, 0)
    return {"wrong": wrong, "of": rounds * count, "mass": float(worst)}


class Misleading(Sampler):
    """Tells the GPU random numbers of which some are not its own."""

    def foresee(self, count):
        luck = super().foresee(count)
        return np.where(luck % 7, luck, ~luck)


async def written(runner, settings, count, seed=0, wanted=None, sampler=Sampler, pause=0):
    """The tokens of a reply that its reader ends after `count`, and the state that it leaves."""
    made = sampler(settings, Random(seed))
    async with (
        runner.sequence() as sequence,
        aclosing(sequence.generate([1, 2 + seed], made, wanted or count)) as tokens,
    ):
        kept = []
        for _ in range(count):
            kept.append((await anext(tokens))[0])
            for _ in range(pause):
                await asyncio.sleep(0)
        return kept, (await sequence.state()).to_bytes()


async def ahead_and_not(vocab, count):
    """For each way of sampling and ending: whether the tokens and the state are the same."""
    weights, replies, counts = (
        random_weights("7", layers=1, width=32, head_size=16, vocab=vocab),
        [],
        [],
    )
    for ahead in True, False:
        async with running(weights, "webgpu", run_ahead=ahead) as runner:
            before = runner.backend.device.counts.copy()
            replies.append(
                {name: await written(runner, each, count) for name, each in SETTINGS.items()}
            )
            counts.append((runner.backend.device.counts - before)["read_backs"])
            replies[-1]["stopped"] = await written(runner, CHAT, count, wanted=1000)
            replies[-1]["misled"] = await written(runner, CHAT, count, sampler=Misleading)
            counts.append((runner.backend.device.counts - before)["taken_back"])
    differing = [name for name in replies[0] if replies[0][name] != replies[1][name]]
    return {"differing": differing, "read_backs": counts[::2], "taken_back": counts[1::2]}
