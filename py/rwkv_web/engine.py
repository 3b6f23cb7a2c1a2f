"""Load, run and generate: what the page, the client and the command line all call."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rwkv_web.arrays import Floats
from rwkv_web.backends import open_backend
from rwkv_web.backends.base import Progress, checked_progress
from rwkv_web.checkpoint import Checkpoint, open_checkpoint
from rwkv_web.checkpoint.fingerprint import Fingerprinter
from rwkv_web.errors import OptionError
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.models.hooks import Hook, hook_points
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import describe_types, layer_types
from rwkv_web.models.weights import PROJECTION, Weights
from rwkv_web.notices import warn_of
from rwkv_web.runtime import Runner, State
from rwkv_web.runtime.inputs import token_ids
from rwkv_web.serving import Service
from rwkv_web.serving.requests import check_length
from rwkv_web.sources import DownloadOptions, reading_through
from rwkv_web.text.choosing import choose_tokenizer
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.variant import LoraReport, Start, Variant, open_start, state_tensors

if TYPE_CHECKING:
    from rwkv_web.benchmark import Measurement
    from rwkv_web.checkpoint.adapters import LoraInfo
    from rwkv_web.tuning.evaluation import Evaluation, Subject
    from rwkv_web.tuning.examples import ExampleReader
    from rwkv_web.tuning.previews import Preview
    from rwkv_web.tuning.reports import TuneEstimate, TuneRun
    from rwkv_web.tuning.training import Training

STARTER = Path(__file__).parent / "data" / "starter.safetensors"


@dataclass(frozen=True)
class Info:
    name: str
    version: str
    layers: int
    width: int
    vocab: int
    outputs: int
    backend: str
    adapter: str
    weight_bytes: int
    tokenizer: str | None  # None if the model suggests none; only text calls need one
    defaults: dict[str, Any]
    quant: str | list[str]
    lora: "list[LoraInfo]"
    state: str | None  # the file that the initial state came from, unless that is blank
    fingerprint: str  # of all that gives a state its meaning
    warnings: list[str] = field(default_factory=list)  # each was also issued as a LoadWarning
    device: str = ""  # the GPU or the CPU's kernels; `adapter` is its first name


@dataclass(frozen=True)
class Result:
    logits: Floats  # [outputs], or with `all` [tokens, outputs]
    hidden: Floats | None  # likewise, of the width: the input of the head
    state: State


async def load(
    model: object = None,
    *,
    backend: str = "auto",
    quant: object = "none",
    lora: Sequence[Mapping[str, object]] | None = None,
    lora_alpha: float | None = None,
    state: object = None,
    tokenizer: object = None,
    layout: str | None = None,
    hooks: Sequence[Hook] = (),
    on_progress: Progress | None = None,
    run_ahead: bool = True,
    cache: bool = True,
) -> "Engine":
    """Load a path, folder, URL, bytes or Blob, or a list of them; by default, the starter model."""
    started = time.perf_counter()
    _check_flags(run_ahead=run_ahead, cache=cache)
    with ExitStack() as undo:
        chosen = await open_backend(backend, run_ahead)
        undo.callback(chosen.dispose)
        downloads = DownloadOptions(cache, checked_progress(on_progress), headers_first=True)
        given = STARTER if model is None else model
        checkpoint = await open_checkpoint(given, layout, lora_alpha, downloads)
        undo.callback(checkpoint.close)
        weights = Weights(checkpoint, layer_types(quant, checkpoint.spec.layers))
        engine = Engine(Runner(build_model(checkpoint), chosen), weights, cache)
        await engine._change(on_progress, lora=lora, state=state, hooks=hooks, tokenizer=tokenizer)
        warn_of(engine.info.warnings)
        undo.pop_all()
    engine._load_seconds = time.perf_counter() - started
    return engine


class Engine:
    """A loaded model. Calls may overlap, and then share each read of the weights."""

    def __init__(self, runner: Runner, weights: Weights, cache: bool = True) -> None:
        self._runner, self._weights, self._keeps_downloads = runner, weights, cache
        self._variant, self._changing = Variant(), asyncio.Lock()
        self._fingerprinter = Fingerprinter(weights.checkpoint)
        self._quant: str | list[str] = "none"
        self._load_seconds = 0.0
        self._state_name: str | None = None
        checkpoint = weights.checkpoint
        self._warnings = checkpoint.warnings
        self._service = Service(runner, self._need_tokenizer, checkpoint.name, checkpoint.metadata)
        self.completions = self._service.completions
        self.chat = self._service.chat
        self.embeddings = self._service.embeddings

    async def _choose_tokenizer(
        self, choice: object, adapted: Checkpoint, downloads: DownloadOptions
    ) -> None:
        """Added tokens make room for a longer vocabulary, but do not change the default."""
        self._tokenizer_choice = choice
        checkpoint = self._weights.checkpoint if choice is None else adapted
        self._tokenizer: Tokenizer | OptionError
        try:
            self._tokenizer = await choose_tokenizer(
                choice,
                checkpoint.spec.vocab,
                checkpoint.vocabulary,
                checkpoint.vocabulary_file,
                downloads,
            )
            self._warnings += self._tokenizer.warnings
        except OptionError as error:
            if choice is not None:
                raise
            self._tokenizer = error
            if checkpoint.vocabulary_file:
                self._warnings.append(f"The model runs on token ids only. {error}")

    async def _change(self, progress: Progress | None = None, **changes: object) -> LoraReport:
        """Change the adapters, the initial state or the hooks. After a failure nothing has."""
        runner, report = self._runner, checked_progress(progress)
        base = self._fingerprinter.checkpoint
        downloads = DownloadOptions(self._keeps_downloads, report)
        async with self._changing:
            runner.check_alive()
            old = self._variant
            new = await old.changed(base, runner.model, changes, downloads)
            try:
                start = await new.initial(base, runner.model)
                adapted = new.checkpoint(base)
                if "tokenizer" in changes:
                    await self._choose_tokenizer(changes["tokenizer"], adapted, downloads)
                weights = replace(self._weights, checkpoint=adapted, edits=new.edits)
                async with reading_through(base.sources, report):
                    if "lora" in changes:
                        same = adapted.spec == runner.spec  # or else the adapters add tokens
                        model = runner.model if same else build_model(adapted)
                        await runner.load(model, weights, new.hooks, report)
                    elif "hooks" in changes:
                        await runner.compile(new.hooks)
                    else:
                        await runner.restart()
                    await self._adopt(new, weights, start)
            except BaseException:
                new.close(keeping=old)
                raise
            old.close(keeping=new)
            return new.report(old)

    async def _adopt(self, variant: Variant, weights: Weights, start: Start) -> None:
        """Only the first call waits: for any weights that the back end did not read."""
        quant = sorted((layer, dtype.name) for layer, dtype in weights.quant.items())
        service, fingerprint = self._service, partial(self._fingerprinter.of, quant)
        bare = await fingerprint(replace(variant, start=None).identity)
        if bare != service.bare_fingerprint:
            service.cache.clear()
        service.bare_fingerprint, service.fingerprint = bare, await fingerprint(variant.identity)
        self._weights, self._variant, self._state_name = weights, variant, start.name
        self._runner.initial_state, self._quant = start.state, self._describe_quant()

    def _describe_quant(self) -> str | list[str]:
        """As asked for, or as a saved model came."""
        held = {
            int(projection[1]): recipe.dtype
            for recipe in self._weights.recipes(self._runner.model)
            if recipe.dtype in QUANTS.values()
            and (projection := PROJECTION.fullmatch(recipe.matrix.name))
        }
        return describe_types({**self._weights.quant, **held}, self._runner.spec.layers)

    @property
    def info(self) -> Info:
        spec, backend = self._runner.spec, self._runner.backend
        return Info(
            name=self._weights.checkpoint.name,
            version=spec.version,
            layers=spec.layers,
            width=spec.width,
            vocab=spec.vocab,
            outputs=spec.outputs,
            backend=backend.name,
            adapter=backend.adapter,
            weight_bytes=backend.weight_bytes,
            tokenizer=None if isinstance(self._tokenizer, OptionError) else self._tokenizer.name,
            defaults=dict(self._service.defaults),
            quant=self._quant,
            lora=self._variant.adapters,
            state=self._state_name,
            fingerprint=self._service.fingerprint,
            device=backend.adapter,
            warnings=self._warnings + self._variant.warnings,
        )

    @property
    def hook_points(self) -> dict[str, list[str]]:
        """Where hooks can run in this model, with the names of the values at each point."""
        return hook_points(self._runner.model)

    async def set_hooks(self, hooks: Sequence[Hook]) -> None:
        await self._change(hooks=hooks)

    async def set_lora(
        self, lora: Sequence[Mapping[str, object]] | None, on_progress: Progress | None = None
    ) -> LoraReport:
        """Replace the adapters: `[{"source", "alpha", "strength", "blend"}]`, applied in order."""
        report = await self._change(on_progress, lora=lora)
        warn_of(self._variant.warnings)
        return report

    async def set_state(self, state: object) -> None:
        """Start from a tuned-state file or a State or, with None, from the model's own."""
        await self._change(state=state)

    async def load_state(self, source: object) -> State:
        """What `set_state` takes, as a value for one request's `state`. The model is unchanged."""
        self._runner.check_alive()
        if source is None:  # the model's own
            bare, base = replace(self._variant, start=None), self._fingerprinter.checkpoint
            return (await bare.initial(base, self._runner.model)).state
        downloads = DownloadOptions(self._keeps_downloads)
        return (await open_start(source, self._runner.model, downloads)).state

    async def save(
        self, target: object, overwrite: bool = False, on_progress: Progress | None = None
    ) -> None:
        """Write the merged, quantised model to a path, or to an object with an async `write`."""
        from rwkv_web.models.saving import write_saved_model
        from rwkv_web.sources.sinks import open_sink

        _check_flags(overwrite=overwrite)
        runner, progress = self._runner, checked_progress(on_progress)
        async with self._changing:
            runner.check_alive()
            start = self._variant.start
            with open_sink(target, overwrite) as sink:
                await write_saved_model(
                    sink,
                    self._weights,
                    state=state_tensors(start.state, runner.model) if start else None,
                    tokenizer=self._tokenizer_choice,
                    read_matrix=runner.read_matrix,
                    progress=lambda _, done, total: progress("weights", done, total),
                )

    async def tokenize(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise OptionError(f"text must be a string, not {type(text).__name__}.")
        check_length("tokenize", len(text))
        return (await self._need_tokenizer()).encode(text)

    async def detokenize(self, tokens: Iterable[int]) -> str:
        tokenizer = await self._need_tokenizer()
        return tokenizer.decode(token_ids(tokens, self._runner.spec.vocab).tolist())

    async def end_token(self) -> int | None:
        """The id that ends a text, if the vocabulary has one."""
        return next(iter((await self._need_tokenizer()).end_ids), None)

    async def logits(
        self,
        tokens: Iterable[int],
        all: bool = False,
        chunk: int | None = None,
        state: State | None = None,
    ) -> Floats:
        """The last token's logits or, with `all`, every token's. `chunk` is tokens per step."""
        _check_flags(all=all)
        if chunk is not None and (type(chunk) is not int or chunk < 1):
            raise OptionError(f"chunk is a number of tokens, 1 or more; not {chunk!r:.40}.")
        async with self._runner.sequence(state) as sequence:
            rows = (await sequence.run(tokens, every_token=all, chunk=chunk))["logits"]
        return rows if all else rows.reshape(-1)

    async def run(
        self,
        tokens: Iterable[int] | None = None,
        embeddings: object = None,
        state: State | None = None,
        all: bool = False,
        hidden: bool = False,
    ) -> Result:
        """Read tokens, or embeddings [tokens, width] in their place, and return the new state."""
        _check_flags(all=all, hidden=hidden)
        if (tokens is None) == (embeddings is None):
            raise OptionError("Give either tokens or embeddings.")
        wants = ("logits", "hidden") if hidden else ("logits",)
        async with self._runner.sequence(state) as sequence:
            results = await sequence.run(tokens, embeddings, wants, every_token=all)
            rows = {name: value if all else value[0] for name, value in results.items()}
            return Result(rows["logits"], rows.get("hidden"), await sequence.state())

    async def tune(self, examples: object, **options: Any) -> "TuneRun":
        """Train a state or a LoRA on a file or a list. The model itself stays as it is.

        What to train: `method`, `state`, and a LoRA's `rank`, `alpha` and `matrices`. How: `steps`,
        `batch`, `learning_rate`, `final_learning_rate`, `warmup`, `clip` and `seed`. On what:
        `max_length`, `template`, `thinking`, `held_out` and `held_out_every`. While it runs:
        `on_step`, `signal`, `on_save`, `save_every` and `resume`.
        """
        return await (await self._training(examples, **options)).run()

    async def estimate_tuning(self, examples: object, **options: Any) -> "TuneEstimate":
        """The time and memory that `tune` would take, from a timed step."""
        return await (await self._training(examples, **options)).estimate()

    async def _training(
        self,
        examples: object,
        /,
        template: object = None,
        thinking: object = None,
        max_length: object = None,
        held_out: object = None,
        state: object = None,
        **options: Any,
    ) -> "Training":
        from rwkv_web.tuning.lessons import read_lesson
        from rwkv_web.tuning.training import Training, check_tunable

        check_tunable(self._runner, options)
        lesson = await read_lesson(self._reader(template, thinking), examples, max_length, held_out)
        start = await self._start(state)
        return Training(self._runner, start, self._service.identity(start), lesson, options)

    async def _start(self, state: object) -> State:
        given = state if isinstance(state, State | None) else await self.load_state(state)
        return self._runner.checked(given) or self._runner.initial_state

    async def preview_examples(
        self,
        examples: object,
        max_length: int | None = None,
        template: str | None = None,
        thinking: str | None = None,
        first: int = 0,
        count: int = 20,
    ) -> "Preview":
        """Check a file or a list as tuning would, and show `count` of its examples."""
        from rwkv_web.tuning.previews import preview

        return await preview(self._reader(template, thinking), examples, max_length, first, count)

    async def evaluate(
        self,
        examples: object,
        state: object = None,
        against: object = None,
        max_length: int | None = None,
        template: str | None = None,
        thinking: str | None = None,
        on_progress: Progress | None = None,
    ) -> "Evaluation":
        """The loss on a file or a list. `against` is an Engine, a model, or "unquantised"."""
        from rwkv_web.tuning.evaluation import Subject, evaluate

        reader, progress = self._reader(template, thinking), checked_progress(on_progress)
        model = Subject(self._runner, await self._start(state), reader.tokenizer)
        reference = None if against is None else partial(self._reference, against, model, progress)
        return await evaluate(examples, reader, max_length, model, reference, progress)

    async def _reference(
        self, what: object, model: "Subject", progress: Progress, loaded: AsyncExitStack
    ) -> "Subject":
        from rwkv_web.tuning.evaluation import Subject, unquantised

        if isinstance(what, str) and what.lower() in ("unquantised", "unquantized"):
            return await unquantised(model, self._weights, progress, loaded)
        if not isinstance(what, Engine):
            other = await load(
                what,
                backend=self._runner.backend.name,
                tokenizer=self._tokenizer_choice,
                cache=self._keeps_downloads,
                on_progress=progress,
            )
            what = await loaded.enter_async_context(other)
        return Subject(what._runner, None, what._reader().tokenizer)

    def _reader(self, template: object = None, thinking: object = None) -> "ExampleReader":
        from rwkv_web.tuning.examples import ExampleReader

        self._runner.check_alive()
        spec, defaults = self._runner.spec, self._service.defaults
        return ExampleReader(spec, self._tokenizer, defaults, template, thinking)

    async def export_chat_state(self, /, messages: object, **options: Any) -> bytes | None:
        return await self._service.export_chat_state(messages, **options)

    async def import_chat_state(self, data: bytes, state: State | None = None) -> bool:
        return await self._service.import_chat_state(data, state)

    def interrupt(self) -> None:
        """End every reply in progress, keeping what it has written."""
        self._service.interrupt()

    async def benchmark(
        self,
        prompt_tokens: int = 128,
        reply_tokens: int = 32,
        rounds: int = 3,
        on_progress: Progress | None = None,
        *,
        profile: bool = False,
    ) -> "Measurement":
        from rwkv_web.benchmark import measure

        sizes = {"prompt_tokens": prompt_tokens, "reply_tokens": reply_tokens, "rounds": rounds}
        progress = checked_progress(on_progress)
        return await measure(
            self._runner, self._weights, self._load_seconds, progress, profile, **sizes
        )

    async def diagnostics(self) -> dict[str, Any]:
        backend = self._runner.backend
        return {"backend": backend.name, "adapter": backend.adapter, **backend.diagnostics()}

    async def dispose(self) -> None:
        await self._runner.dispose()
        self._service.cache.clear()
        self._variant.close()
        self._weights.checkpoint.close()

    async def __aenter__(self) -> "Engine":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.dispose()

    async def _need_tokenizer(self) -> Tokenizer:
        self._runner.check_alive()
        if isinstance(self._tokenizer, OptionError):
            raise OptionError(str(self._tokenizer))
        return self._tokenizer


def _check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise OptionError(f"{name} is true or false, not {flag!r:.40}.")
