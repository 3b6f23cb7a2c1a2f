"""The names by which an adapter's or a tuned state's tensors are told from a model's."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor

Kind = Literal["model", "adapter", "state"]

# peft leaves the adapter's name in the keys of a raw state_dict.
FACTOR = re.compile(
    r"(?P<module>.+)\.((?P<initial>init_)?lora_(?P<table>embedding_)?(?P<side>[AB])"
    r"(\.(?!bias$)\w+)?(\.weight)?|lora\.(?P<index>[01]))"
)
BLOCK = re.compile(r"(?P<module>.+)\.(disha|bone|miss|(?P<peft>bone|miss)_block)(\.\w+)?")
TOKENS = re.compile(r"(?P<module>.+?)(\.token_adapter)?\.trainable_tokens_delta(\.\w+)?")
OTHER_MATHS = {
    "DoRA": re.compile(r"(?P<module>.+)\.(lora_magnitude_vector|lora_M|dora_scale)(\.\w+)*"),
    "AdaLoRA": re.compile(r"(?P<module>.+)\.lora_E(\.\w+)?"),
    # Three layouts went by this name, and their shapes do not tell them apart.
    "Bone (gbmm)": re.compile(r"(?P<module>.+)\.gbmm"),
}
PISSA_FILE = "init_pissa.pth"
# Beside an adapter's pairs. The trainers' merge scripts drop every key with "lora" in it.
ALPHA = "lora_alpha"

_STATE = re.compile(r"\.(time|ts)_state$")
_EMBEDDING = re.compile(r"(^|\.)(emb|embeddings|token_embd)\.weight$")
_PROJECTION = re.compile(r"[._](key|k_proj)(\.linear)?\.weight$")
_LINEAR = re.compile(
    r"(^|\.)((att|attention|attn|ffn|feed_forward)\.(key|value|receptance|gate|output|\w+_proj)"
    r"(\.linear)?|(lm_)?head|emb|embeddings|\w+_lora\.lora\.\d)$"
)
_PEFT_STEPS = re.compile(r"(\.token_adapter)?\.(base_layer|modules_to_save(\.\w+)?)(?=\.\w+$)")


def adapted_module(name: str) -> str | None:
    """`X`, if the tensor is part of a change to `X.weight`."""
    marks = (FACTOR, BLOCK, TOKENS, *OTHER_MATHS.values())
    return next((match["module"] for mark in marks if (match := mark.fullmatch(name))), None)


def is_adapters_or_states(name: str) -> bool:
    return bool(adapted_module(name) or _STATE.search(name))


def without_peft_steps(tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    """peft moves the layers that it wraps, and keeps a frozen copy of those that it replaces."""
    result: dict[str, Tensor] = {}
    # With `bias="all"`, it saves the bias of a replaced module once more, under the plain name.
    replaced = {_PEFT_STEPS.sub("", name) for name in tensors if ".modules_to_save." in name}
    for stored, tensor in tensors.items():
        if ".original_module." in stored or stored in replaced:
            continue
        if result.setdefault(_PEFT_STEPS.sub("", stored), tensor) is not tensor:
            raise FileError(f"{file} holds the tensor {stored:.100} twice, under two names.")
    return result


def kind_of(stored: Collection[str]) -> Kind:
    """A file that is neither an adapter nor a state counts as a model."""
    names = {_PEFT_STEPS.sub("", name) for name in stored}
    whole = any(map(_EMBEDDING.search, names)) and any(map(_PROJECTION.search, names))
    if modules := {module for name in names if (module := adapted_module(name))}:
        # An adapter may bring some whole matrices, but not all of those that it adds to.
        modules = set(filter(_LINEAR.search, modules))
        held = sum(f"{module}.weight" in names for module in modules)
        return "model" if whole and (2 * held > len(modules) or not modules) else "adapter"
    weights = any(name.endswith(".weight") for name in names)
    return "state" if not weights and any(map(_STATE.search, names)) else "model"
