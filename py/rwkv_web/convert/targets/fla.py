"""flash-linear-attention's folder: its names in a safetensors file, and a config."""

import json
from collections.abc import Mapping

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.checkpoint.dialects import fla
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output
from rwkv_web.convert.targets.common import metadata_for, plain_model, typed
from rwkv_web.errors import OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.safetensors_writer import write_safetensors
from rwkv_web.text.tokenizers import choose_tokenizer

_TORCH_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    model, tensors = plain_model(contents, "fla", ("6", "7"))
    tensors = typed(contents, tensors, options)
    stored = fla.dialect(contents.version).to_stored(tensors)
    config = json.dumps(_config(model.spec, tensors) | await _named_ids(model), indent=2) + "\n"
    metadata = metadata_for(contents, None)
    return [
        Output.of_tensors("model.safetensors", write_safetensors, stored, metadata=metadata),
        Output.of_bytes("config.json", config.encode()),
    ]


async def _named_ids(model: Checkpoint) -> dict[str, int | None]:
    try:
        tokenizer = await choose_tokenizer(
            None, model.spec.vocab, model.vocabulary, model.vocabulary_file
        )
    except OptionError:  # With no vocabulary to ask, RWKV's custom stands.
        return {"bos_token_id": 0, "eos_token_id": 0}
    return tokenizer.named_ids


def _config(spec: Spec, tensors: Mapping[str, Tensor]) -> dict[str, object]:
    def rank(part: str) -> int:
        # A model of one layer has no value mix.
        layer = f"blocks.{spec.layers - 1}.att."
        return (tensors.get(layer + part) or tensors[layer + "a1"]).shape[1]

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
        ranks = {"proj": "time_maa_w2", "gate": "time_decay_w1"}
        config |= {"expand_k": 1, "expand_v": 1}
    else:
        ranks = {"decay": "w1", "a": "a1", "v": "v1", "gate": "g1"}
        config |= {"head_dim": spec.head_size, "value_dim": [spec.width] * spec.layers}
    return config | {f"{key}_low_rank_dim": rank(part) for key, part in ranks.items()}
