"""Recognises files that are well formed but are not an RWKV that runs here, and says which."""

import re
from collections.abc import Mapping
from typing import Any

from rwkv_web.checkpoint.dialects.llamacpp import ARCHITECTURES
from rwkv_web.checkpoint.marks import kind_of
from rwkv_web.errors import FileError, IsAdapterError, IsStateError
from rwkv_web.formats.container import Container

_ADVICE = "RWKV-4, 5, 6, 7 and 7a run here."

_RWKV = re.compile(
    r"\.(att|attention)\.(time_(?!state)|receptance|x_r$|r_k$)|\.attn\.(r_proj|x_proj\.0|w_lora)"
    r"|\.ffn\.(key|value)\.|\.time_mix_"
)
_SOFTMAX = re.compile(
    r"self_attn|\.q_proj\.|\.c_attn\.|query_key_value|\.attention\.(wq|self)\.|\.attn_q(kv)?\."
    r"|\.attn\.qkv\.|in_proj_weight|SelfAttention|\.qkv_proj\."
)
_MAMBA = re.compile(r"\.A_log$|\.ssm_a$")
_SEVEN_B = re.compile(r"^blocks\.\d+\.qkv\.")
_VARIANT = re.compile(r"ffnPre|^head_[qk]\.|\.tiny_|^pos_emb_")
_OWN_LAYER = re.compile(r"(rwkv\.blocks|blocks|model\.layers|layers|blk)\.\d")
_EMBEDDING = (
    "emb.weight",
    "model.embeddings.weight",
    "rwkv.embeddings.weight",
    "token_embd.weight",
)
_HYBRID_ARCHITECTURES = ("rwkv6qwen2", "arwkv7")


def refuse_other_models(container: Container, config: Mapping[str, Any]) -> None:
    """`config` is the `config.json` beside the weights, or empty."""
    file = container.name

    def first(pattern: re.Pattern[str]) -> str | None:
        return next((name[:100] for name in container.tensors if pattern.search(name)), None)

    def refusal(what: str) -> FileError:
        return FileError(f"{file} is {what}. {_ADVICE}")

    declared = config.get("model_type")
    if container.format == "gguf":
        declared = container.fields.get("general.architecture")
    architecture = declared[:60] if isinstance(declared, str) else ""
    named = f" ({architecture})" if architecture else ""

    softmax, rwkv = first(_SOFTMAX), first(_RWKV)
    if rwkv and container.tensors.keys() & _EMBEDDING:  # a vision tower has attention too
        softmax = next(filter(_SOFTMAX.search, filter(_OWN_LAYER.match, container.tensors)), None)
    if name := first(_SEVEN_B):
        raise refusal(f"RWKV-7b, which adds attention with a growing cache (it has {name})")
    if architecture in _HYBRID_ARCHITECTURES or (rwkv and (softmax or config.get("attn"))):
        raise refusal(f"a hybrid{named} of RWKV and a transformer")
    if softmax:
        raise refusal(f"a transformer{named}, not RWKV: it has {softmax}")
    if first(_MAMBA):
        raise refusal(f"a Mamba model{named}, not RWKV")
    if container.format == "gguf" and architecture not in ARCHITECTURES:
        raise refusal(f"a GGUF of another architecture{named or ', which it does not name'}")
    if name := first(_VARIANT):
        raise refusal(f"an experimental variant of RWKV with other maths: it has {name}")
    if "_strategy" in container.fields:
        raise FileError(
            f"{file} was converted by the rwkv package for one strategy, which changed its "
            "weights. Open the original .pth."
        )

    if not container.tensors:
        raise FileError(f"{file} holds no tensors. It may be cut off, or not be a model.")
    if (kind := kind_of(container.tensors)) == "adapter":
        raise IsAdapterError(
            f"{file} is a LoRA adapter, not a model. Give it as `lora`, with its base."
        )
    if kind == "state":
        raise IsStateError(
            f"{file} is a tuned state, not a model. Give it as `state`, with its model."
        )
    if not rwkv and not container.tensors.keys() & _EMBEDDING:
        some = ", ".join(name[:60] for name in list(container.tensors)[:3])
        raise refusal(f"another architecture{named}, not RWKV: its tensors begin {some}")
