"""Removes from tensors' names what the modules around a model have added to them.

A model that is saved from inside another module has that module's path before every name, such as
`rwkv7.` or `language_model.backbone.`. The prefix is whatever stands before RWKV's own layers.
"""

import re
from collections.abc import Collection, Mapping

from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor
from rwkv_web.notices import some_of

# Trainers' steps, which one file may have before some of its names and not before others.
_TRAINER_STEPS = re.compile(r"^((_forward_module|module|base_model|model)\.)+")
# Steps that torch.compile, FSDP and activation checkpointing put anywhere in a path.
_TORCH_STEPS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# peft moves each layer that it wraps, and saves a trained copy of each that it replaces.
_PEFT_STEPS = re.compile(r"(\.token_adapter)?\.(base_layer|modules_to_save(\.\w+)?)(?=\.\w+$)")

# Where a model's own name starts inside a longer one. The first pattern is RWKV's layers in any
# dialect. The others are for adapters that change no layer, or only parts that other models have.
_RWKV_LAYER = re.compile(
    r"(?<![A-Za-z0-9])("
    r"blocks\.\d+\.(att|attention|ffn|feed_forward)\."
    r"(key|value|receptance|gate|output|time_|ts_state|x_|ln_x|[wavg][012]\b|k_[ka]|r_k)"
    r"|layers\.\d+\.(attn|linear_attn)\.(r_proj|[wavg]_lora|x_|r_k)"
    r"|layers\.\d+\.(ffn|mlp)\.(key|value)\."
    r")"
)
_OTHER_BODY_PART = re.compile(
    r"(?<![^.])((blocks|layers)\.\d+\.|ln_out\."
    r"|(emb|embeddings|embed_tokens)\.(weight|lora|trainable_tokens|token_adapter))"
)
_HEAD = re.compile(r"(?<![^.])(lm_)?head\.")

_EMBEDDINGS = ("emb.weight", "embeddings.weight", "embed_tokens.weight")
_TRANSFORMERS_LAYER = re.compile(r"blocks\.\d+\.(attention|feed_forward|pre_ln)\.")
# Hugging Face's dialects keep the model's body in a module of their own, which is put back. These
# are that module's name and its children's.
_BODY_PARTS = {
    "rwkv.": ("embeddings.", "blocks.", "ln_out."),
    "model.": ("embeddings.", "embed_tokens.", "embedding_norm.", "layers.", "norm."),
}
# The parts that may lie beside the body, and so have only the start of its prefix.
_OUTER_PARTS = ("head.", "lm_head.", "tts_tag_embedder.", "global_embedder.", "text_embedder.")


def unwrap(tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    """The tensors under the names that the bare model would have saved."""
    tensors = without_peft_steps(tensors, file)
    result: dict[str, Tensor] = {}
    for stored, name in unwrapped_names(tensors, file).items():
        if name in result:
            raise held_twice(file, name)
        result[name] = tensors[stored]
    return result


def unwrapped_names(stored_names: Collection[str], file: str) -> dict[str, str]:
    """Each name without the prefix that these names have in common."""
    names = {stored: _without_trainer_steps(stored) for stored in stored_names}
    prefix = _find_prefix(set(names.values()), file)
    inside = [name.removeprefix(prefix) for name in names.values() if name.startswith(prefix)]
    body = _body_module(inside, prefix)
    names = {stored: _without_prefix(name, prefix, body) for stored, name in names.items()}

    # A wrapper may call the head by another dialect's name.
    own_head = "lm_head." if body == "model." else "head."
    if any(name.startswith(own_head) for name in names.values()):
        return names
    return {stored: re.sub(r"^(lm_)?head\.", own_head, name) for stored, name in names.items()}


def strip_peft_steps(name: str) -> str:
    """`X.base_layer.weight` or `X.modules_to_save.default.weight` as `X.weight`."""
    return _PEFT_STEPS.sub("", name)


def without_peft_steps(tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    """The tensors without peft's steps, and without its frozen copies of replaced modules."""
    # With `bias="all"`, peft saves the bias of a replaced module once more, under the plain name.
    replaced = {strip_peft_steps(name) for name in tensors if ".modules_to_save." in name}
    result: dict[str, Tensor] = {}
    for stored, tensor in tensors.items():
        if ".original_module." in stored or stored in replaced:
            continue
        name = strip_peft_steps(stored)
        if name in result:
            raise held_twice(file, stored)
        result[name] = tensor
    return result


def held_twice(file: str, name: str) -> FileError:
    """The error for two stored names that mean the same tensor."""
    return FileError(f"{file} holds the tensor {name:.100} twice, under two names.")


def _without_trainer_steps(name: str) -> str:
    return _TRAINER_STEPS.sub("", _TORCH_STEPS.sub("", name))


def _prefixes_before(pattern: re.Pattern[str], names: Collection[str]) -> set[str]:
    matches = (pattern.search(name) for name in names)
    return {match.string[: match.start()] for match in matches if match}


def _find_prefix(names: Collection[str], file: str) -> str:
    """What stands before the model's own names. It is empty if they are not recognised."""
    prefixes = _prefixes_before(_RWKV_LAYER, names)
    if prefixes:
        return _choose_model(prefixes, names, file)
    prefixes = _prefixes_before(_OTHER_BODY_PART, names) or _prefixes_before(_HEAD, names)
    return prefixes.pop() if len(prefixes) == 1 else ""


def _choose_model(prefixes: set[str], names: Collection[str], file: str) -> str:
    """Of the prefixes that have RWKV's layers under them, the language model's."""
    # A vision or audio encoder may be built of the same layers, but has no table of tokens.
    with_embedding = {
        prefix for prefix in prefixes if any(prefix + table in names for table in _EMBEDDINGS)
    }
    candidates = with_embedding or prefixes
    # A copy, such as a moving average, has the model's path with a further step before it.
    shortest = min(candidates, key=len)
    if all(prefix.endswith(shortest) for prefix in candidates):
        return shortest
    raise FileError(
        f"{file} holds RWKV's layers more than once, under the prefixes "
        f"{some_of(sorted(candidates))}. Save the one that you want in a file of its own."
    )


def _body_module(names: list[str], prefix: str) -> str:
    """The key of `_BODY_PARTS` for a model with these names, or "" if they are BlinkDL's."""
    if any(_TRANSFORMERS_LAYER.match(name) for name in names):
        return "rwkv."
    has_blinkdl_parts = any(name.startswith(("emb.", "blocks.", "ln_out.")) for name in names)
    has_embeddings = any(name.startswith("embeddings.") for name in names)
    # transformers calls its table as fla does, and its layers and last norm as BlinkDL does.
    suggests_transformers = has_blinkdl_parts or prefix.endswith("rwkv.")
    if has_embeddings and suggests_transformers and "emb.weight" not in names:
        return "rwkv."
    if not has_blinkdl_parts and any(name.startswith(_BODY_PARTS["model."]) for name in names):
        return "model."
    return ""


def _without_prefix(name: str, prefix: str, body: str) -> str:
    if name.startswith(prefix):
        name = name.removeprefix(prefix)
        is_in_body = body != "" and name.startswith(_BODY_PARTS[body])
        return body + name if is_in_body else name
    for part in _OUTER_PARTS:
        before, found, after = name.partition(part)
        # `reward_head.` beside `reward_model.` is another head, not this one under a prefix.
        if found and prefix.startswith(before) and not before.endswith("_"):
            return part + after
    return name
