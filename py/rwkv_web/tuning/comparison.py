"""How far one model's predictions are from those of a reference model."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rwkv_web.backends import open_backend
from rwkv_web.backends.base import Progress
from rwkv_web.errors import Option, OptionError
from rwkv_web.runtime import Runner, Sequence, State
from rwkv_web.sources import reading_through
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.datasets.tally import Entry
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.metrics import LossTotals

# The models may be on different devices, so their logits meet on the host, this many at a time.
HOST_LOGITS = 1 << 21
MIN_CHUNK_TOKENS = 8
MAX_CHUNK_TOKENS = 256


@dataclass(frozen=True)
class Comparison:
    """The reference model's own three figures, and two for its distance from the model."""

    loss: float
    perplexity: float
    bits_per_byte: float | None
    kl: float  # the mean KL(reference ‖ model) for a scored token, in nats
    agreement: float  # the share of scored tokens where both find the same one likeliest


@dataclass(frozen=True)
class Predictor:
    """A model under evaluation, and the state that it starts each example from."""

    runner: Runner
    state: State
    tokenizer: Tokenizer | None


@asynccontextmanager
async def load_unquantised(model: Predictor, progress: Progress) -> AsyncIterator[Predictor]:
    """The same model again, with its adapters and its state, but with the weights of its file."""
    runner = model.runner
    if not runner.weights.quant:
        raise OptionError(
            "This model was loaded without ",
            Option("quant"),
            ", so there is no unquantised form to compare it with. Give another model as ",
            Option("against"),
            ".",
        )
    weights = replace(runner.weights, quant={})
    async with AsyncExitStack() as loaded:
        backend = await open_backend(runner.backend.name)
        loaded.callback(backend.dispose)
        async with reading_through(weights.checkpoint.sources, progress):
            plain = await Runner.load(
                backend, runner.model, weights, runner.hooks, progress=progress
            )
        loaded.push_async_callback(plain.dispose)
        yield replace(model, runner=plain.with_lora(runner.lora))


def check_same_vocabulary(model: Predictor, reference: Predictor) -> None:
    ours = model.runner.spec
    theirs = reference.runner.spec
    if (ours.vocab, ours.outputs) != (theirs.vocab, theirs.outputs):
        raise _other_vocabulary(
            f"predicts {theirs.outputs:,} of {theirs.vocab:,} tokens, and this one "
            f"{ours.outputs:,} of {ours.vocab:,}"
        )
    if model.tokenizer is None or reference.tokenizer is None:
        return
    if _text_tokens(model.tokenizer) != _text_tokens(reference.tokenizer):
        raise _other_vocabulary(
            f"reads text with {reference.tokenizer.name}, and this one with {model.tokenizer.name}"
        )


async def compare(
    entries: AsyncIterator[Entry],
    model: Predictor,
    reference: Predictor,
    on_scored: Callable[[int], None],
) -> tuple[LossTotals, Comparison]:
    """The model's totals, and the comparison. `on_scored` is told the tokens scored so far."""
    totals = LossTotals(model.tokenizer, model.runner.spec.vocab)
    reference_totals = LossTotals(model.tokenizer, model.runner.spec.vocab)
    divergence = 0.0
    agreed = 0
    async for targets, ours, theirs in _predict_with_both(entries, model, reference):
        rows = np.arange(len(targets))
        totals.add(targets, -ours[rows, targets])
        reference_totals.add(targets, -theirs[rows, targets])
        divergence += float((np.exp(theirs) * (theirs - ours)).sum())
        agreed += int(np.count_nonzero(ours.argmax(axis=1) == theirs.argmax(axis=1)))
        on_scored(totals.tokens)
    return totals, Comparison(
        loss=reference_totals.loss,
        perplexity=reference_totals.perplexity,
        bits_per_byte=reference_totals.bits_per_byte,
        kl=max(divergence, 0) / totals.tokens,  # rounding can take a sum of zeros below zero
        agreement=agreed / totals.tokens,
    )


async def _predict_with_both(
    entries: AsyncIterator[Entry], model: Predictor, reference: Predictor
) -> AsyncIterator[tuple[NDArray[np.uint32], NDArray[np.float64], NDArray[np.float64]]]:
    """Scored tokens [n], and each model's log probabilities in their places [n, outputs]."""
    chunk_tokens = HOST_LOGITS // model.runner.spec.outputs
    chunk_tokens = min(max(chunk_tokens, MIN_CHUNK_TOKENS), MAX_CHUNK_TOKENS)
    async with AsyncExitStack() as sequences:
        async for entry in entries:
            if not entry.continues:
                await sequences.aclose()
                ours = await sequences.enter_async_context(model.runner.sequence(model.state))
                theirs = await sequences.enter_async_context(
                    reference.runner.sequence(reference.state)
                )
            example = entry.example.sides[0]  # of a pair, the chosen side
            for start in range(0, example.inputs, chunk_tokens):
                chunk = example.slice(start, start + chunk_tokens + 1)
                if not chunk.targets:
                    await ours.read(chunk.tokens[:-1])
                    await theirs.read(chunk.tokens[:-1])
                    continue
                targets = chunk.tokens[1:][chunk.scored[1:]]
                yield targets, await _log_softmax(ours, chunk), await _log_softmax(theirs, chunk)


async def _log_softmax(sequence: Sequence, chunk: Example) -> NDArray[np.float64]:
    """Log-softmax in f64, since the divergence of a good quantisation is below f32's rounding."""
    results = await sequence.run(chunk.tokens[:-1], every_token=True)
    logits = results["logits"][chunk.scored[1:]].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def _text_tokens(tokenizer: Tokenizer) -> dict[int, bytes]:
    """The tokens that stand for text. Formats differ in their padding and their end token."""
    return {
        token: text
        for token, text in enumerate(tokenizer.token_bytes)
        if text and token not in tokenizer.end_ids
    }


def _other_vocabulary(difference: str) -> OptionError:
    return OptionError(
        "The model given as ", Option("against"), f" {difference}. Give one of the same vocabulary."
    )
