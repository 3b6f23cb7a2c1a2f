"""Load, run and generate: what the page, the client and the command line all call."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rwkv_web.arrays import Floats
from rwkv_web.backends import open_backend
from rwkv_web.backends.base import Progress
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.fingerprint import fingerprint
from rwkv_web.errors import OptionError
from rwkv_web.models.hooks import Hook, hook_points
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import describe_types, layer_types
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner, State
from rwkv_web.runtime.inputs import token_ids
from rwkv_web.serving import Service
from rwkv_web.text.choosing import choose_tokenizer
from rwkv_web.text.tokenizers import Tokenizer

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
    fingerprint: str  # of all that gives a state its meaning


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
    tokenizer: object = None,
    layout: str | None = None,
    hooks: Sequence[Hook] = (),
    on_progress: Progress | None = None,
) -> "Engine":
    """Load a path, folder, URL, bytes or Blob, or a list of them; by default, the starter model."""
    with ExitStack() as undo:
        chosen = await open_backend(backend)
        undo.callback(chosen.dispose)
        checkpoint = await open_checkpoint(STARTER if model is None else model, layout)
        undo.callback(checkpoint.close)
        weights = Weights(checkpoint, layer_types(quant, checkpoint.spec.layers))
        engine = Engine(Runner(build_model(checkpoint), chosen), weights)
        await engine._start(tokenizer, hooks, on_progress or _ignore)
        undo.pop_all()
    return engine


class Engine:
    """A loaded model. Calls may overlap, and then share each read of the weights."""

    def __init__(self, runner: Runner, weights: Weights) -> None:
        self._runner, self._weights = runner, weights
        self._hooks: Sequence[Hook] = ()
        self._hook_changes = 0
        checkpoint = weights.checkpoint
        self._service = Service(runner, self._need_tokenizer, checkpoint.name, checkpoint.metadata)
        self.completions = self._service.completions
        self.chat = self._service.chat
        self.embeddings = self._service.embeddings

    async def _start(self, tokenizer: object, hooks: Sequence[Hook], progress: Progress) -> None:
        checkpoint = self._weights.checkpoint
        self._tokenizer: Tokenizer | OptionError
        try:
            self._tokenizer = await choose_tokenizer(
                tokenizer, checkpoint.spec.vocab, checkpoint.vocabulary, checkpoint.vocabulary_file
            )
        except OptionError as error:
            if tokenizer is not None:
                raise
            self._tokenizer = error
        self._base_fingerprint = await fingerprint(checkpoint.tensors.values(), self._quant)
        await self._reload(self._weights, hooks, progress)

    async def _reload(self, weights: Weights, hooks: Sequence[Hook], progress: Progress) -> None:
        hooks = tuple(hooks)
        # Nothing identifies a function, so a hooked model shares its states with no other.
        self._hook_changes += 1
        hooked = (id(self), self._hook_changes) if hooks else None
        mark = await fingerprint([], self._base_fingerprint, hooked)
        await self._runner.load(weights, hooks, progress, mark)
        self._weights, self._hooks = weights, hooks

    @property
    def _quant(self) -> str | list[str]:
        return describe_types(self._weights.quant, self._runner.spec.layers)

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
            fingerprint=self._runner.fingerprint,
        )

    @property
    def hook_points(self) -> dict[str, list[str]]:
        """Where hooks can run in this model, with the names of the values at each point."""
        return hook_points(self._runner.model)

    async def set_hooks(self, hooks: Sequence[Hook]) -> None:
        await self._reload(self._weights, hooks, _ignore)

    async def tokenize(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise OptionError(f"text must be a string, not {type(text).__name__}.")
        return (await self._need_tokenizer()).encode(text)

    async def detokenize(self, tokens: Iterable[int]) -> str:
        tokenizer = await self._need_tokenizer()
        return tokenizer.decode(token_ids(tokens, self._runner.spec.vocab).tolist())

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
            rows = (await sequence.run(tokens, every_row=all, chunk=chunk))["logits"]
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
            results = await sequence.run(tokens, embeddings, wants, every_row=all)
            rows = {name: value if all else value[0] for name, value in results.items()}
            return Result(rows["logits"], rows.get("hidden"), await sequence.state())

    async def export_chat_state(self, /, messages: object, **options: Any) -> bytes | None:
        return await self._service.export_chat_state(messages, **options)

    async def import_chat_state(self, data: bytes) -> bool:
        return await self._service.import_chat_state(data)

    def interrupt(self) -> None:
        """End every reply in progress, keeping what it has written."""
        self._service.interrupt()

    async def diagnostics(self) -> dict[str, Any]:
        backend = self._runner.backend
        return {"backend": backend.name, "adapter": backend.adapter, **backend.diagnostics()}

    async def dispose(self) -> None:
        await self._runner.dispose()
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


def _ignore(*_: object) -> None:
    pass
