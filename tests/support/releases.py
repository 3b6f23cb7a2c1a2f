"""Writers of the files that RWKV's own organisation, rwkv-rs and rwkv-mobile publish."""

import json
import struct
from pathlib import Path

from tests.support.weights import Weights, save_safetensors

_RWKV_RS_STEPS = {
    "blocks.0.ln0.": "model.embedding_norm.",
    "blocks.": "model.layers.",
    "emb.": "model.embed_tokens.",
    "ln_out.": "model.norm.",
    "head.": "lm_head.",
    ".ln1.": ".input_layernorm.",
    ".ln2.": ".post_attention_layernorm.",
    ".att.receptance.": ".att.r_proj.",
    ".att.key.": ".att.k_proj.",
    ".att.value.": ".att.v_proj.",
    ".att.output.": ".att.o_proj.",
    ".ln_x.": ".g_norm.",
    ".att.": ".linear_attn.",
    ".ffn.": ".mlp.",
}


def as_official(weights: Weights) -> Weights:
    """BlinkDL's names, with `rwkv7.` before all but the head."""
    return {
        name if name.startswith("head.") else f"rwkv7.{name}": tensor
        for name, tensor in weights.items()
    }


def as_rwkv_rs(weights: Weights) -> Weights:
    """The names of rwkv-rs/transformers-rwkv, whose vectors have one axis."""
    renamed = {}
    for name, tensor in weights.items():
        for ours, theirs in _RWKV_RS_STEPS.items():
            name = name.replace(ours, theirs)
        renamed[name] = tensor.ravel() if tensor.shape[:-1] == (1, 1) else tensor
    return renamed


def save_official_release(
    weights: Weights, folder: Path, shards: int = 1, tokenizer_json: str | None = None
) -> Path:
    """An RWKV-7 as in the repositories of huggingface.co/RWKV, in bf16.

    Real ones have the first layer's unused factors: see `first_value_residual`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    tensors = as_official(weights)
    if shards == 1:
        save_safetensors(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    else:
        _save_shards(tensors, folder, shards)

    vocab, width = weights["emb.weight"].shape
    heads, head_size = weights["blocks.0.att.r_k"].shape
    config = {
        "architectures": ["Rwkv7ForCausalLM"],
        "model_type": "rwkv7",
        "vocab_size": vocab,
        "hidden_size": width,
        "num_hidden_layers": sum(name.endswith(".ln1.bias") for name in weights),
        "num_heads": heads,
        "head_dim": head_size,
        "dtype": "bfloat16",
    }
    _save_json(config, folder / "config.json")
    _save_json({"bos_token_id": 0, "eos_token_id": 0}, folder / "generation_config.json")
    _save_json({"eos_token": "<|endoftext|>"}, folder / "tokenizer_config.json")
    if tokenizer_json is not None:
        (folder / "tokenizer.json").write_text(tokenizer_json, encoding="utf-8")
    return folder


def _save_shards(tensors: Weights, folder: Path, count: int) -> None:
    names = list(tensors)
    weight_map = {}
    for number in range(count):
        file = f"model-{number + 1:05}-of-{count:05}.safetensors"
        held = names[len(names) * number // count : len(names) * (number + 1) // count]
        shard = {name: tensors[name] for name in held}
        save_safetensors(shard, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(held, file)
    total_size = 2 * sum(tensor.size for tensor in tensors.values())
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    _save_json(index, folder / "model.safetensors.index.json")


def _save_json(value: object, path: Path) -> None:
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")


def rmpack(config: object, entries: dict[str, bytes]) -> bytes:
    """The bytes of rwkv-mobile's container, with each entry's data aligned to 4,096."""
    text = json.dumps(config).encode()
    header = b"RWKVMBLE" + struct.pack("<I", len(text)) + text + struct.pack("<I", len(entries))
    body = b""
    for name, data in entries.items():
        body += bytes(-len(body) % 4096)
        header += struct.pack("<I", len(name)) + name.encode()
        header += struct.pack("<QQ", len(data), 4096 + len(body))
        body += data
    return header.ljust(4096, b"\0") + body
