"""How well a model predicts examples, and how far its predictions are from another model's."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.backends import open_backend
from rwkv_web.backends.base import Progress
from rwkv_web.errors import OptionError
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner, Sequence, State
from rwkv_web.serving.options import integer
from rwkv_web.sources import reading_through
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.examples import ExampleReader, PlacedExample, Tally, open_data
from rwkv_web.tuning.scoring import scorer

COMPARED_LOGITS = 1 << 21  # of each model at a time
MAX_EXPONENT = 700  # a float holds no greater perplexity


@dataclass(frozen=True)
class Comparison:
    """The first three are the reference model's own."""

    loss: float
    perplexity: float
    bits_per_byte: float | None
    kl: float  # KL(reference ‖ model) for a scored token, in nats
    agreement: float  # the share of scored tokens where both find the same one likeliest


@dataclass(frozen=True)
class Evaluation:
    tokens: int  # that were scored
    loss: float  # their mean, in nats
    perplexity: float
    bits_per_byte: float | None  # None if they stand for no text
    examples: int
    cut: int
    skipped: int
    warnings: list[str]
    against: Comparison | None = None


class Subject(NamedTuple):
    runner: Runner
    state: State | None
    tokenizer: Tokenizer | None


async def unquantised(
    model: Subject, weights: Weights, progress: Progress, loaded: AsyncExitStack
) -> Subject:
    """The same model again, with its adapters and its state, as its file has the weights."""
    if not weights.quant:
        raise OptionError(
            "This model was loaded without `quant`, so there is no unquantised form to compare it "
            "with. Give another model as `against`."
        )
    backend = await open_backend(model.runner.backend.name)
    loaded.callback(backend.dispose)
    async with reading_through(weights.checkpoint.sources, progress):
        runner = await Runner.load(
            backend,
            model.runner.model,
            replace(weights, quant={}),
            model.runner.hooks,
            progress=progress,
        )
    loaded.push_async_callback(runner.dispose)
    return Subject(runner, model.state, model.tokenizer)


class _Sums:
    """The end of a text has a loss but no bytes, so it has no part in the bits for a byte."""

    def __init__(self, tokenizer: Tokenizer | None, vocab: int) -> None:
        self._sizes = np.zeros(vocab, np.int64)
        spellings = tokenizer.token_bytes[:vocab] if tokenizer else ()
        self._sizes[: len(spellings)] = [len(spelling) for spelling in spellings]
        self.tokens, self._bytes, self._loss, self._text_loss = 0, 0, 0.0, 0.0

    def add(self, targets: NDArray[np.uint32], losses: NDArray[Any]) -> None:
        sizes = self._sizes[targets]
        self.tokens, self._bytes = self.tokens + len(targets), self._bytes + int(sizes.sum())
        self._loss += float(losses.sum(dtype=np.float64))
        self._text_loss += float(losses[sizes > 0].sum(dtype=np.float64))

    @property
    def figures(self) -> tuple[float, float, float | None]:
        loss = self._loss / self.tokens
        bits = self._text_loss / math.log(2) / self._bytes if self._bytes else None
        return loss, math.exp(min(loss, MAX_EXPONENT)), bits


async def evaluate(
    what: object,
    reader: ExampleReader,
    max_length: object,
    model: Subject,
    open_reference: Callable[[AsyncExitStack], Awaitable[Subject]] | None,
    progress: Progress,
) -> Evaluation:
    length = None if max_length is None else integer("max_length", max_length, 2, 2**31 - 1)
    own, other = (_Sums(reader.tokenizer, model.runner.spec.vocab) for _ in range(2))
    async with open_data(what) as data, AsyncExitStack() as loaded:
        # Read twice, so that a bad row is found before the long work, and the total is known.
        tally = Tally(max_length=length)
        async for _ in reader.entries(data, tally):
            pass
        if reference := await open_reference(loaded) if open_reference else None:
            _check_comparable(model, reference)

        def advance() -> None:
            progress("evaluate", own.tokens, tally.scored)

        advance()
        entries, against = reader.entries(data, Tally(max_length=length)), None
        if reference:
            kl, agreement = await _compare(entries, model, reference, own, other, advance)
            against = Comparison(*other.figures, kl, agreement)
        else:
            await _score(entries, model, own, advance)
    counts = tally.examples, tally.cut, tally.skipped
    return Evaluation(own.tokens, *own.figures, *counts, tally.warnings, against)


def _check_comparable(model: Subject, reference: Subject) -> None:
    ours, theirs = (subject.runner.spec for subject in (model, reference))
    if (ours.vocab, ours.outputs) != (theirs.vocab, theirs.outputs):
        cause = f"predicts {theirs.outputs:,} of {theirs.vocab:,} tokens"
        cause += f", and this one {ours.outputs:,} of {ours.vocab:,}"
    elif (a := model.tokenizer) and (b := reference.tokenizer) and _spellings(a) != _spellings(b):
        cause = f"reads text with {b.name}, and this one with {a.name}"
    else:
        return
    raise OptionError(f"The model given as `against` {cause}. Give one of the same vocabulary.")


def _spellings(tokenizer: Tokenizer) -> dict[int, bytes]:
    """Formats pad a vocabulary, and spell its end, each in their own way."""
    spellings = enumerate(tokenizer.token_bytes)
    return {token: text for token, text in spellings if text and token not in tokenizer.end_ids}


async def _score(
    entries: AsyncIterator[PlacedExample], model: Subject, sums: _Sums, advance: Callable[[], None]
) -> None:
    async with scorer(model.runner, model.state) as scores:
        async for entry in entries:
            async for some in scores(entry.example, entry.continues):
                sums.add(entry.example.tokens[some.positions], some.losses)
                advance()


async def _compare(
    entries: AsyncIterator[PlacedExample],
    model: Subject,
    reference: Subject,
    own: _Sums,
    other: _Sums,
    advance: Callable[[], None],
) -> tuple[float, float]:
    divergence, agreed = 0.0, 0
    async for targets, (ours, theirs) in _predictions(entries, model, reference):
        rows = np.arange(len(targets))
        own.add(targets, -ours[rows, targets])
        other.add(targets, -theirs[rows, targets])
        divergence += float((np.exp(theirs) * (theirs - ours)).sum())
        agreed += int(np.count_nonzero(ours.argmax(1) == theirs.argmax(1)))
        advance()
    return max(divergence, 0) / own.tokens, agreed / own.tokens


async def _predictions(
    entries: AsyncIterator[PlacedExample], *subjects: Subject
) -> AsyncIterator[tuple[NDArray[np.uint32], list[NDArray[np.float64]]]]:
    """Some scored tokens, and each model's log probabilities in their places, [tokens, outputs].

    The models may be on different devices, so their logits meet on the host.
    """
    size = min(256, max(8, COMPARED_LOGITS // subjects[0].runner.spec.outputs))
    async with AsyncExitStack() as opened:
        sequences: list[Sequence] = []
        async for entry in entries:
            if not entry.continues:
                await opened.aclose()
                sequences = [
                    await opened.enter_async_context(runner.sequence(state))
                    for runner, state, _ in subjects
                ]
            for first in range(0, entry.example.inputs, size):
                part = slice(first, first + size + 1)
                some = Example(entry.example.tokens[part], entry.example.scored[part])
                logs = [await _log_probabilities(sequence, some) for sequence in sequences]
                if some.targets:
                    yield some.tokens[1:][some.scored[1:]], logs


async def _log_probabilities(sequence: Sequence, some: Example) -> NDArray[np.float64]:
    """In f64, since the divergence of a good quantisation is below f32's rounding."""
    if not some.targets:
        await sequence.read(some.tokens[:-1])
        return np.empty(0)
    logits = (await sequence.run(some.tokens[:-1], every_token=True))["logits"]
    logs = logits[some.scored[1:]].astype(np.float64)
    logs -= logs.max(1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(1, keepdims=True))
    return logs
