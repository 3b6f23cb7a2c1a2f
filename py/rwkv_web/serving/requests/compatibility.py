"""The options of OpenAI, llama-server, vLLM, Ollama and RWKV-Runner that are not our own.

Each is of one of three kinds:

- an alias, which is rewritten as our option;
- harmless, since it cannot change the reply;
- unsupported, and so an error unless it has a neutral value: one that asks for what we do anyway.

The other servers' switches for thinking are in `thinking`, and their formats in `formats`.
"""

import json
from collections.abc import Mapping
from typing import Any

from rwkv_web.serving.options import (
    OptionReader,
    conflict,
    integer,
    is_number,
    unsupported,
    wrong,
)
from rwkv_web.serving.requests.defaults import NO_PENALTIES
from rwkv_web.serving.requests.limits import MAX_TOKENS

ALIASES = {"repeat_penalty": "repetition_penalty", "n_cmpl": "n"}
LENGTH_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict", "num_predict")

HARMLESS = frozenset(
    [
        # OpenAI: billing, storage, and hints that only save time.
        *("metadata", "store", "service_tier", "safety_identifier", "prediction"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_control"),
        # llama-server: slots, speed reports, and a context window, which RWKV does not have.
        *("cache_prompt", "id_slot", "slot_id", "n_cache_reuse", "n_keep", "n_discard"),
        *("timings_per_token", "return_progress", "sse_ping_interval", "backend_sampling"),
        *("speculative.n_max", "speculative.n_min", "speculative.p_min", "t_max_prompt_ms"),
        # llama-server: the details of samplers that UNSUPPORTED allows only when they are off.
        *("mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "adaptive_decay"),
        *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
        *("grammar_lazy", "grammar_triggers", "preserved_tokens", "reasoning_budget_message"),
        # vLLM: scheduling and tracing, and the details of features that are off.
        *("priority", "request_id", "session_id", "stream_interval", "kv_transfer_params"),
        *("ec_transfer_params", "media_io_kwargs", "mm_processor_kwargs", "truncation_side"),
        *("length_penalty", "early_stopping", "guided_decoding_backend", "add_special_tokens"),
        *("skip_special_tokens", "spaces_between_special_tokens"),
        # Ollama: how the model is loaded, and its context window.
        *("keep_alive", "truncate", "shift", "num_ctx", "num_keep", "num_batch", "num_thread"),
        *("num_gpu", "main_gpu", "low_vram", "use_mmap", "use_mlock", "numa", "f16_kv"),
    ]
)

# Each option's neutral values. With none, it may only be left out.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    # OpenAI
    "audio": (),
    "modalities": (["text"], []),
    "moderation": (),
    "suffix": ("",),
    "verbosity": ("medium",),
    "web_search_options": (),
    # llama-server and Ollama
    "adaptive_target": (-1,),
    "context": ([],),
    "dry_multiplier": (0,),
    "dynatemp_range": (0,),
    "grammar": ("",),
    "ignore_eos": (False,),
    "image_data": ([],),
    "images": ([],),
    "lora": ([],),
    "min_keep": (0, 1),
    "mirostat": (0,),
    "n_indent": (0,),
    "n_probs": (0,),
    "parse_tool_calls": (True,),
    "penalize_newline": (True,),
    "penalize_nl": (True,),
    "post_sampling_probs": (False,),
    "raw": (False,),
    "reasoning_format": ("auto", "deepseek"),
    "response_fields": ([],),
    "return_tokens": (False,),
    "system": ("",),
    "t_max_predict_ms": (0, -1),
    "tfs_z": (1,),
    "top_n_sigma": (-1, 0),
    "typ_p": (1,),
    "typical_p": (1,),
    "xtc_probability": (0,),
    # vLLM
    "allowed_token_ids": ([],),
    "bad_words": ([],),
    "chat_template": ("",),
    "documents": ([],),
    "guided_grammar": ("",),
    "guided_whitespace_pattern": (),
    "include_stop_str_in_output": (False,),
    "logits_processors": ([],),
    "logprob_token_ids": ([],),
    "min_tokens": (0,),
    "prompt_embeds": ([],),
    "prompt_logprobs": (),
    "repetition_detection": (),
    "return_prompt_text": (False,),
    "return_token_ids": (False,),
    "return_tokens_as_token_ids": (False,),
    "structural_tag": ("",),
    "truncate_prompt_tokens": (-1,),
    "use_beam_search": (False,),
    "vllm_xargs": ({},),
    "watermarking": (False,),
    # RWKV-Runner
    "assistant_name": ("Assistant", ""),
    "global_penalty": (False,),
    "presystem": (False,),
    "system_name": ("System", ""),
    "user_name": ("User", ""),
}

UNSUPPORTED_IN_EMBEDDINGS: dict[str, tuple[Any, ...]] = {
    "embd_normalize": (2,),  # llama-server's name for the Euclidean norm
    "embed_dtype": ("float32",),
    "endianness": ("native", "little"),
    "normalize": (True,),
    "truncate_prompt_tokens": (-1,),
    "use_activation": (True,),
}

# Our order of samplers, by llama-server's names and by its letters.
_SAMPLER_ORDER = {"top_k": "k", "top_p": "p", "min_p": "m", "temperature": "t"}
_DEFAULT_PENALTY_WINDOW = 64  # llama-server's and Ollama's `repeat_last_n`
_BAN = -100  # the logit bias that stands for llama-server's `false`


def translate_generation(request: Mapping[str, Any]) -> dict[str, Any]:
    """A chat or completion request, in our own options. Unknown options stay in it."""
    options = _without_nulls(request)
    _flatten_ollama_options(options)
    for alias, name in ALIASES.items():
        if alias in options:
            _set_once(options, name, options.pop(alias), source=alias)
    _merge_length_limits(options)
    if is_number(options.get("top_k")) and options["top_k"] == -1:
        options["top_k"] = 0
    if isinstance(options.get("logit_bias"), list):
        options["logit_bias"] = _bias_from_pairs(options["logit_bias"])
    if "repeat_last_n" in options:
        _apply_penalty_window(options, options.pop("repeat_last_n"))
    if "samplers" in options:
        _check_sampler_order(options.pop("samplers"))
    return _drop_neutral(options, UNSUPPORTED)


def translate_embedding(request: Mapping[str, Any]) -> dict[str, Any]:
    """An embedding request, in our own options. Unknown options stay in it."""
    options = _without_nulls(request)
    _flatten_ollama_options(options)
    if "content" in options:
        _set_once(options, "input", options.pop("content"), source="content")
    return _drop_neutral(options, UNSUPPORTED_IN_EMBEDDINGS)


def require_neutral(options: OptionReader, key: str, *neutral: Any) -> None:
    """Take an unsupported option, and refuse it unless it has one of these values."""
    value = options.take(key)
    if value is not None:
        _check_neutral(options.path(key), value, neutral)


def _without_nulls(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _set_once(options: dict[str, Any], name: str, value: Any, source: str) -> None:
    """Set an option from its other spelling. A request may have both only if they agree."""
    if name in options and not _is_same(options[name], value):
        raise conflict(name, source)
    options[name] = value


def _flatten_ollama_options(options: dict[str, Any]) -> None:
    nested = options.pop("options", {})
    if not isinstance(nested, Mapping):
        raise wrong("options", "an object", nested)
    for name, value in _without_nulls(nested).items():
        _set_once(options, name, value, source=f"options.{name}")


def _merge_length_limits(options: dict[str, Any]) -> None:
    """Leave the lowest limit as `max_tokens`, since it satisfies them all."""
    limits = []
    for name in LENGTH_LIMITS:
        if name not in options:
            continue
        value = options.pop(name)
        if is_number(value) and value in (-1, -2):  # no limit; and Ollama's "fill the context"
            value = MAX_TOKENS
        limits.append(integer(name, value, 0, MAX_TOKENS))
    if limits:
        options["max_tokens"] = min(limits)


def _bias_from_pairs(pairs: list[Any]) -> dict[Any, Any]:
    """llama-server's `[[token, bias], ...]`, as an object."""
    biases = {}
    for pair in pairs:
        if not isinstance(pair, list) or len(pair) != 2 or not isinstance(pair[0], int):
            raise wrong("logit_bias", "an object, or a list of [token id, bias]", pair)
        token, bias = pair
        biases[token] = _BAN if bias is False else bias
    return biases


def _apply_penalty_window(options: dict[str, Any], value: object) -> None:
    """Apply `repeat_last_n`, the number of recent tokens that penalties count.

    We count the whole reply. The other servers' default counts as leaving the option out.
    """
    window = integer("repeat_last_n", value, -1, 2**31 - 1)
    if window == 0:
        options |= NO_PENALTIES
        return
    has_penalty = any(options.get(name, off) != off for name, off in NO_PENALTIES.items())
    covers_reply = window >= options.get("max_tokens", MAX_TOKENS)
    if has_penalty and not covers_reply and window not in (-1, _DEFAULT_PENALTY_WINDOW):
        raise unsupported("repeat_last_n", "penalties count the whole reply. Give -1 for that.")


def _check_sampler_order(samplers: object) -> None:
    """Refuse llama-server's `samplers` unless it has our samplers, in our order."""
    if not isinstance(samplers, str | list):
        raise wrong("samplers", "a list of names", samplers)
    if isinstance(samplers, list):
        letters = [_SAMPLER_ORDER.get(str(name)) for name in samplers]
    else:
        letters = list(samplers)
    expected = list(_SAMPLER_ORDER.values())
    if samplers and [letter for letter in letters if letter in expected] != expected:
        raise unsupported("samplers", f"the order is always {', '.join(_SAMPLER_ORDER)}.")


def _drop_neutral(
    options: Mapping[str, Any], neutral_values: Mapping[str, tuple[Any, ...]]
) -> dict[str, Any]:
    """The options without those that change nothing. An unsupported value is refused."""
    remaining = {}
    for name, value in options.items():
        if name in neutral_values:
            _check_neutral(name, value, neutral_values[name])
        elif name not in HARMLESS:
            remaining[name] = value
    return remaining


def _check_neutral(name: str, value: object, neutral: tuple[Any, ...]) -> None:
    if any(_is_same(value, each) for each in neutral):
        return
    advice = f"Leave it out, or give {json.dumps(neutral[0])}." if neutral else "Leave it out."
    raise unsupported(name, f"it would change the reply, and cannot be applied. {advice}")


def _is_same(first: object, second: object) -> bool:
    """Equality of JSON values. Python's callers may give a tuple for a list."""
    if isinstance(first, tuple):
        first = list(first)
    return (first == second) is True  # an array's == gives an array
