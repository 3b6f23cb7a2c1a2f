"""Tells a model, an adapter and a tuned state apart by their tensors' names."""

import re
from collections.abc import Collection
from typing import Literal

from rwkv_web.checkpoint.wrappers import strip_peft_steps

Kind = Literal["model", "adapter", "state"]

# The names of an adapter's tensors. In each, `module` is the layer whose weight it changes. A last
# step such as `.default` is the adapter's own name, which peft leaves in a raw state_dict.
LORA_FACTOR = re.compile(
    r"(?P<module>.+)\.("
    r"(?P<initial>init_)?lora_(?P<table>embedding_)?(?P<side>[AB])(\.(?!bias$)\w+)?(\.weight)?"
    r"|lora\.(?P<index>[01])"  # web-rwkv's
    r")"
)
DISHA_BLOCK = re.compile(r"(?P<module>.+)\.(disha|bone|miss|(?P<peft>bone|miss)_block)(\.\w+)?")
TRAINABLE_TOKENS = re.compile(r"(?P<module>.+?)(\.token_adapter)?\.trainable_tokens_delta(\.\w+)?")
UNSUPPORTED_METHODS = {
    "DoRA": re.compile(r"(?P<module>.+)\.(lora_magnitude_vector|lora_M|dora_scale)(\.\w+)*"),
    "AdaLoRA": re.compile(r"(?P<module>.+)\.lora_E(\.\w+)?"),
    # Three layouts went by this name, and their shapes do not tell them apart.
    "Bone (gbmm)": re.compile(r"(?P<module>.+)\.gbmm"),
}
PISSA_FILE = "init_pissa.pth"
# A tensor of one value beside an adapter's pairs. Trainers' merge scripts pass over it, as they do
# every other key with "lora" in it.
ALPHA = "lora_alpha"

_STATE = re.compile(r"\.(time|ts)_state$")
_EMBEDDING = re.compile(r"(?<![A-Za-z0-9])(?<!s_)(emb|embeddings|embed_tokens|token_embd)\.weight$")
_KEY_PROJECTION = re.compile(r"[._](key|k_proj)(\.linear)?\.weight$")
_LINEAR_LAYER = re.compile(
    r"(^|\.)("
    r"(att|attention|attn|linear_attn|ffn|feed_forward|mlp)"
    r"\.(key|value|receptance|gate|output|\w+_proj)(\.linear)?"
    r"|(lm_)?head|emb|embeddings|embed_tokens|\w+_lora\.lora\.\d"
    r")$"
)


def adapted_module(name: str) -> str | None:
    """`X`, if the tensor is part of an adapter's change to `X.weight`."""
    for pattern in (LORA_FACTOR, DISHA_BLOCK, TRAINABLE_TOKENS, *UNSUPPORTED_METHODS.values()):
        match = pattern.fullmatch(name)
        if match:
            return match["module"]
    return None


def is_state_tensor(name: str) -> bool:
    return _STATE.search(name) is not None


def kind_of(stored_names: Collection[str]) -> Kind:
    """What a file with these tensors is. One that is neither an adapter nor a state is a model."""
    names = {strip_peft_steps(name) for name in stored_names}
    modules = {module for module in map(adapted_module, names) if module is not None}
    if modules:
        return "model" if _holds_base_model(names, modules) else "adapter"
    has_weights = any(name.endswith(".weight") for name in names)
    if not has_weights and any(is_state_tensor(name) for name in names):
        return "state"
    return "model"


def _holds_base_model(names: set[str], adapted_modules: set[str]) -> bool:
    """Whether a file with an adapter's tensors also has the model that they adapt."""
    has_embedding = any(_EMBEDDING.search(name) for name in names)
    has_projections = any(_KEY_PROJECTION.search(name) for name in names)
    if not (has_embedding and has_projections):
        return False
    # An adapter may bring some whole matrices, but not most of those that it adds to.
    linear = [module for module in adapted_modules if _LINEAR_LAYER.search(module)]
    held = [module for module in linear if f"{module}.weight" in names]
    return not linear or len(held) > len(linear) / 2
