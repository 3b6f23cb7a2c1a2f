"""The options that chats and completions share: sampling, length, stops and streaming."""

from collections.abc import Mapping
from dataclasses import dataclass

from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.options import OptionReader, integer, listed, number, unsupported, wrong
from rwkv_web.serving.requests.defaults import SAMPLING_PARAMETERS, Defaults
from rwkv_web.serving.requests.limits import (
    MAX_CHOICES,
    MAX_STOP_CHARACTERS,
    MAX_STOPS,
    MAX_TOP_LOGPROBS,
)
from rwkv_web.serving.requests.parameters import PARAMETERS
from rwkv_web.text.sampling import Sampling
from rwkv_web.text.tokenizers import utf8

_MAX_BIAS = 100
_MAX_ID_DIGITS = 20


@dataclass(frozen=True)
class GenerationOptions:
    """How to write the choices of a reply."""

    sampling: Sampling
    max_tokens: int
    choices: int  # for each prompt
    seed: int | None
    stops: tuple[bytes, ...]
    stop_token_ids: frozenset[int]
    top_logprobs: int | None  # None asks for no log probabilities at all
    stream: bool
    stream_usage: bool


def read_generation_options(
    options: OptionReader,
    defaults: Defaults,
    vocabulary_size: int,
    constrained: bool,
    top_logprobs: int | None,
) -> GenerationOptions:
    """Take the shared options from a request. `constrained` says that it has a grammar."""
    stream_options = options.nested("stream_options", {})
    stream_usage = stream_options.flag("include_usage")
    stream_options.ignore("include_obfuscation")
    stream_options.finish()

    choices = PARAMETERS["n"].read(options, 1)
    if options.integer("best_of", 1, 1, MAX_CHOICES) not in (1, choices):
        raise unsupported("best_of", "choices are not ranked. Give 1, or the same as n.")

    return GenerationOptions(
        sampling=_read_sampling(options, defaults, vocabulary_size, constrained),
        max_tokens=PARAMETERS["max_tokens"].read(options, defaults["max_tokens"]),
        choices=choices,
        seed=PARAMETERS["seed"].read(options),
        stops=read_stops(options.take("stop")),
        stop_token_ids=_read_stop_token_ids(options, vocabulary_size),
        top_logprobs=top_logprobs,
        stream=options.flag("stream"),
        stream_usage=stream_usage,
    )


def read_stops(value: object) -> tuple[bytes, ...]:
    """The stop sequences, in UTF-8. An empty string stops nothing, as on other servers."""
    if value is None:
        return ()
    expected = f"a string of up to {MAX_STOP_CHARACTERS:,} characters, or a list of them"
    stops = [value] if isinstance(value, str) else listed("stop", value, expected, MAX_STOPS)
    for stop in stops:
        if not isinstance(stop, str) or len(stop) > MAX_STOP_CHARACTERS:
            raise wrong("stop", expected, stop)
    return tuple(utf8(stop) for stop in stops if stop)


def read_logprobs(options: OptionReader) -> int | None:
    """How many alternatives `logprobs: true` asks for. None if it is not set."""
    count: int = PARAMETERS["top_logprobs"].read(options, 0)
    if options.flag("logprobs"):
        return count
    if count:
        raise OptionError(Option("top_logprobs"), " needs logprobs: true.", option="top_logprobs")
    return None


def read_legacy_logprobs(options: OptionReader) -> int | None:
    """The number of alternatives, if a completion gives `logprobs` as a count."""
    if isinstance(options.peek("logprobs"), bool | None):
        return None
    if options.has("top_logprobs"):
        raise OptionError(
            Option("top_logprobs"), " needs logprobs: true, not a count.", option="top_logprobs"
        )
    return options.integer("logprobs", 0, 0, MAX_TOP_LOGPROBS)


def _read_sampling(
    options: OptionReader, defaults: Defaults, vocabulary_size: int, constrained: bool
) -> Sampling:
    given = {}
    for name in SAMPLING_PARAMETERS:
        value = PARAMETERS[name].read(options)
        if value is not None:
            given[name] = value
    logit_bias = _read_logit_bias(options.take("logit_bias", {}), vocabulary_size)
    return Sampling(**defaults.complete_sampling(given, constrained), logit_bias=logit_bias)


def _read_logit_bias(value: object, vocabulary_size: int) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise wrong("logit_bias", "an object from token id to bias", value)
    biases = {}
    for key, bias in value.items():
        # JSON's keys are strings.
        is_digits = isinstance(key, str) and key.isdecimal() and len(key) < _MAX_ID_DIGITS
        token = integer("logit_bias.key", int(key) if is_digits else key, 0, vocabulary_size - 1)
        biases[token] = number(f"logit_bias[{token}]", bias, -_MAX_BIAS, _MAX_BIAS)
    return biases


def _read_stop_token_ids(options: OptionReader, vocabulary_size: int) -> frozenset[int]:
    name = "stop_token_ids"
    tokens = listed(name, options.take(name, []), "a list of token ids", MAX_STOPS)
    return frozenset(integer(f"{name}[]", token, 0, vocabulary_size - 1) for token in tokens)
