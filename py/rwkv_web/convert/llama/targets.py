"""A LLaMA under Meta's names or Hugging Face's."""

import json
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from rwkv_web.checkpoint.dialects.dialect import Change, Dialect, rules, same
from rwkv_web.convert.contents import exact_type
from rwkv_web.convert.llama.parts import Llama
from rwkv_web.convert.options import FORMATS, ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import chosen_type
from rwkv_web.errors import OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.formats.writers.torch import write_torch
from rwkv_web.notices import some_of

_OUTSIDE = {"model.embed_tokens": "tok_embeddings", "model.norm": "norm", "lm_head": "output"}
_LAYER = ("model.layers.{}.*.weight", "layers.{}.*.weight")
_ROTATED = {"self_attn.q_proj": "attention.wq", "self_attn.k_proj": "attention.wk"}
_RENAMED = {
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}


def plan_llama(llama: Llama, name: str, options: ConvertOptions) -> ConversionPlan:
    """With `hf`, a name that has no ending is a folder for `from_pretrained`."""
    subject = "a legacy LLaMA file"
    options.refuse(
        subject,
        "quant",
        "lora",
        "lora_alpha",
        "state",
        "tokenizer",
        "layout",
        "pad_head",
        "write_tokenizer",
    )
    path = PurePath(name)
    in_folder = options.hf and options.to is None and not path.suffix
    is_pth = options.to == "pth" or (options.to is None and path.suffix.lower() in (".pth", ".pt"))
    if not (in_folder or is_pth) or options.dtype not in (None, *FORMATS["pth"].dtypes):
        raise OptionError(
            f"{llama.files[0].name} is {subject}, a transformer. It converts only to a .pth of "
            "f32, f16 or bf16 or, with `hf`, to a folder."
        )

    dtype = chosen_type(options)
    tensors = {
        key: encoded(tensor, dtype or exact_type(tensor), key)
        for key, tensor in (llama.tensors | llama.extras).items()
    }
    warnings = [f"Unknown tensors, which are copied: {some_of(llama.extras)}."] * bool(llama.extras)
    saved: dict[str, object] = {"hparams": llama.sizes, "tokens": llama.tokens}
    beside = []
    if options.hf:
        tensors = _dialect(llama.sizes["n_heads"]).to_stored(tensors)
        saved["config"] = config = _config(llama)
        text = json.dumps(config, indent=2) + "\n"
        config_name = "config.json" if in_folder else f"{path.stem}.config.json"
        beside.append(Output.of_bytes(config_name, text.encode()))
    if in_folder:
        weights = Output.of_tensors(
            "model.safetensors", write_safetensors, tensors, metadata={"format": "pt"}
        )
        return ConversionPlan("safetensors", [weights, *beside], warnings, in_folder=True)
    write = partial(write_torch, tensors={"state_dict": tensors, **saved})
    weights = replace(Output.of_tensors(name, write_torch, tensors), write=write)
    return ConversionPlan("pth", [weights, *beside], warnings)


def _dialect(heads: int) -> Dialect:
    def halves(tensor: Tensor) -> Tensor:
        """Meta rotates neighbouring rows of a head together, and transformers its two halves."""
        return (
            tensor.reshape(heads, -1, 2, tensor.shape[1]).permute(0, 2, 1, 3).reshape(tensor.shape)
        )

    table = [
        *rules("*.weight", "*.weight", _OUTSIDE),
        *rules(*_LAYER, _RENAMED),
        *rules(*_LAYER, _ROTATED, Change(same, halves)),
    ]
    return Dialect("transformers", table)


def _config(llama: Llama) -> dict[str, object]:
    sizes = llama.sizes
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": sizes["vocab_size"],
        "hidden_size": sizes["dim"],
        "intermediate_size": llama.tensors["layers.0.feed_forward.w1.weight"].shape[0],
        "num_hidden_layers": sizes["n_layers"],
        "num_attention_heads": sizes["n_heads"],
        "num_key_value_heads": sizes["n_heads"],
        "hidden_act": "silu",
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5 if sizes["dim"] == 8192 else 1e-6,  # the files do not say; 65B differs
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
