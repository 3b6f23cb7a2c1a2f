"""How well a model predicts examples."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from rwkv_web.backends.base import Progress
from rwkv_web.loaded import LoadedModel
from rwkv_web.serving.options import integer
from rwkv_web.tuning.comparison import (
    Comparison,
    Predictor,
    check_same_vocabulary,
    compare,
    load_unquantised,
)
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.datasets.tally import Entry, Tally
from rwkv_web.tuning.metrics import LossTotals
from rwkv_web.tuning.scoring import open_scorer
from rwkv_web.tuning.start_state import open_start_state

# Gives the model that the option `against` names, for the length of a `with` block.
ModelOpener = Callable[[object], AbstractAsyncContextManager[LoadedModel]]


@dataclass(frozen=True)
class Evaluation:
    """A model's figures over the scored tokens of some examples."""

    tokens: int  # that were scored
    loss: float  # their mean, in nats
    perplexity: float
    bits_per_byte: float | None  # None if they stand for no text
    examples: int
    cut: int
    skipped: int
    warnings: list[str]
    against: Comparison | None = None


async def evaluate(
    model: LoadedModel,
    examples: object,
    *,
    state: object,
    against: object,
    max_length: int | None,
    template: object,
    thinking: object,
    progress: Progress,
    open_model: ModelOpener,
) -> Evaluation:
    """Score examples of any size in constant memory. The options are those of `Engine.evaluate`."""
    reader = DatasetReader(model, template, thinking)
    if max_length is not None:
        max_length = integer("max_length", max_length, 2, 2**31 - 1)
    predictor = Predictor(model.runner, await open_start_state(model, state), model.base.tokenizer)

    async with reader.open(examples) as data:
        # A first pass finds any bad row before the long work, and gives the total for progress.
        tally = Tally(max_length)
        async for _ in reader.stream(data, tally):
            pass

        def on_scored(tokens: int) -> None:
            progress("evaluate", tokens, tally.scored_tokens)

        entries = reader.stream(data, Tally(max_length))
        comparison = None
        if against is None:
            on_scored(0)
            totals = await _score(entries, predictor, on_scored)
        else:
            async with _open_reference(predictor, against, open_model, progress) as reference:
                check_same_vocabulary(predictor, reference)
                on_scored(0)
                totals, comparison = await compare(entries, predictor, reference, on_scored)

    return Evaluation(
        tokens=totals.tokens,
        loss=totals.loss,
        perplexity=totals.perplexity,
        bits_per_byte=totals.bits_per_byte,
        examples=tally.examples,
        cut=tally.cut,
        skipped=tally.skipped,
        warnings=data.warnings + tally.warnings,
        against=comparison,
    )


async def _score(
    entries: AsyncIterator[Entry], model: Predictor, on_scored: Callable[[int], None]
) -> LossTotals:
    totals = LossTotals(model.tokenizer, model.runner.spec.vocab)
    async with open_scorer(model.runner, model.state) as scorer:
        async for entry in entries:
            async for scores in scorer.score(entry.example, entry.continues):
                totals.add(entry.example.tokens[scores.positions], scores.losses)
                on_scored(totals.tokens)
    return totals


@asynccontextmanager
async def _open_reference(
    model: Predictor, against: object, open_model: ModelOpener, progress: Progress
) -> AsyncIterator[Predictor]:
    if isinstance(against, str) and against.lower() in ("unquantised", "unquantized"):
        async with load_unquantised(model, progress) as unquantised:
            yield unquantised
    else:
        async with open_model(against) as other:
            yield Predictor(other.runner, other.runner.initial_state, other.base.tokenizer)
