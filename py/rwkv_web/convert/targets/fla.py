"""The format fla: flash-linear-attention's Hugging Face folder."""

from collections.abc import Mapping
from typing import Any

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.checkpoint.dialects import fla
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.chat_template import chat_format_of, jinja_template
from rwkv_web.convert.targets.common import (
    in_output_type,
    require_plain_model,
    safetensors_metadata,
    tokenizer_of,
    used_tensors,
    warn_of_extras,
)
from rwkv_web.errors import OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.serving.requests import read_model_defaults

_TORCH_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}

# Our options of a reply that transformers has too, each with its name there.
_GENERATION_KEYS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "repetition_penalty",
    "max_tokens": "max_new_tokens",
}
_SAMPLING_ONLY = ("temperature", "top_p", "top_k", "min_p")


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    model = require_plain_model(contents, "fla", ("6", "7"))
    tensors = in_output_type(contents, used_tensors(contents), options)
    stored = fla.dialect(contents.version).to_stored(tensors)
    metadata = safetensors_metadata(contents, None)
    special_ids = await _special_ids(model)
    outputs = [
        Output.of_tensors("model.safetensors", write_safetensors, stored, metadata=metadata),
        Output.of_json("config.json", _model_config(model.spec, tensors) | special_ids),
    ]

    defaults = read_model_defaults(contents.metadata)
    generation_config = _generation_config(defaults)
    if generation_config:
        outputs.append(Output.of_json("generation_config.json", generation_config | special_ids))
    if "template" in defaults or "thinking" in defaults:
        text = jinja_template(*chat_format_of(defaults))
        outputs.append(Output.of_bytes("chat_template.jinja", text.encode()))
    return ConversionPlan("fla", outputs, warn_of_extras(contents.extras), in_folder=True)


async def _special_ids(model: Checkpoint) -> dict[str, int | None]:
    """The ids that start and end a text."""
    try:
        tokenizer = await tokenizer_of(model)
    except OptionError:  # With no vocabulary to ask, RWKV's custom stands.
        return {"bos_token_id": 0, "eos_token_id": 0}
    return tokenizer.named_ids


def _generation_config(defaults: Mapping[str, Any]) -> dict[str, object]:
    """The model's own sampling defaults, as transformers reads them. Empty if it has none."""
    config = {key: defaults[name] for name, key in _GENERATION_KEYS.items() if name in defaults}
    if not config:
        return {}
    if config.get("temperature") == 0:  # transformers says greedy with a switch, and no more
        kept = {key: value for key, value in config.items() if key not in _SAMPLING_ONLY}
        return {"do_sample": False, **kept}
    return {"do_sample": True, **config}


def _model_config(spec: Spec, tensors: Mapping[str, Tensor]) -> dict[str, object]:
    config: dict[str, object] = {
        "architectures": [f"RWKV{spec.version}ForCausalLM"],
        "model_type": f"rwkv{spec.version}",
        "attn_mode": "chunk",
        "hidden_size": spec.width,
        "hidden_ratio": spec.ffn / spec.width,
        "intermediate_size": spec.ffn,
        "num_hidden_layers": spec.layers,
        "num_heads": spec.heads,
        "hidden_act": "sqrelu",
        "max_position_embeddings": 2048,
        "norm_first": True,
        "norm_bias": True,
        "norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "vocab_size": spec.vocab,
        "torch_dtype": _TORCH_TYPES[tensors["emb.weight"].dtype.name],
    }
    if spec.version == "6":
        config |= {"expand_k": 1, "expand_v": 1}
        low_rank_factors = {"proj": "time_maa_w2", "gate": "time_decay_w1"}
    else:
        config |= {"head_dim": spec.head_size, "value_dim": [spec.width] * spec.layers}
        low_rank_factors = {"decay": "w1", "a": "a1", "v": "v1", "gate": "g1"}

    last_layer = f"blocks.{spec.layers - 1}.att."
    for key, name in low_rank_factors.items():
        # A model of one layer has no `v1`.
        factor = tensors.get(last_layer + name) or tensors[last_layer + "a1"]
        config[f"{key}_low_rank_dim"] = factor.shape[1]
    return config
