"""A runner whose model is a Python function of everything that it has read."""

import asyncio
import zlib
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from rwkv_web.backends.base import Shortlist
from rwkv_web.serving import Service
from rwkv_web.text.tokenizers import ByteTokenizer


@dataclass(frozen=True)
class FakeState:
    tokens: tuple
    nbytes = 1000


class FakeSequence:
    def __init__(self, runner, state):
        self.runner = runner
        self.tokens = list(state.tokens) if state else []
        self.has_shortlist = runner.has_shortlist

    async def read(self, tokens):
        assert len(tokens)
        await asyncio.sleep(0)
        self.tokens += tokens
        self.runner.tokens_read += tokens

    async def predict(self, tokens):
        await self.read(tokens)
        return await self.last_logits()

    async def last_logits(self):
        self.runner.rows_fetched += 1
        return self.runner.model(self.tokens)

    async def shortlist(self, tokens, count, extra=()):
        await self.read(tokens)
        return shortlist(self.runner.model(self.tokens), max(count, 100), extra)

    async def state(self):
        return FakeState(tuple(self.tokens))


class FakeRunner:
    def __init__(self, model, size, has_shortlist=False):
        self.model = model
        self.has_shortlist = has_shortlist
        self.spec = SimpleNamespace(vocab=size, outputs=size, width=8)
        self.fingerprint = "base"
        self.initial_state = FakeState(())
        self.tokens_read = []
        self.rows_fetched = 0
        self.open_sequences = 0

    def check_alive(self):
        """It is never disposed of."""

    @asynccontextmanager
    async def sequence(self, state=None):
        self.open_sequences += 1
        try:
            yield FakeSequence(self, state)
        finally:
            self.open_sequences -= 1


def shortlist(logits, count, extra=()):
    listed = np.zeros(len(logits), bool)
    listed[np.argpartition(-logits, count)[:count]] = True
    listed[list(extra)] = True
    ids = np.flatnonzero(listed)[::-1].astype(np.int32)
    rest = logits[~listed].astype(np.float64)
    return Shortlist(ids, logits[ids], float(rest.max()), float(np.exp(rest - logits.max()).sum()))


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


def serve(model=None, tokenizer=None, metadata=None, has_shortlist=False, **options):
    """`model` is a function, or the text or tokens to write. The runner is `service.runner`."""
    tokenizer = tokenizer or ByteTokenizer()
    size = 65536 if tokenizer.name == "world" else len(tokenizer.token_bytes)
    if isinstance(model, str):
        model = tokenizer.encode(model)
    if isinstance(model, list):
        model = scripted(model, size)

    async def load():
        return tokenizer

    runner = FakeRunner(model or noise(size), size, has_shortlist)
    service = Service(runner, load, "fake", metadata or {}, **options)
    service.runner = runner
    return service


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}
