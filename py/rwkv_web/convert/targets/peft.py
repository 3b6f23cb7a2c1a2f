"""The format peft: a LoRA as the folder that `peft` loads onto RWKV's Hugging Face releases."""

import re
from collections import Counter
from collections.abc import Mapping

from rwkv_web.checkpoint.adapters import peft
from rwkv_web.checkpoint.dialects import transformers
from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import in_output_type, safetensors_metadata
from rwkv_web.errors import LoraAlphaError, Option, OptionError
from rwkv_web.formats import Tensor
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.notices import some_of

_WEIGHTS_NAME = "adapter_model.safetensors"
_PEFT_PREFIX = "base_model.model."
_RWKV7_PREFIX = "rwkv7."  # of every module but the head
_ONLY_BEFORE_RWKV7 = re.compile(r"\.(att\.gate|ffn\.receptance)\.")


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    _require_plain_lora(contents)
    alpha = _alpha_of(contents, options)
    factors = in_output_type(contents, contents.tensors, options)
    is_rwkv7 = not any(_ONLY_BEFORE_RWKV7.search(each) for each in factors)

    tensors = {}
    ranks = {}
    for module in (each.removesuffix(".lora_A") for each in factors if each.endswith(".lora_A")):
        path = _released_path(module, is_rwkv7)
        down, up = factors[f"{module}.lora_A"], factors[f"{module}.lora_B"]
        for ending, factor in _named_factors(module, down, up).items():
            tensors[f"{_PEFT_PREFIX}{path}.{ending}"] = factor
        ranks[path] = down.shape[0]

    metadata = safetensors_metadata(contents, None)
    outputs = [
        Output.of_tensors(_WEIGHTS_NAME, write_safetensors, tensors, metadata=metadata),
        Output.of_json(peft.NAME, _config(ranks, alpha)),
    ]
    return ConversionPlan("peft", outputs, [], in_folder=True)


def _require_plain_lora(contents: Contents) -> None:
    if contents.kind != "adapter":
        kind = "a whole model" if contents.kind == "model" else "a tuned state"
        raise OptionError(
            f"{contents.name} is {kind}, and the format peft holds a LoRA. Give the adapter's own "
            "file as the input, or choose another format."
        )
    others = [name for name in contents.tensors if not name.endswith((".lora_A", ".lora_B"))]
    if others:
        raise OptionError(
            f"{contents.name} holds more than LoRA's pairs ({some_of(others)}), which is all that "
            "is written for peft. Merge it into its model."
        )


def _alpha_of(contents: Contents, options: ConvertOptions) -> float:
    """The adapter's alpha, which peft would otherwise take to be 8."""
    given = options.lora_alpha
    if given is None:
        if contents.alpha is not None:
            return contents.alpha
        raise LoraAlphaError(
            f"{contents.name} does not say which alpha it was trained with, and peft needs it. "
            "Give the trainer's as ",
            Option("lora_alpha"),
            ".",
            file=contents.name,
        )
    if not is_factor(given):
        raise OptionError(Option("lora_alpha"), f" is a number, not {given!r:.40}.")
    if contents.alpha not in (None, given):
        stated = f"{contents.name} says that its alpha is {contents.alpha:g}. Leave "
        raise OptionError(stated, Option("lora_alpha"), " out.", option="lora_alpha")
    return float(given)


def _released_path(module: str, is_rwkv7: bool) -> str:
    """A module's path in the Hugging Face releases. Versions 4 to 6 have transformers' names."""
    if not is_rwkv7:
        return transformers.dialect().stored_name(f"{module}.weight").removesuffix(".weight")
    return module if module == "head" else _RWKV7_PREFIX + module


def _named_factors(module: str, down: Tensor, up: Tensor) -> dict[str, Tensor]:
    """A pair under peft's endings. An embedding's A is [rank, tokens], and its B [width, rank]."""
    if module != "emb":
        return {"lora_A.weight": down, "lora_B.weight": up}
    # Trainers store this pair either way round. Every release has more tokens than its width.
    if up.shape[0] > down.shape[1]:
        down, up = up.T, down.T
    return {"lora_embedding_A": down, "lora_embedding_B": up}


def _config(ranks: Mapping[str, int], alpha: float) -> dict[str, object]:
    """The settings. Modules have their whole paths, so that peft refuses a base that lacks them."""
    [(usual_rank, _)] = Counter(ranks.values()).most_common(1)
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": usual_rank,
        "lora_alpha": alpha,
        "target_modules": list(ranks),
        "rank_pattern": {path: rank for path, rank in ranks.items() if rank != usual_rank},
        "lora_dropout": 0.0,
        "bias": "none",
        "inference_mode": True,
    }
