"""The format gguf: RWKV-6 and 7 as llama.cpp's own converter and quantiser lay them out."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from rwkv_web.checkpoint import Spec
from rwkv_web.checkpoint.defaults import defaults_metadata
from rwkv_web.checkpoint.dialects import llamacpp
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.chat_template import chat_format_of, jinja_template
from rwkv_web.convert.targets.common import (
    chosen_type,
    require_longest_match_tokenizer,
    require_plain_model,
    used_tensors,
    warn_of_extras,
)
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import BF16, F16, F32, Q4_0, Q8_0
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.gguf import Value, write_gguf
from rwkv_web.notices import some_of
from rwkv_web.serving.requests import read_model_defaults
from rwkv_web.text.templates import Template
from rwkv_web.text.tokenizers import NO_TEXT, Tokenizer

RESCALE_PERIOD = 6  # RWKV-6's residual is halved every so many layers, lest it overflow f16
NORMAL_TOKEN = 1  # the type of a token that stands for text

_FILE_TYPES = {F32: 0, F16: 1, Q4_0: 2, Q8_0: 7, BF16: 32}  # llama.cpp's `llama_ftype`
_ALWAYS_F32 = re.compile(r"time_mix_(w[12]|decay_w[12]|first|lerp_fused)\.")
_NEVER_QUANTISED = re.compile(r"time_mix_[avg][12]\.")

# Our options of a reply that llama.cpp reads from a file, each with its key and its type.
_SAMPLING_KEYS = {
    "temperature": ("general.sampling.temp", float),
    "top_p": ("general.sampling.top_p", float),
    "top_k": ("general.sampling.top_k", int),
    "min_p": ("general.sampling.min_p", float),
    "repetition_penalty": ("general.sampling.penalty_repeat", float),
}
# Those that it takes only as flags. Both are 0 unless given.
_SAMPLING_FLAGS = {
    "presence_penalty": "--presence-penalty",
    "frequency_penalty": "--frequency-penalty",
}


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    model = require_plain_model(contents, "gguf", ("6", "7"))
    spec = model.spec
    dtype = chosen_type(options) or F16
    tensors = _as_llama_cpp_expects(used_tensors(contents), spec)
    stored, type_warnings = _stored_tensors(tensors, spec, dtype)

    tokenizer = await require_longest_match_tokenizer(model, options)
    defaults = read_model_defaults(contents.metadata)
    chat_fields, chat_warnings = _chat_fields(defaults, tokenizer)
    sampling_fields, sampling_warnings = _sampling_fields(defaults)

    architecture = f"rwkv{spec.version}"
    fields: dict[str, Value] = {
        "general.architecture": architecture,
        "general.type": "model",
        "general.name": PurePath(contents.name).stem,
        "general.file_type": _FILE_TYPES[dtype],
        "general.quantization_version": 2,
        **sampling_fields,
        **defaults_metadata(defaults),  # all of them, for rwkv-web to read back
        **{f"{architecture}.{key}": size for key, size in _sizes(spec, tensors).items()},
        **_vocabulary_fields(tokenizer, spec.vocab),
        **chat_fields,
    }
    warnings = [
        *warn_of_extras(contents.extras),
        *type_warnings,
        *tokenizer.warnings,
        *chat_warnings,
        *sampling_warnings,
    ]
    output = Output.of_tensors(name, write_gguf, stored, fields=fields)
    return ConversionPlan("gguf", [output], warnings)


def _as_llama_cpp_expects(tensors: dict[str, Tensor], spec: Spec) -> dict[str, Tensor]:
    """Canonical tensors, with what llama.cpp's converter changes or adds."""
    if spec.version == "6":
        return llamacpp.rescaled(tensors, RESCALE_PERIOD, 0.5)
    # It loads a value residual for the first layer too, in the shapes of `a`, and never uses it.
    stand_ins = {f"blocks.0.att.v{index}": tensors[f"blocks.0.att.a{index}"] for index in range(3)}
    return tensors | stand_ins


def _stored_tensors(
    tensors: Mapping[str, Tensor], spec: Spec, dtype: DType
) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors under llama.cpp's names and in their stored types, and any warning of those."""
    dialect = llamacpp.dialect(spec.version, spec.head_size)
    stored = {}
    unquantisable = []
    for name, tensor in dialect.to_stored(tensors).items():
        stored_type = _stored_type(name, tensor, dtype)
        if tensor.shape[-1] % stored_type.block:
            stored_type = F16
            unquantisable.append(name)
        stored[name] = encoded(tensor, stored_type, dialect.canonical_name(name))
    if not unquantisable:
        return stored, []
    names = some_of(unquantisable)
    return stored, [f"Kept as f16, since their rows are not whole blocks of 32: {names}."]


def _stored_type(name: str, tensor: Tensor, dtype: DType) -> DType:
    """The type that llama.cpp gives this tensor in a file of the type `dtype`."""
    if tensor.ndim == 1 or _ALWAYS_F32.search(name):
        return F32
    if dtype.block > 1 and _NEVER_QUANTISED.search(name):
        return F16
    if name == "output.weight" and dtype == Q4_0:
        return Q8_0
    return dtype


def _sizes(spec: Spec, tensors: Mapping[str, Tensor]) -> dict[str, Value]:
    """The model's hyperparameters, without the architecture's prefix."""

    def rank_of(factor: str) -> int:
        return tensors[f"blocks.{spec.layers - 1}.att.{factor}"].shape[1]

    sizes: dict[str, Value] = {
        "context_length": 1 << 20,  # RWKV has no limit, but the key is required
        "embedding_length": spec.width,
        "block_count": spec.layers,
        "feed_forward_length": spec.ffn,
        "wkv.head_size": spec.head_size,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.head_count": 0,
    }
    if spec.version == "6":
        return sizes | {
            "rescale_every_n_layers": RESCALE_PERIOD,
            "time_mix_extra_dim": rank_of("time_maa_w2"),
            "time_decay_extra_dim": rank_of("time_decay_w1"),
        }
    return sizes | {
        "attention.decay_lora_rank": rank_of("w1"),
        "attention.iclr_lora_rank": rank_of("a1"),
        "attention.value_residual_mix_lora_rank": rank_of("v1"),
        "attention.gate_lora_rank": rank_of("g1"),
    }


def _vocabulary_fields(tokenizer: Tokenizer, rows: int) -> dict[str, Value]:
    """The vocabulary, padded to the embedding's `rows`."""
    token_bytes = list(tokenizer.token_bytes)
    token_bytes += [b""] * (rows - len(token_bytes))
    texts = []
    types = []
    for token, data in enumerate(token_bytes):
        if token == 0 and data in NO_TEXT:
            texts.append("<s>")
            types.append(llamacpp.CONTROL)
        elif data:
            texts.append(repr(data)[2:-1])  # escaped like the inside of Python's b'...'
            types.append(NORMAL_TOKEN)
        else:
            texts.append(f"[PAD{token}]")
            types.append(llamacpp.UNUSED)

    fields: dict[str, Value] = {
        "tokenizer.ggml.model": "rwkv",
        "tokenizer.ggml.tokens": [text.encode() for text in texts],
        "tokenizer.ggml.token_type": np.array(types, np.int32),
    }
    for name, special_id in tokenizer.named_ids.items():
        if special_id is not None:
            fields[f"tokenizer.ggml.{name}"] = special_id
    return fields


def _chat_fields(
    defaults: Mapping[str, Any], tokenizer: Tokenizer
) -> tuple[dict[str, Value], list[str]]:
    """The chat template and the token that ends a reply, and any warning of the latter."""
    template, thinking = chat_format_of(defaults)
    fields: dict[str, Value] = {"tokenizer.chat_template": jinja_template(template, thinking)}
    end_of_turn = _end_of_turn_token(template, tokenizer.token_bytes)
    if end_of_turn is None:
        return fields, [
            "This vocabulary has no token that ends a turn. Give llama.cpp "
            f"{template.stops[0]!r} as a stop string, or its replies will not end."
        ]
    fields["tokenizer.ggml.eot_token_id"] = end_of_turn
    return fields, []


def _end_of_turn_token(template: Template, token_bytes: Sequence[bytes]) -> int | None:
    """The longest token that the template's stop string starts with.

    A GGUF cannot hold a stop string, so a reply in llama.cpp ends at one token. In the World
    vocabulary that is a blank line or "✿". In a vocabulary of bytes it is a line feed.
    """
    stop = template.stops[0]
    for length in range(len(stop), 0, -1):
        start = stop[:length].encode()
        if start in token_bytes:
            return token_bytes.index(start)
    return None


def _sampling_fields(defaults: Mapping[str, Any]) -> tuple[dict[str, Value], list[str]]:
    """The model's own sampling defaults as llama.cpp reads them, and a warning of the others."""
    fields: dict[str, Value] = {
        key: kind(defaults[name])
        for name, (key, kind) in _SAMPLING_KEYS.items()
        if name in defaults
    }
    flags = [
        f"{flag} {defaults[name]:g}" for name, flag in _SAMPLING_FLAGS.items() if defaults.get(name)
    ]
    if not flags:
        return fields, []
    return fields, [f"llama.cpp reads no such penalty from a file. Give it {' '.join(flags)}."]
