"""What a request may hold, its limits, and the defaults for what it leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rwkv_web.errors import FileError, OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import OptionReader, integer, listed, number, wrong
from rwkv_web.text.sampling import Sampling
from rwkv_web.text.templates import TEMPLATES, THINKING
from rwkv_web.text.tokenizers import utf8

MAX_CHARACTERS = 2_000_000
MAX_TOKENS = 1_000_000
MAX_CHOICES = 128
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1000
MAX_TOP_LOGPROBS = 20

DEFAULTS_KEY = "rwkv_web.defaults"
_NEUTRAL = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "penalty_decay": 1.0,
}
COMPLETION_DEFAULTS = _NEUTRAL | {"max_tokens": 256}
CHAT_DEFAULTS: dict[str, Any] = {  # RWKV's official chat preset
    **_NEUTRAL,
    "top_p": 0.5,
    "presence_penalty": 2.0,
    "frequency_penalty": 0.1,
    "penalty_decay": 0.99,
    "max_tokens": 4096,
    "template": "chat",
    "thinking": "off",
}


@dataclass(frozen=True)
class GenerationRequest:
    """What chat and completion requests have in common."""

    sampling: Sampling
    max_tokens: int
    choices: int
    seed: int | None
    stops: tuple[bytes, ...]
    top_logprobs: int | None  # None asks for no log probabilities at all
    stream: bool
    stream_usage: bool


def read_request(
    options: OptionReader, defaults: Mapping[str, Any], rows: int
) -> GenerationRequest:
    # OpenAI's clients always send a model. The loaded one answers, and the reply names it.
    options.text("model", "")
    options.text("user", "")
    options.ignore("metadata", "service_tier", "safety_identifier", "prompt_cache_key")
    options.ignore("prompt_cache_retention", "prediction")  # hints that only save time
    if options.flag("store"):
        raise OptionError("store: true is not supported: no reply is kept. Leave it out.")
    if (modalities := options.take("modalities", ["text"])) not in (["text"], ("text",)):
        raise wrong("modalities", '["text"]', modalities)
    options.choice("verbosity", "medium", ("medium",))
    if options.has("max_tokens") and options.has("max_completion_tokens"):
        raise OptionError("Give max_tokens or max_completion_tokens, not both.")
    length_key = "max_completion_tokens" if options.has("max_completion_tokens") else "max_tokens"
    stream = options.flag("stream")
    if options.has("stream_options") and not stream:
        raise OptionError("stream_options needs stream: true.")
    stream_options = OptionReader(options.take("stream_options", {}), "stream_options")
    seed = options.take("seed")
    request = GenerationRequest(
        sampling=_read_sampling(options, defaults, rows),
        max_tokens=options.integer(length_key, defaults["max_tokens"], 0, MAX_TOKENS),
        choices=options.integer("n", 1, 1, MAX_CHOICES),
        seed=None if seed is None else integer("seed", seed, -(2**63), 2**64 - 1),
        stops=_read_stops(options.take("stop", [])),
        top_logprobs=_read_logprobs(options),
        stream=stream,
        stream_usage=stream_options.flag("include_usage"),
    )
    stream_options.ignore("include_obfuscation")
    stream_options.finish()
    return request


def read_model_defaults(metadata: Mapping[str, str]) -> dict[str, Any]:
    """What a checkpoint says of how to run it. Keys that are not options are kept for the page."""
    try:
        stored = parse_json(metadata.get(DEFAULTS_KEY, '{"version": 1}'))
        options = OptionReader(stored, "its value")
        if options.take("version") != 1:
            raise ValueError("it is not of version 1, so it may need a newer rwkv-web")
        given = {key: value for key, value in stored.items() if value is not None}
        del given["version"]
        options = OptionReader(given)
        _read_sampling(options, CHAT_DEFAULTS, 1)
        options.integer("max_tokens", 1, 1, MAX_TOKENS)
        for key, names in (("template", TEMPLATES), ("thinking", THINKING)):
            if options.has(key):
                given[key] = options.choice(key, None, names)
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"The model's {DEFAULTS_KEY} metadata cannot be used: {str(error).rstrip('.')}. "
            "Correct or remove it."
        ) from None
    return given


def read_texts(name: str, value: object, rows: int, most: int) -> list[str | list[int]]:
    """One text or a list of up to `most`, each being a string or a list of token ids."""
    several = isinstance(value, list | tuple) and value and isinstance(value[0], str | list | tuple)
    texts = []
    length = 0
    for entry in listed(name, value, "a list", most) if several else [value]:
        texts.append(_read_text_or_tokens(name, entry, rows))
        length += len(texts[-1])
        check_length(name, length)
    return texts


def read_prompts(options: OptionReader, rows: int, choices: int) -> list[str | list[int]]:
    prompts = read_texts("prompt", options.take("prompt"), rows, MAX_CHOICES)
    if len(prompts) * choices > MAX_CHOICES:
        raise OptionError(
            f"{len(prompts)} prompts with n: {choices} make {len(prompts) * choices:,} choices, "
            f"and the limit is {MAX_CHOICES}. Send fewer at a time."
        )
    # OpenAI's clients send these two unasked, with the values that change nothing.
    if options.integer("best_of", 1, 1, MAX_CHOICES) not in (1, choices):
        raise OptionError("best_of is supported only where it is 1 or n. Leave it out.")
    if options.text("suffix", ""):
        raise OptionError("suffix is not supported: the model only writes on. Leave it out.")
    return prompts


def _read_text_or_tokens(name: str, value: object, rows: int) -> str | list[int]:
    if isinstance(value, str):
        return value
    tokens = listed(name, value, "a string or a list of token ids", MAX_TOKENS)
    return [integer(f"Each token id of {name}", token, 0, rows - 1) for token in tokens]


def check_length(name: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise OptionError(
            f"The text of {name} has {characters:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Send less at a time."
        )


def _read_sampling(options: OptionReader, defaults: Mapping[str, Any], rows: int) -> Sampling:
    def read(key: str, low: float, high: float) -> float:
        return options.number(key, defaults[key], low, high)

    return Sampling(
        temperature=read("temperature", 0, 10),
        top_p=read("top_p", 0, 1),
        top_k=options.integer("top_k", defaults["top_k"], 0, 2**31 - 1),
        min_p=read("min_p", 0, 1),
        repetition_penalty=read("repetition_penalty", 0.01, 100),
        presence_penalty=read("presence_penalty", -100, 100),
        frequency_penalty=read("frequency_penalty", -100, 100),
        penalty_decay=read("penalty_decay", 0, 1),
        logit_bias=_read_bias(options.take("logit_bias", {}), rows),
    )


def _read_bias(value: object, rows: int) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise wrong("logit_bias", "an object from token id to bias", value)
    biases = {}
    for key, bias in value.items():
        is_digits = isinstance(key, str) and key.isdecimal() and len(key) < 20
        token = integer("Each key of logit_bias", int(key) if is_digits else key, 0, rows - 1)
        biases[token] = number(f"logit_bias[{token}]", bias, -100, 100)
    return biases


def _read_stops(value: object) -> tuple[bytes, ...]:
    expected = "a string or a list of strings"
    stops = [value] if isinstance(value, str) else listed("stop", value, expected, MAX_STOPS)
    for stop in stops:
        if not isinstance(stop, str) or not 0 < len(stop) <= MAX_STOP_CHARACTERS:
            raise wrong("Each stop", f"a string of 1 to {MAX_STOP_CHARACTERS:,} characters", stop)
    return tuple(map(utf8, stops))


def _read_logprobs(options: OptionReader) -> int | None:
    if options.flag("logprobs"):
        return options.integer("top_logprobs", 0, 0, MAX_TOP_LOGPROBS)
    if options.has("top_logprobs"):
        raise OptionError("top_logprobs needs logprobs: true.")
    return None
