"""`load` and the `Engine`: the interface that the page, the client and the command line all use.

Tuning, saving and benchmarks are imported on first use, since imports are slow in a browser.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from rwkv_web.arrays import Floats
from rwkv_web.backends import open_backend
from rwkv_web.backends.base import Confirm, Progress, always_confirm, checked_progress
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.errors import OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.loaded.info import Info, describe
from rwkv_web.loaded.initial_state import open_initial_state
from rwkv_web.loaded.loading import STARTER, change_model, load_model, with_request_lora
from rwkv_web.loaded.lora import Lora, entries_of, read_lora
from rwkv_web.loaded.variant import LoraReport
from rwkv_web.models.hooks import Hook, hook_points
from rwkv_web.notices import warn_of
from rwkv_web.runtime import State
from rwkv_web.runtime.inputs import token_ids
from rwkv_web.serving import Service
from rwkv_web.serving.cache import PrefixCache
from rwkv_web.serving.requests import check_length, read_model_defaults
from rwkv_web.sources import DownloadOptions

if TYPE_CHECKING:
    from rwkv_web.benchmark import Measurement
    from rwkv_web.tuning.datasets.preview import Preview
    from rwkv_web.tuning.evaluation import Evaluation
    from rwkv_web.tuning.reports import TuneEstimate, TuneRun


@dataclass(frozen=True)
class Result:
    """What `Engine.run` gives."""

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
    progress = checked_progress(on_progress)
    with ExitStack() as undo:
        opened_backend = await open_backend(backend, run_ahead)
        undo.callback(opened_backend.dispose)
        downloads = DownloadOptions(cache, progress, headers_first=True)
        source = STARTER if model is None else model
        checkpoint = await open_checkpoint(source, layout, lora_alpha, downloads)
        undo.callback(checkpoint.close)
        loaded = await load_model(
            checkpoint,
            opened_backend,
            quant=quant,
            variant_options={"lora": lora, "state": state, "hooks": hooks, "layout": layout},
            tokenizer_option=tokenizer,
            defaults=read_model_defaults(checkpoint.metadata),
            cache_downloads=cache,
            progress=progress,
            started=started,
        )
        undo.callback(loaded.variant.close)
        warn_of(loaded.warnings)  # raises, where warnings are errors
        undo.pop_all()
    return Engine(loaded)


class Engine:
    """The calls on a loaded model. They may overlap, and then share each read of the weights."""

    def __init__(self, loaded: LoadedModel, shared_cache: PrefixCache | None = None) -> None:
        self._loaded = loaded
        self._change_lock = asyncio.Lock()  # one change at a time, and none during a save
        self.service = Service(lambda: self._loaded, shared_cache=shared_cache)
        self.completions = self.service.completions
        self.chat = self.service.chat
        self.embeddings = self.service.embeddings

    @property
    def loaded(self) -> LoadedModel:
        """The model as it is now. Every change puts a new value in its place."""
        return self._loaded

    @property
    def info(self) -> Info:
        return describe(self._loaded, self.service.defaults)

    @property
    def hook_points(self) -> dict[str, list[str]]:
        """Where hooks can run in this model, with the names of the values at each point."""
        return hook_points(self._loaded.runner.model)

    async def set_hooks(self, hooks: Sequence[Hook]) -> None:
        """Replace the hooks."""
        await self._change({"hooks": hooks})

    async def set_lora(
        self,
        lora: Sequence[Mapping[str, object]] | None,
        on_progress: Progress | None = None,
        *,
        confirm: Confirm = always_confirm,
    ) -> LoraReport:
        """Replace the adapters: `[{"source", "alpha", "strength", "blend"}]`, applied in order.

        `confirm` is awaited just before the change takes effect, and may raise to call it off.
        """
        known = list(self._loaded.runner.backend.warnings)
        before = await self._change({"lora": lora}, on_progress, confirm)
        variant = self._loaded.variant
        warn_of(variant.warnings)
        warn_of(new for new in self._loaded.runner.backend.warnings if new not in known)
        return variant.report(before.variant)

    async def set_state(
        self, state: object, layout: str | None = None, *, confirm: Confirm = always_confirm
    ) -> None:
        """Start from a tuned-state file or a State or, with None, from the model's own."""
        await self._change({"state": state, "layout": layout}, confirm=confirm)

    async def _change(
        self,
        options: Mapping[str, object],
        on_progress: Progress | None = None,
        confirm: Confirm = always_confirm,
    ) -> LoadedModel:
        """Swap in a changed model, and return the one that it replaced."""
        progress = checked_progress(on_progress)
        async with self._change_lock:
            old = self._loaded
            self._loaded = await change_model(old, options, progress, confirm)
            if self._loaded.fingerprints.with_hooks != old.fingerprints.with_hooks:
                self.service.cache.clear()
            return old

    async def load_state(self, source: object, layout: str | None = None) -> State:
        """What `set_state` takes, as a value for one request's `state`. The model is unchanged."""
        loaded = self._loaded
        loaded.runner.check_alive()
        model = loaded.runner.model
        if source is None:
            initial = await loaded.variant.own_state(loaded.base.checkpoint, model)
        else:
            downloads = DownloadOptions(loaded.base.cache_downloads)
            initial = await open_initial_state(source, model, downloads, layout)
        initial.state.check_made_by(loaded.fingerprints.weights)
        return initial.state

    async def load_lora(
        self,
        source: object,
        alpha: float | None = None,
        strength: float = 1.0,
        blend: object = None,
        on_progress: Progress | None = None,
    ) -> Lora:
        """An adapter as a value for one request's `lora`. The model is unchanged.

        It runs beside the model's matrices, so it must consist of low-rank pairs for those.
        `source` may also be a list like `load`'s `lora`, whose adapters then act as one.
        """
        loaded = self._loaded
        runner = loaded.runner
        runner.check_alive()
        entries = entries_of(source, alpha=alpha, strength=strength, blend=blend)
        downloads = DownloadOptions(loaded.base.cache_downloads, checked_progress(on_progress))
        lora, contents = await read_lora(entries, runner.model, runner.weights, downloads)
        self._loaded.runner.check_alive()
        warn_of(lora.warnings)
        loaded.base.loras[lora] = contents
        return lora

    async def unload_lora(self, lora: Lora) -> None:
        """Free a LoRA. Requests that have begun with it go on, and later ones are refused."""
        if not isinstance(lora, Lora):
            raise OptionError(f"Give a LoRA that was loaded, not {type(lora).__name__}.")
        contents = self._loaded.base.loras.pop(lora, None)
        if contents is not None:
            # A back end's compile must not be cancelled halfway.
            await asyncio.shield(self._loaded.runner.release(contents.factors))

    async def save(
        self, target: object, overwrite: bool = False, on_progress: Progress | None = None
    ) -> None:
        """Write the merged, quantised model to a path, or to an object with an async `write`."""
        from rwkv_web.loaded.saving import save_model

        _check_flags(overwrite=overwrite)
        progress = checked_progress(on_progress)
        async with self._change_lock:
            await save_model(self._loaded, target, overwrite, progress)

    async def tokenize(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise OptionError(f"text must be a string, not {type(text).__name__}.")
        check_length("tokenize", len(text))
        return await self.service.work.run(self._loaded.require_tokenizer().encode_pausably(text))

    async def detokenize(self, tokens: Iterable[int]) -> str:
        tokenizer = self._loaded.require_tokenizer()
        return tokenizer.decode(token_ids(tokens, self._loaded.runner.spec.vocab).tolist())

    async def end_token(self) -> int | None:
        """The id that ends a text, if the vocabulary has one."""
        return next(iter(self._loaded.require_tokenizer().end_ids), None)

    async def logits(
        self,
        tokens: Iterable[int],
        all: bool = False,
        chunk: int | None = None,
        state: State | None = None,
        lora: Lora | None = None,
    ) -> Floats:
        """The last token's logits or, with `all`, every token's. `chunk` is tokens per step."""
        _check_flags(all=all)
        if chunk is not None and (type(chunk) is not int or chunk < 1):
            raise OptionError(f"chunk is a number of tokens, 1 or more; not {chunk!r:.40}.")
        loaded = await with_request_lora(self._loaded, lora)
        async with loaded.runner.sequence(loaded.checked_state(state)) as sequence:
            rows = (await sequence.run(tokens, every_token=all, chunk=chunk))["logits"]
        return rows if all else rows.reshape(-1)

    async def run(
        self,
        tokens: Iterable[int] | None = None,
        embeddings: object = None,
        state: State | None = None,
        all: bool = False,
        hidden: bool = False,
        lora: Lora | None = None,
    ) -> Result:
        """Read tokens, or embeddings [tokens, width] in their place, and return the new state."""
        _check_flags(all=all, hidden=hidden)
        if (tokens is None) == (embeddings is None):
            raise OptionError("Give either tokens or embeddings.")
        wants = ("logits", "hidden") if hidden else ("logits",)
        loaded = await with_request_lora(self._loaded, lora)
        async with loaded.runner.sequence(loaded.checked_state(state)) as sequence:
            results = await sequence.run(tokens, embeddings, wants, every_token=all)
            reached = await sequence.state()
        if not all:
            results = {name: rows[0] for name, rows in results.items()}
        signed = State(reached.version, reached.arrays, made_by=loaded.fingerprints.weights)
        return Result(results["logits"], results.get("hidden"), signed)

    async def tune(
        self, examples: object, *, lora: Lora | None = None, **options: Any
    ) -> "TuneRun":
        """Train a state or a LoRA on a file or a list. The model itself stays as it is.

        What to train: `method`, `state`, and a LoRA's `rank`, `alpha` and `matrices`. How: `steps`,
        `batch`, `learning_rate`, `final_learning_rate`, `warmup`, `clip` and `seed`. On what:
        `max_length`, `template`, `thinking`, `system`, `held_out` and `held_out_every`. For pairs
        of a chosen and a rejected reply: `beta`, `ordinary`, `ordinary_limit` and `choices`. While
        it runs: `on_step`, `signal`, `on_save`, `save_every` and `resume`. A `lora` stays frozen,
        as part of the model that is tuned.
        """
        from rwkv_web.tuning.training import tune

        return await tune(await with_request_lora(self._loaded, lora), examples, options)

    async def estimate_tuning(
        self, examples: object, *, lora: Lora | None = None, **options: Any
    ) -> "TuneEstimate":
        """The time and memory that `tune` would take, from a timed step."""
        from rwkv_web.tuning.estimate import estimate_tuning

        return await estimate_tuning(await with_request_lora(self._loaded, lora), examples, options)

    async def preview_examples(
        self,
        examples: object,
        max_length: int | None = None,
        template: str | None = None,
        thinking: str | None = None,
        first: int = 0,
        count: int = 20,
        *,
        system: str | None = None,
        choices: bool = False,
        lora: Lora | None = None,
        state: object = None,
    ) -> "Preview":
        """Check a file or a list as tuning would, and show `count` of its examples.

        A `lora` may bring a chat format. A `state` changes nothing, but is taken as by `tune`.
        """
        from rwkv_web.tuning.datasets.preview import preview

        return await preview(
            await with_request_lora(self._loaded, lora),
            examples,
            max_length=max_length,
            reading={
                "template": template,
                "thinking": thinking,
                "system": system,
                "choices": choices,
            },
            first=first,
            count=count,
        )

    async def evaluate(
        self,
        examples: object,
        state: object = None,
        against: object = None,
        max_length: int | None = None,
        template: str | None = None,
        thinking: str | None = None,
        on_progress: Progress | None = None,
        lora: Lora | None = None,
        *,
        system: str | None = None,
        choices: bool = False,
    ) -> "Evaluation":
        """The loss on a file or a list. `against` is an Engine, a model, or "unquantised"."""
        from rwkv_web.tuning.evaluation import evaluate

        progress = checked_progress(on_progress)
        return await evaluate(
            await with_request_lora(self._loaded, lora),
            examples,
            state=state,
            against=against,
            max_length=max_length,
            reading={
                "template": template,
                "thinking": thinking,
                "system": system,
                "choices": choices,
            },
            progress=progress,
            open_model=partial(_open_other_model, self._loaded, progress),
        )

    async def export_chat_state(self, /, messages: object, **options: Any) -> bytes | None:
        """The cached state before this chat's last reply, as bytes, or None if there is none."""
        return await self.service.export_chat_state(messages, **options)

    async def import_chat_state(
        self, data: bytes, state: State | None = None, lora: Lora | None = None
    ) -> bool:
        """Put an exported chat state in the cache. False if another model made it."""
        return await self.service.import_chat_state(data, state, lora)

    def interrupt(self) -> None:
        """End every reply in progress, keeping what it has written."""
        self.service.interrupt()

    async def benchmark(
        self,
        prompt_tokens: int = 128,
        reply_tokens: int = 32,
        rounds: int = 3,
        on_progress: Progress | None = None,
        *,
        profile: bool = False,
        lora: Lora | None = None,
    ) -> "Measurement":
        """Measure this model's speed and memory on this device."""
        from rwkv_web.benchmark import measure

        progress = checked_progress(on_progress)
        loaded = await with_request_lora(self._loaded, lora)
        return await measure(loaded, prompt_tokens, reply_tokens, rounds, profile, progress)

    async def diagnostics(self) -> dict[str, Any]:
        """The back end, its limits and its checks, for a bug report."""
        backend = self._loaded.runner.backend
        return {"backend": backend.name, "adapter": backend.adapter, **backend.diagnostics()}

    async def dispose(self) -> None:
        """End every call, and release the memory and the files."""
        await self._loaded.runner.dispose()
        self.service.cache.clear()
        self._loaded.base.loras.clear()
        self._loaded.variant.close()
        self._loaded.base.checkpoint.close()

    async def __aenter__(self) -> "Engine":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.dispose()


def _check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise OptionError(f"{name} is true or false, not {flag!r:.40}.")


@asynccontextmanager
async def _open_other_model(
    beside: LoadedModel, progress: Progress, other: object
) -> AsyncIterator[LoadedModel]:
    """Another engine's model, or a file loaded for the block with the settings of `beside`."""
    if isinstance(other, Engine):
        yield other.loaded
        return
    engine = await load(
        other,
        backend=beside.runner.backend.name,
        tokenizer=beside.base.tokenizer_option,
        cache=beside.base.cache_downloads,
        on_progress=progress,
    )
    async with engine:
        yield engine.loaded
