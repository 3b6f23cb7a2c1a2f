"""A runner whose model is a Python function of everything that it has read."""

import asyncio
import zlib
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from rwkv_web.loaded.initial_state import InitialState
from rwkv_web.loaded.model import Fingerprints, LoadedModel
from rwkv_web.loaded.variant import Variant
from rwkv_web.serving import Service
from rwkv_web.serving.requests import read_model_defaults
from rwkv_web.text.tokenizers import ByteTokenizer


@dataclass(frozen=True)
class FakeState:
    tokens: tuple
    nbytes = 1000

    def check_made_by(self, fingerprint):
        """Any model may start from it."""


class FakeSequence:
    def __init__(self, runner, state):
        self.runner = runner
        self.tokens = list(state.tokens) if state else []

    async def read(self, tokens):
        assert len(tokens)
        await asyncio.sleep(0)
        self.tokens += tokens
        self.runner.tokens_read += tokens

    async def generate(self, prompt, sampler, wanted):
        while True:
            await self.read(prompt)
            prompt = [sampler.pick(logits := self.runner.model(self.tokens))]
            yield prompt[0], logits

    async def state(self):
        return FakeState(tuple(self.tokens))


class FakeRunner:
    def __init__(self, model, size):
        self.model = model
        self.spec = SimpleNamespace(vocab=size, outputs=size, width=8)
        self.has_python_hooks = False
        self.initial_state = FakeState(())
        self.tokens_read = []
        self.open_sequences = 0

    def check_alive(self):
        """It is never disposed of."""

    def checked(self, state):
        return state

    @asynccontextmanager
    async def sequence(self, state, position, owner):
        self.open_sequences += 1
        try:
            yield FakeSequence(self, state)
        finally:
            self.open_sequences -= 1


def noise(size, scale=1.0):
    """Random logits that depend on every token read, so that a wrong state shows."""
    pool = np.random.default_rng(0).normal(0, scale, size + 50_000).astype(np.float32)

    def model(tokens):
        start = zlib.crc32(np.array(tokens, np.int32).tobytes()) % 50_000
        return pool[start : start + size].copy()

    return model


def scripted(tokens, size):
    """Writes these tokens, whatever it reads, and then ends the text."""
    script = iter(tokens)

    def model(_):
        logits = np.zeros(size, np.float32)
        logits[next(script, 0)] = 60
        return logits

    return model


class FakeService(Service):
    """A service whose loaded model a test can look into and replace."""

    def __init__(self, loaded, **options):
        self.loaded, self.runner = loaded, loaded.runner
        super().__init__(lambda: self.loaded, **options)

    def change_weights(self, fingerprint):
        self.loaded = replace(self.loaded, fingerprints=Fingerprints(*[fingerprint] * 3))


def serve(model=None, tokenizer=None, metadata=None, **options):
    """`model` is a function, or the text or tokens to write. The runner is `service.runner`."""
    tokenizer = tokenizer or ByteTokenizer()
    size = 65536 if tokenizer.name == "world" else len(tokenizer.token_bytes)
    if isinstance(model, str):
        model = tokenizer.encode(model)
    if isinstance(model, list):
        model = scripted(model, size)

    runner = FakeRunner(model or noise(size), size)
    base = SimpleNamespace(
        checkpoint=SimpleNamespace(name="fake"),
        defaults=read_model_defaults(metadata or {}),
        tokenizer=tokenizer,
    )
    initial = InitialState(None, runner.initial_state)
    return FakeService(
        LoadedModel(base, Variant(), runner, Fingerprints(*["base"] * 3), initial), **options
    )


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def function_tool(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}
