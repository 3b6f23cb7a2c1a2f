"""flash-linear-attention's names for RWKV-6 and 7, and RWKV-TTS, which builds on them."""

from collections.abc import Collection, Mapping

from rwkv_web.checkpoint.dialects.dialect import (
    TRANSPOSED,
    Change,
    Dialect,
    Rule,
    flat,
    rules,
    same,
    stacked,
)
from rwkv_web.errors import FileError
from rwkv_web.formats.tensor import Tensor, concatenate

NAME = "fla"

# RWKV-TTS's further embedding tables, in the order in which their ids follow the semantic ones.
TTS_TABLES = ("tts_tag_embedder.weight", "global_embedder.weight", "text_embedder.weight")

_ATT = "model.layers.{}.attn."
_FFN = "model.layers.{}.ffn."
_ONLY_IN_V6 = (".linear.", ".x_proj.", ".x_bias", ".bonus", ".key.mu", ".receptance.mu")
_NORMS = {"pre_norm": "ln0", "attn_norm": "ln1", "ffn_norm": "ln2", "attn.g_norm": "att.ln_x"}
_PROJECTIONS = {"r": "receptance", "k": "key", "v": "value"}
_VECTOR = Change(same, flat)
_WITH_UNIT_AXES = Change(same, lambda tensor: tensor.reshape(1, 1, -1))

_SHARED = [
    *rules("*.weight", "*.weight", {"model.embeddings": "emb", "lm_head": "head"}),
    *rules("model.norm.*", "ln_out.*", ("weight", "bias")),
    *rules("model.layers.{}.*.weight", "blocks.{}.*.weight", _NORMS),
    *rules("model.layers.{}.*.bias", "blocks.{}.*.bias", _NORMS),
    Rule(_ATT + "o_proj.weight", ("blocks.{}.att.output.weight",)),
    Rule(_FFN + "value.weight", ("blocks.{}.ffn.value.weight",)),
]

_V7 = [
    *rules(_ATT + "*_proj.weight", "blocks.{}.att.*.weight", _PROJECTIONS),
    *rules(_ATT + "*_lora.lora.0.weight", "blocks.{}.att.*1", "wavg", TRANSPOSED),
    *rules(_ATT + "*_lora.lora.2.weight", "blocks.{}.att.*2", "wavg", TRANSPOSED),
    *rules(_ATT + "*_lora.lora.2.bias", "blocks.{}.att.*0", "wav", _VECTOR),
    *rules(_ATT + "x_*", "blocks.{}.att.x_*", "rwkvag", _WITH_UNIT_AXES),
    stacked(_ATT + "x_x", "blocks.{}.att.x_*", "rwkvag"),
    *rules(_ATT + "*", "blocks.{}.att.*", ("k_k", "k_a"), _VECTOR),
    Rule(_ATT + "r_k", ("blocks.{}.att.r_k",)),
    Rule(_FFN + "x_k", ("blocks.{}.ffn.x_k",), _VECTOR),
    Rule(_FFN + "key.weight", ("blocks.{}.ffn.key.weight",)),
]

# The order of RWKV-6's five token shifts.
_OURS = "wkvrg"
_THEIRS = "rwkvg"


def _regrouped(tensor: Tensor, old: str, new: str) -> Tensor:
    """[5 Dm, C] with its five groups of rows in another order."""
    rows, cols = tensor.shape
    groups = tensor.reshape(5, rows // 5, cols)
    return concatenate([groups[old.index(name)] for name in new])


# The two low-rank factors of the token shift. Ours are [C, 5 Dm] and [5, Dm, C], and theirs are
# [5 Dm, C] and [C, 5 Dm].
_SHIFT_IN = Change(
    lambda t: _regrouped(t, _THEIRS, _OURS).T,
    lambda t: _regrouped(t.T, _OURS, _THEIRS),
)
_SHIFT_OUT = Change(
    lambda t: _regrouped(t.T, _THEIRS, _OURS).reshape(5, -1, t.shape[0]),
    lambda t: _regrouped(t.reshape(-1, t.shape[-1]), _OURS, _THEIRS).T,
)

_V6 = [
    Rule(_ATT + "x_proj.0.mu", ("blocks.{}.att.time_maa_x",), _VECTOR),
    Rule(_ATT + "x_proj.0.linear.weight", ("blocks.{}.att.time_maa_w1",), _SHIFT_IN),
    Rule(_ATT + "x_proj.2.weight", ("blocks.{}.att.time_maa_w2",), _SHIFT_OUT),
    stacked(_ATT + "x_bias", "blocks.{}.att.time_maa_*", _THEIRS),
    *rules(_ATT + "*_proj.linear.weight", "blocks.{}.att.*.weight", _PROJECTIONS | {"g": "gate"}),
    Rule(_ATT + "w_proj.linear.lora.0.weight", ("blocks.{}.att.time_decay_w1",), TRANSPOSED),
    Rule(_ATT + "w_proj.linear.lora.2.weight", ("blocks.{}.att.time_decay_w2",), TRANSPOSED),
    Rule(_ATT + "w_proj.linear.lora.2.bias", ("blocks.{}.att.time_decay",), _VECTOR),
    Rule(_ATT + "bonus", ("blocks.{}.att.time_faaaa",)),
    *rules(_FFN + "*.mu", "blocks.{}.ffn.time_maa_*", {"key": "k", "receptance": "r"}, _VECTOR),
    *rules(_FFN + "*.linear.weight", "blocks.{}.ffn.*.weight", ("key", "receptance")),
]


def dialect(version: str) -> Dialect:
    return Dialect(NAME, _SHARED + (_V6 if version == "6" else _V7))


def version_of(names: Collection[str]) -> str:
    """The version, 6 or 7, from any subset of a model's stored names."""
    in_layers = [name for name in names if name.startswith("model.layers.")]
    is_6 = any(step in name for name in in_layers for step in _ONLY_IN_V6)
    return "6" if is_6 else "7"


def stack_tts_tables(tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    """Canonical tensors with RWKV-TTS's four embedding tables as one."""
    result = dict(tensors)
    if not tensors.keys() & TTS_TABLES:
        return result
    names = ("emb.weight", *TTS_TABLES)
    for name in names:
        if name not in tensors:
            raise FileError(
                f"{file} is an RWKV-TTS model but is missing the tensor {name}.",
                reason="missing-tensor",
                file=file,
                tensor=name,
            )
        if tensors[name].ndim != 2 or tensors[name].shape[1:] != tensors[names[0]].shape[1:]:
            raise FileError(
                f"In {file}, the tensor {name} has the shape {list(tensors[name].shape)}, which "
                "does not fit the other embedding tables. The file is damaged."
            )
    result["emb.weight"] = concatenate([result.pop(name) for name in names])
    return result
