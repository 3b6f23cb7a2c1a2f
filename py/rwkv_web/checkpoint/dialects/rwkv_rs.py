"""The names that rwkv-rs/transformers-rwkv gives to RWKV-7. Nothing is transposed."""

import re
from collections.abc import Collection

from rwkv_web.checkpoint.dialects.dialect import Dialect, rules
from rwkv_web.checkpoint.spec import LAYER_SHAPES, STATE_PARTS

NAME = "rwkv-rs"
TEMPLATE = "flower"  # the chat format of its models

_OWN_STEPS = re.compile(
    r"\.(linear_attn|mlp|embed_tokens|embedding_norm|input_layernorm|post_attention_layernorm)\."
)
_TABLES = {"model.embed_tokens": "emb", "lm_head": "head"}
_OUTER_NORMS = {"model.embedding_norm": "blocks.0.ln0", "model.norm": "ln_out"}
# The steps of a name inside a layer, from ours to theirs.
_STEPS = {"ln1": "input_layernorm", "ln2": "post_attention_layernorm", "ffn": "mlp"}
_TIME_MIX_STEPS = {
    "att": "linear_attn",
    "receptance": "r_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "o_proj",
    "ln_x": "g_norm",
}


def _their_name(part: str) -> str:
    steps = _TIME_MIX_STEPS if part.startswith("att.") else _STEPS
    return ".".join(steps.get(step, step) for step in part.split("."))


def dialect() -> Dialect:
    parts = {_their_name(part): part for part in (*LAYER_SHAPES["7"], *STATE_PARTS)}
    table = [
        *rules("*.weight", "*.weight", _TABLES | _OUTER_NORMS),
        *rules("*.bias", "*.bias", _OUTER_NORMS),
        *rules("model.layers.{}.*", "blocks.{}.*", parts),
    ]
    return Dialect(NAME, table)


def matches(names: Collection[str]) -> bool:
    """Whether names that start with `model.` are these, and not flash-linear-attention's."""
    body = [name for name in names if name.startswith("model.")]
    if any(".attn." in name for name in body):
        return False
    return any(_OWN_STEPS.search(name) for name in body)
