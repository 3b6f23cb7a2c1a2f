"""Recognises files that are well formed but are not an RWKV that runs here, and says what is."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rwkv_web.checkpoint.dialects.llamacpp import ARCHITECTURES
from rwkv_web.checkpoint.kinds import kind_of
from rwkv_web.checkpoint.spec import not_rwkv, unknown_names
from rwkv_web.errors import FileError, IsAdapterError, IsStateError, Option
from rwkv_web.formats.container import Container

# Parts of names that show each kind of model.
_RWKV = re.compile(
    r"\.(att|attention)\.(time_(?!state)|receptance|x_r$|r_k$)"
    r"|\.(attn|linear_attn)\.(r_proj|x_proj\.0|w_lora)|\.ffn\.(key|value)\.|\.time_mix_"
)
_SOFTMAX_ATTENTION = re.compile(
    r"\.q_proj\.|\.c_attn\.|query_key_value|\.attention\.(wq|self)\.|\.attn_q(kv)?\."
    r"|\.(self_)?attn\.(qkv|W_pack|q_a_proj)\.|in_proj_weight|SelfAttention|\.qkv_proj\."
)
_MAMBA = re.compile(r"\.A_log$|\.ssm_a$")
_RWKV_7B = re.compile(r"^blocks\.\d+\.qkv\.")
_EXPERIMENTAL = re.compile(r"ffnPre|^head_[qk]\.|\.tiny_|^pos_emb_")

_OWN_LAYER = re.compile(r"(rwkv\.blocks|blocks|model\.layers|blk)\.\d")
_EMBEDDINGS = (
    "emb.weight",
    "model.embeddings.weight",
    "model.embed_tokens.weight",
    "rwkv.embeddings.weight",
    "token_embd.weight",
)
_HYBRID_ARCHITECTURES = ("rwkv6qwen2", "arwkv7")


def refuse_other_models(container: Container, config: Mapping[str, Any]) -> None:
    """Raises unless the container, with unwrapped names, may hold a model that runs here.

    `config` is the `config.json` beside the weights, or empty.
    """
    file = container.name
    names = container.tensors.keys()
    other = _other_architecture(container, config)
    if other is not None:
        raise not_rwkv(file, other, names)
    if "_strategy" in container.fields:
        raise FileError(
            f"{file} was converted by the rwkv package for one strategy, which changed its "
            "weights. Open the original .pth."
        )
    if not names:
        raise FileError(f"{file} holds no tensors. Choose the file that has the model's weights.")
    _refuse_adapter_or_state(names, file)
    if _first_match(_RWKV, names) is None and not _has_embedding(names):
        raise unknown_names(file, names, _declared_architecture(container, config))


def _other_architecture(container: Container, config: Mapping[str, Any]) -> str | None:
    """What the model is, as in "a transformer", if it shows that it does not run here."""
    names = container.tensors.keys()
    architecture = _declared_architecture(container, config)
    named = f" ({architecture})" if architecture else ""
    is_rwkv = _first_match(_RWKV, names) is not None
    if is_rwkv and _has_embedding(names):  # a vision tower beside it may have attention
        attention = _first_match(_SOFTMAX_ATTENTION, filter(_OWN_LAYER.match, names))
    else:
        attention = _first_match(_SOFTMAX_ATTENTION, names)

    if name := _first_match(_RWKV_7B, names):
        return f"RWKV-7b, which adds attention with a growing cache (it has {name})"
    if architecture in _HYBRID_ARCHITECTURES or (is_rwkv and (attention or config.get("attn"))):
        return f"a hybrid{named} of RWKV and a transformer"
    if attention:
        return f"a transformer{named}, not RWKV: it has {attention}"
    if _first_match(_MAMBA, names):
        return f"a Mamba model{named}, not RWKV"
    if container.format == "gguf" and architecture not in ARCHITECTURES:
        return f"a GGUF of another architecture{named or ', which it does not name'}"
    if name := _first_match(_EXPERIMENTAL, names):
        return f"an experimental variant of RWKV with other maths: it has {name}"
    return None


def _refuse_adapter_or_state(names: Collection[str], file: str) -> None:
    kind = kind_of(names)
    if kind == "adapter":
        raise IsAdapterError(
            f"{file} is a LoRA adapter, not a model. Give it as ",
            Option("lora"),
            ", with its base.",
            file=file,
        )
    if kind == "state":
        raise IsStateError(
            f"{file} is a tuned state, not a model. Give it as ",
            Option("state"),
            ", with its model.",
            file=file,
        )


def _declared_architecture(container: Container, config: Mapping[str, Any]) -> str:
    """What the file or its config calls the architecture, or "" if they do not say."""
    if container.format == "gguf":
        declared = container.fields.get("general.architecture")
    else:
        declared = config.get("model_type")
    return declared[:60] if isinstance(declared, str) else ""


def _has_embedding(names: Collection[str]) -> bool:
    return any(name in names for name in _EMBEDDINGS)


def _first_match(pattern: re.Pattern[str], names: Iterable[str]) -> str | None:
    return next((name[:100] for name in names if pattern.search(name)), None)
