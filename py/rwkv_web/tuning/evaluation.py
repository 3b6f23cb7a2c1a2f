"""How well a model predicts examples."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

import numpy as np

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
from rwkv_web.tuning.example import Example, Pair
from rwkv_web.tuning.metrics import LossTotals, share_above_zero
from rwkv_web.tuning.scoring import Scorer, open_scorer
from rwkv_web.tuning.start_state import open_start_state

# Gives the model that the option `against` names, for the length of a `with` block.
ModelOpener = Callable[[object], AbstractAsyncContextManager[LoadedModel]]


@dataclass(frozen=True)
class PairFigures:
    """What a model makes of the rejected replies of some pairs, beside the chosen ones."""

    likelier: float  # the share of pairs whose chosen reply is likelier. A tie counts as half.
    rejected_loss: float  # the mean for a token of the rejected replies


@dataclass(frozen=True)
class Evaluation:
    """A model's figures over the scored tokens of some examples. Of pairs, the chosen replies."""

    tokens: int  # that were scored
    loss: float  # their mean, in nats
    perplexity: float
    bits_per_byte: float | None  # None if they stand for no text
    examples: int
    cut: int
    skipped: int
    warnings: list[str]
    against: Comparison | None = None
    pairs: PairFigures | None = None


async def evaluate(
    model: LoadedModel,
    examples: object,
    *,
    state: object,
    against: object,
    max_length: int | None,
    reading: Mapping[str, object],
    progress: Progress,
    open_model: ModelOpener,
) -> Evaluation:
    """Score examples of any size in constant memory. The options are those of `Engine.evaluate`."""
    reader = DatasetReader(model, **reading)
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

        def entries() -> AsyncIterator[Entry]:
            return reader.stream(data, Tally(max_length))

        comparison = pairs = None
        if against is not None:
            async with _open_reference(predictor, against, open_model, progress) as reference:
                check_same_vocabulary(predictor, reference)
                on_scored(0)
                totals, comparison = await compare(entries(), predictor, reference, on_scored)
        if against is None or tally.pairs:
            on_scored(0)
            totals, pairs = await _score(entries(), predictor, on_scored)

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
        pairs=pairs,
    )


async def _score(
    entries: AsyncIterator[Entry], model: Predictor, on_scored: Callable[[int], None]
) -> tuple[LossTotals, PairFigures | None]:
    chosen = LossTotals(model.tokenizer, model.runner.spec.vocab)  # and every ordinary example
    rejected = LossTotals(model.tokenizer, model.runner.spec.vocab)

    async def add(scorer: Scorer, example: Example, continues: bool, totals: LossTotals) -> float:
        """Add an example to the totals, and return its ln p."""
        log_probability = 0.0
        async for scores in scorer.score(example, continues):
            totals.add(example.tokens[scores.positions], scores.losses)
            log_probability -= float(scores.losses.sum(dtype=np.float64))
            on_scored(chosen.tokens + rejected.tokens)
        return log_probability

    log_ratios = []
    async with open_scorer(model.runner, model.state) as scorer:
        async for entry in entries:
            example = entry.example
            if isinstance(example, Pair):
                log_ratio = await add(scorer, example.chosen, False, chosen)
                log_ratio -= await add(scorer, example.rejected, False, rejected)
                log_ratios.append(log_ratio)
            else:
                await add(scorer, example, entry.continues, chosen)
    if not log_ratios:
        return chosen, None
    return chosen, PairFigures(share_above_zero(log_ratios), rejected.loss)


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
