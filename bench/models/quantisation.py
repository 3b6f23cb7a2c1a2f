"""The accuracy that each quantiser loses, as the mean KL divergence from the unquantised model.

It measures the starter model and, if RWKV_WEB_CASES names their folder, rwkv.cpp's trained test
models. A text here is a pair: its tokens, and an index of the positions that are scored.
"""

import asyncio
import os
from pathlib import Path

import numpy as np

import rwkv_web
from starter.dialogues import Writer

QUANTS = ("int8", "nf4", "sf4")
TOKENS = 4096  # scored for each model
WINDOW = 256  # tokens of prose that are read with one state
PROSE = " ".join((Path(__file__).parents[2] / "LICENSE").read_text(encoding="utf-8").split())


def dialogues():
    """Texts for the starter: unseen chats. Only replies are scored, as it learnt nothing else."""
    writer = Writer(seed=2_000_003, held_out=True)
    texts = []
    while sum(scored.sum() for _, scored in texts) < TOKENS:
        pieces = writer.dialogue(most_between=3).pieces()
        by_model = np.concatenate([np.full(len(text), flag) for text, flag in pieces])
        tokens = list(b"".join(text for text, _ in pieces))
        texts.append((tokens[:-1], by_model[1:]))  # each position predicts the next token
    return texts


async def prose(engine):
    """Texts for the other models: windows of English, in which every position is scored."""
    # tiny-v6 was trained with a NUL after every byte.
    text = "\0".join(PROSE) if engine.info.name == "tiny-v6.pth" else PROSE
    tokens = (await engine.tokenize(text))[:TOKENS]
    return [(tokens[at : at + WINDOW], slice(None)) for at in range(0, len(tokens), WINDOW)]


async def log_probabilities(engine, texts):
    rows = await asyncio.gather(*(engine.logits(tokens, all=True) for tokens, _ in texts))
    logits = np.concatenate([each[scored] for each, (_, scored) in zip(rows, texts, strict=True)])
    logits = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


async def measure(model, backend):
    """A model's row of the table. `None` is the starter model."""
    async with await rwkv_web.load(model, backend=backend) as engine:
        info = engine.info
        texts = await prose(engine) if model else dialogues()
        exact = await log_probabilities(engine, texts)
    row = [info.name, f"{info.layers} × {info.width}"]
    for quant in QUANTS:
        async with await rwkv_web.load(model, backend=backend, quant=quant) as engine:
            rounded = await log_probabilities(engine, texts)
        divergence = (np.exp(exact) * (exact - rounded)).sum(axis=1).mean()
        agreement = (exact.argmax(axis=1) == rounded.argmax(axis=1)).mean()
        row.append(f"{divergence:.1e} ({agreement:.1%})")
    return row


def run(rounds):
    """The result is exact, so there are no rounds to take."""
    cases = os.environ.get("RWKV_WEB_CASES")
    trained = sorted(Path(cases).glob("pth/tiny-*.pth")) if cases else []

    print("Nats per token, and how often the likeliest token stays the same.\n")
    print("| Model | Layers × width |", " | ".join(QUANTS), "|")
    print("| --- " * (2 + len(QUANTS)) + "|")
    for model in [None, *trained]:
        print("|", " | ".join(asyncio.run(measure(model, "cpu"))), "|", flush=True)
