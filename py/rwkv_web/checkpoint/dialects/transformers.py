"""Hugging Face transformers' names for RWKV-4, and its remote code's for 5 and 6."""

from rwkv_web.checkpoint.dialects.dialect import Dialect, Rule, rules
from rwkv_web.checkpoint.spec import LAYER_SHAPES, STATE_PARTS

# The steps of a name inside a layer, from ours to theirs.
_STEPS = {
    "ln0": "pre_ln",
    "att": "attention",
    "ffn": "feed_forward",
    "time_mix_k": "time_mix_key",
    "time_mix_v": "time_mix_value",
    "time_mix_r": "time_mix_receptance",
    "time_mix_g": "time_mix_gate",
}


def _their_name(part: str) -> str:
    return ".".join(_STEPS.get(step, step) for step in part.split("."))


def dialect() -> Dialect:
    parts = [
        "ln0.weight",
        "ln0.bias",
        *STATE_PARTS,
        *LAYER_SHAPES["4"],
        *LAYER_SHAPES["5.2"],
        *LAYER_SHAPES["6"],
    ]
    names = {_their_name(part): part for part in parts}
    table = [
        Rule("rwkv.embeddings.weight", ("emb.weight",)),
        *rules("rwkv.ln_out.*", "ln_out.*", ("weight", "bias")),
        *rules("rwkv.blocks.{}.*", "blocks.{}.*", names),
    ]
    return Dialect("transformers", table)
