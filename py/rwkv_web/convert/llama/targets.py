"""The files to write for a LLaMA, under Meta's names or Hugging Face's."""

from dataclasses import replace
from functools import partial
from pathlib import PurePath

from rwkv_web.checkpoint.dialects.dialect import Change, Dialect, rules, same
from rwkv_web.convert.contents import lossless_type
from rwkv_web.convert.llama.model import Llama
from rwkv_web.convert.options import FLOAT_TYPES, ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import chosen_type, warn_of_extras
from rwkv_web.errors import Option, OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.formats.writers.torch import write_torch

_RWKV_OPTIONS = (
    "quant",
    "lora",
    "lora_alpha",
    "state",
    "tokenizer",
    "layout",
    "pad_head",
    "write_tokenizer",
)
_WIDTH_OF_65B = 8192

# From Hugging Face's names to Meta's.
_OUTSIDE_LAYERS = {
    "model.embed_tokens": "tok_embeddings",
    "model.norm": "norm",
    "lm_head": "output",
}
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
    """The plan for a `.pth` or, with `hf` and a name that has no ending, for a folder."""
    options.refuse(_RWKV_OPTIONS, "a legacy LLaMA file")
    ending = PurePath(name).suffix.lower()
    in_folder = options.hf and options.to is None and not ending
    is_pth = options.to == "pth" or (options.to is None and ending in (".pth", ".pt"))
    if not (in_folder or is_pth) or options.dtype not in (None, *FLOAT_TYPES):
        raise OptionError(
            f"{llama.files[0].name} is a legacy LLaMA file, a transformer. It converts only to a "
            ".pth of f32, f16 or bf16 or, with ",
            Option("hf"),
            ", to a folder.",
        )

    dtype = chosen_type(options)
    tensors = {
        key: encoded(tensor, dtype or lossless_type(tensor), key)
        for key, tensor in (llama.tensors | llama.extras).items()
    }
    if options.hf:
        tensors = _transformers_dialect(llama.sizes["n_heads"]).to_stored(tensors)
    warnings = warn_of_extras(llama.extras, copied=llama.extras)
    if in_folder:
        outputs = _folder_outputs(llama, tensors)
        return ConversionPlan("safetensors", outputs, warnings, in_folder=True)
    return ConversionPlan("pth", _pth_outputs(llama, tensors, name, options.hf), warnings)


def _folder_outputs(llama: Llama, tensors: dict[str, Tensor]) -> list[Output]:
    """The files that `from_pretrained` reads."""
    metadata = {"format": "pt"}
    return [
        Output.of_tensors("model.safetensors", write_safetensors, tensors, metadata=metadata),
        Output.of_json("config.json", _config(llama)),
    ]


def _pth_outputs(llama: Llama, tensors: dict[str, Tensor], name: str, hf: bool) -> list[Output]:
    """A `.pth` that holds the header and the vocabulary beside its state dict."""
    saved: dict[str, object] = {
        "state_dict": tensors,
        "hparams": llama.sizes,
        "tokens": llama.tokens,
    }
    beside = []
    if hf:
        saved["config"] = _config(llama)
        beside.append(Output.of_json(f"{PurePath(name).stem}.config.json", _config(llama)))
    flat = Output.of_tensors(name, write_torch, tensors)
    return [replace(flat, write=partial(write_torch, tensors=saved)), *beside]


def _transformers_dialect(heads: int) -> Dialect:
    def permute_rotary(tensor: Tensor) -> Tensor:
        """Meta rotates neighbouring rows of a head together, and transformers its two halves."""
        pairs = tensor.reshape(heads, -1, 2, tensor.shape[1])
        return pairs.permute(0, 2, 1, 3).reshape(tensor.shape)

    table = [
        *rules("*.weight", "*.weight", _OUTSIDE_LAYERS),
        *rules(*_LAYER, _RENAMED),
        *rules(*_LAYER, _ROTATED, Change(same, permute_rotary)),
    ]
    return Dialect("transformers", table)


def _config(llama: Llama) -> dict[str, object]:
    """The model's `config.json`."""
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
        "rms_norm_eps": 1e-5 if sizes["dim"] == _WIDTH_OF_65B else 1e-6,  # the files do not say
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
