"""llama.cpp's names for RWKV-6 and 7 in a GGUF file, and the vocabulary that it embeds."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rwkv_web.checkpoint.dialects.dialect import (
    TRANSPOSED,
    Change,
    Dialect,
    flat,
    rules,
    same,
    stacked,
)
from rwkv_web.checkpoint.spec import V7_FACTORS, split_name
from rwkv_web.formats.tensor import Tensor

ARCHITECTURES = {"rwkv6": "6", "rwkv7": "7"}
# The token types that stand for no text.
CONTROL = 3
UNUSED = 5

_ATT = ("blk.{}.time_mix_*.weight", "blocks.{}.att.*")
_FFN = ("blk.{}.channel_mix_*.weight", "blocks.{}.ffn.*")
_NORMS = {"attn_norm": "ln1", "attn_norm_2": "ln2", "time_mix_ln": "att.ln_x"}
_OUTER_NORMS = {"token_embd_norm": "blocks.0.ln0", "output_norm": "ln_out"}
_FUSED = "blk.{}.time_mix_lerp_fused.weight"
_STACK = Change(same, lambda tensor: tensor.reshape(tensor.shape[0], 1, 1, -1))
_VECTOR = Change(same, flat)

# Tokens are escaped as inside a Python bytes literal.
_ESCAPE = re.compile(rb"\\(x[0-9a-f]{2}|.)", re.DOTALL)
_UNUSUAL_ESCAPE = re.compile(rb"\\(?!x[0-9a-f]{2}|[tnr'])")
_ESCAPED = {b"t": b"\t", b"n": b"\n", b"r": b"\r"} | {b"x%02x" % n: bytes([n]) for n in range(256)}


def dialect(version: str, head_size: int) -> Dialect:
    """The dialect. Its `to_stored` adds no stand-ins for the first layer's `v0`, `v1` and `v2`."""
    matrices = {name: f"{name}.weight" for name in ("receptance", "key", "value", "gate", "output")}
    table = [
        *rules("*.weight", "*.weight", {"token_embd": "emb", "output": "head"}),
        *rules("*.weight", "*.weight", _OUTER_NORMS),
        *rules("*.bias", "*.bias", _OUTER_NORMS),
        *rules("blk.{}.*.weight", "blocks.{}.*.weight", _NORMS),
        *rules("blk.{}.*.bias", "blocks.{}.*.bias", _NORMS),
        *rules(*_ATT, matrices),
        *rules(*_FFN, matrices),
    ]
    if version == "6":
        factors = {"w1": "time_maa_w1", "w2": "time_maa_w2"}
        table += [
            stacked(_FUSED, "blocks.{}.att.time_maa_*", "wkvrg", _STACK),
            *rules(*_ATT, {f"lerp_{name}": f"time_maa_{name}" for name in "xwkvrg"}, _VECTOR),
            *rules(*_FFN, {f"lerp_{name}": f"time_maa_{name}" for name in "kr"}, _VECTOR),
            *rules(*_ATT, factors | {f"decay_w{n}": f"time_decay_w{n}" for n in "12"}, TRANSPOSED),
            *rules(*_ATT, {"decay": "time_decay"}, _VECTOR),
            *rules(*_ATT, {"first": "time_faaaa"}),
        ]
    else:
        table += [
            stacked(_FUSED, "blocks.{}.att.x_*", "rwkvag", _STACK),
            *rules(*_FFN, {"lerp_k": "x_k"}, _VECTOR),
            *rules(*_ATT, V7_FACTORS, TRANSPOSED),
            *rules(*_ATT, ("w0", "a0", "v0", "k_k", "k_a"), _VECTOR),
            *rules(*_ATT, ["r_k"], Change(lambda tensor: tensor.reshape(-1, head_size), flat)),
        ]
    return Dialect("llama.cpp", table)


def rescaled(tensors: Mapping[str, Tensor], period: int, factor: float = 2) -> dict[str, Tensor]:
    """Undo the halving of what RWKV-6 adds to the residual, once every `period` layers.

    A `factor` of 0.5 does the halving.
    """
    result = dict(tensors)
    for name, tensor in tensors.items():
        in_layer = split_name(name)
        if in_layer is None or in_layer.part not in ("att.output.weight", "ffn.value.weight"):
            continue
        if 0 < period <= in_layer.layer:
            result[name] = tensor.scaled(float(factor) ** (in_layer.layer // period))
    return result


def vocabulary_reader(fields: Mapping[str, Any]) -> Callable[[], list[bytes]] | None:
    """A function that builds the embedded vocabulary, if there is one of RWKV's own kind."""
    model = fields.get("tokenizer.ggml.model")
    tokens = fields.get("tokenizer.ggml.tokens")
    kinds = fields.get("tokenizer.ggml.token_type")
    if str(model) != "rwkv" or not isinstance(tokens, list) or not tokens:
        return None

    def read() -> list[bytes]:
        result = _unescape_all(tokens)
        if isinstance(kinds, np.ndarray):
            for index in np.flatnonzero(np.isin(kinds[: len(tokens)], (CONTROL, UNUSED))):
                result[index] = b""
        return result

    return read


def _unescape_all(tokens: list[bytes]) -> list[bytes]:
    """Python's codec is quicker, and gives the same bytes if every escape is a usual one."""
    without_backslashes = b" ".join(tokens).replace(b"\\\\", b" ")
    if _UNUSUAL_ESCAPE.search(without_backslashes):
        return [_ESCAPE.sub(_unescape, token) for token in tokens]
    return [
        token.decode("unicode_escape").encode("latin-1") if b"\\" in token else token
        for token in tokens
    ]


def _unescape(match: re.Match[bytes]) -> bytes:
    return _ESCAPED.get(match[1], match[1])
