"""A tiny LLaMA: its weights, its forward pass as Meta wrote it, and llama.cpp's early files."""

import struct
from pathlib import Path

import numpy as np

VOCAB, WIDTH, HEADS, LAYERS, FFN = 48, 64, 4, 2, 192
TOKENS = [(b"" if n == 1 else bytes([200 + n]), -n / 2) for n in range(VOCAB)]  # not UTF-8
TYPES = ["f32", "f16", "q4_0", "q4_1"]


def random_llama():
    random = np.random.default_rng(0)
    shapes = {"tok_embeddings": (VOCAB, WIDTH), "norm": (WIDTH,), "output": (VOCAB, WIDTH)}
    for layer in range(LAYERS):
        part = {f"attention.w{name}": (WIDTH, WIDTH) for name in "qkvo"}
        part |= {"feed_forward.w1": (FFN, WIDTH), "feed_forward.w2": (WIDTH, FFN)}
        part |= {"feed_forward.w3": (FFN, WIDTH), "attention_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in part.items()}
    return {
        f"{name}.weight": random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def forward(weights, tokens):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def rotated(x):  # neighbouring values are one complex number
        angles = np.outer(np.arange(count), 10000.0 ** (-np.arange(0, size, 2) / size))
        return (x.view(complex) * np.exp(1j * angles)[:, None]).view(float)

    count, size = len(tokens), WIDTH // HEADS
    x = weights["tok_embeddings.weight"][tokens].astype(float)
    for layer in (f"layers.{index}." for index in range(LAYERS)):
        y = norm(x, layer + "attention_norm")
        q, k, v = (linear(y, f"{layer}attention.w{n}").reshape(count, HEADS, size) for n in "qkv")
        scores = np.tril(np.exp(np.einsum("ihn,jhn->hij", rotated(q), rotated(k)) / size**0.5))
        read = np.einsum("hij,jhn->ihn", scores / scores.sum(-1, keepdims=True), v)
        x = x + linear(read.reshape(count, WIDTH), layer + "attention.wo")
        y = norm(x, layer + "ffn_norm")
        gate = linear(y, layer + "feed_forward.w1")
        hidden = gate / (1 + np.exp(-gate)) * linear(y, layer + "feed_forward.w3")
        x = x + linear(hidden, layer + "feed_forward.w2")
    return linear(norm(x, "norm"), "output")


def stored(tensor, kind):
    """The bytes, and the values that they stand for."""
    if kind in ("f32", "f16"):
        values = tensor.astype({"f32": "<f4", "f16": "<f2"}[kind])
        return values.tobytes(), values.astype(np.float32)
    data, values = b"", []
    for block in tensor.reshape(-1, 32):
        if kind == "q4_0":
            step = np.abs(block).max() / np.float32(7)
            levels = np.rint(block / step) + 8
            data += struct.pack("<f", step)
            values.append(step * (levels - 8))
        else:
            step = (block.max() - block.min()) / np.float32(15)
            levels = np.rint((block - block.min()) / step)
            data += struct.pack("<ff", step, block.min())
            values.append(step * levels + block.min())
        data += bytes(int(low) | int(high) << 4 for low, high in levels.reshape(-1, 2))
    return data, np.reshape(values, tensor.shape)


def save_llama(weights, path, magic="ggjt", kind="f16", parts=1, version=1):
    """Gives the weights as the files hold them."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for part in range(parts):
        data = magic[::-1].encode() + (b"" if magic == "ggml" else struct.pack("<i", version))
        data += struct.pack(
            "<7i", VOCAB, WIDTH, 32, HEADS, LAYERS, WIDTH // HEADS, TYPES.index(kind)
        )
        for text, score in TOKENS:
            data += struct.pack("<i", len(text)) + text
            data += b"" if magic == "ggml" else struct.pack("<f", score)
        for name, tensor in weights.items():
            own = kind if tensor.ndim == 2 else "f32"
            if tensor.ndim == 2:
                by_columns = any(mark in name for mark in ("tok_embeddings", ".wo.", ".w2."))
                tensor = np.split(tensor, parts, int(by_columns))[part]
            record = (tensor.ndim, len(name), TYPES.index(own), *tensor.shape[::-1])
            data += struct.pack(f"<{len(record)}i", *record) + name.encode()
            data += bytes(-len(data) % 32 if magic == "ggjt" else 0)
            data += stored(tensor, own)[0]
        Path(f"{path}.{part}" if part else path).write_bytes(data)
    return {name: stored(t, kind)[1] if t.ndim == 2 else t for name, t in weights.items()}
