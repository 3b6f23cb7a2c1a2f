"""GGUF, as llama.cpp's own converter and quantiser lay out RWKV-6 and 7."""

import re
from collections.abc import Mapping
from pathlib import PurePath

import numpy as np

from rwkv_web.checkpoint import Spec
from rwkv_web.checkpoint.dialects import llamacpp
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output
from rwkv_web.convert.targets.common import chosen_type, longest_match_tokenizer, plain_model
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import BF16, F16, F32, Q4_0, Q8_0
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.gguf import Value, write_gguf
from rwkv_web.notices import some_of
from rwkv_web.text.tokenizers import NO_TEXT, Tokenizer

RESCALE_PERIOD = 6  # RWKV-6's residual is halved this often, lest it overflow f16 on a GPU
NORMAL = 1  # the type of a token that stands for text
END_OF_TURN = b"\n\n"

_FILE_TYPES = {F32: 0, F16: 1, Q4_0: 2, Q8_0: 7, BF16: 32}
_ALWAYS_F32 = re.compile(r"time_mix_(w[12]|decay_w[12]|first|lerp_fused)\.")
_NEVER_QUANTISED = re.compile(r"time_mix_[avg][12]\.")


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    model, tensors = plain_model(contents, "gguf", ("6", "7"))
    spec, dtype = model.spec, chosen_type(options) or F16
    if spec.version == "6":
        tensors = llamacpp.rescaled(tensors, RESCALE_PERIOD, 0.5)
    else:  # llama.cpp loads these, in the shapes of `a`, and never uses them
        tensors |= {f"blocks.0.att.v{n}": tensors[f"blocks.0.att.a{n}"] for n in "012"}

    dialect, stored, uneven = llamacpp.dialect(spec.version, spec.head_size), {}, []
    for key, tensor in dialect.to_stored(tensors).items():
        wanted = _type_of(key, tensor, dtype)
        if tensor.shape[-1] % wanted.block:
            wanted = F16
            uneven.append(key)
        stored[key] = encoded(tensor, wanted, dialect.canonical_name(key))
    if uneven:
        contents.warnings.append(
            f"Kept as f16, since their rows are not whole blocks of 32: {some_of(uneven)}."
        )

    tokenizer = await longest_match_tokenizer(model, options)
    contents.warnings += tokenizer.warnings
    architecture = f"rwkv{spec.version}"
    fields: dict[str, Value] = {
        "general.architecture": architecture,
        "general.type": "model",
        "general.name": PurePath(contents.name).stem,
        "general.file_type": _FILE_TYPES[dtype],
        "general.quantization_version": 2,
        **{f"{architecture}.{key}": value for key, value in _sizes(spec, tensors).items()},
        **_vocabulary(tokenizer, spec.vocab),
    }
    return [Output.of_tensors(name, write_gguf, stored, fields=fields)]


def _type_of(name: str, tensor: Tensor, dtype: DType) -> DType:
    if tensor.ndim == 1 or _ALWAYS_F32.search(name):
        return F32
    if dtype.block > 1 and _NEVER_QUANTISED.search(name):
        return F16
    return Q8_0 if name == "output.weight" and dtype == Q4_0 else dtype


def _sizes(spec: Spec, tensors: Mapping[str, Tensor]) -> dict[str, Value]:
    def rank(part: str) -> int:
        return tensors[f"blocks.{spec.layers - 1}.att.{part}"].shape[1]

    sizes: dict[str, Value] = {
        "context_length": 1 << 20,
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
            "time_mix_extra_dim": rank("time_maa_w2"),
            "time_decay_extra_dim": rank("time_decay_w1"),
        }
    names = {"decay": "w1", "iclr": "a1", "value_residual_mix": "v1", "gate": "g1"}
    return sizes | {f"attention.{key}_lora_rank": rank(part) for key, part in names.items()}


def _vocabulary(tokenizer: Tokenizer, rows: int) -> dict[str, Value]:
    """Each token is escaped like the inside of a bytes literal."""
    token_bytes = [*tokenizer.token_bytes, *[b""] * (rows - len(tokenizer.token_bytes))]
    tokens = [
        (repr(data)[2:-1] if data else f"[PAD{token}]").encode()
        for token, data in enumerate(token_bytes)
    ]
    kinds = np.array([NORMAL if data else llamacpp.UNUSED for data in token_bytes], np.int32)
    if token_bytes[0] in NO_TEXT:
        tokens[0], kinds[0] = b"<s>", llamacpp.CONTROL
    fields: dict[str, Value] = {
        "tokenizer.ggml.model": "rwkv",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        **{f"tokenizer.ggml.{key}": i for key, i in tokenizer.named_ids.items() if i is not None},
        "tokenizer.chat_template": "rwkv-world",
    }
    if END_OF_TURN in token_bytes:
        fields["tokenizer.ggml.eot_token_id"] = token_bytes.index(END_OF_TURN)
    return fields
