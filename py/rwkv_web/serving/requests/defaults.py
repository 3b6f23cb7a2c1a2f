"""The values of the options that a request leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rwkv_web.checkpoint.defaults import read_defaults, unusable_defaults
from rwkv_web.errors import OptionError
from rwkv_web.serving.options import integer
from rwkv_web.serving.requests.limits import MAX_TOKENS
from rwkv_web.serving.requests.parameters import CHAT_DEFAULTS, PARAMETERS
from rwkv_web.text.sampling import Sampling

NO_PENALTIES = {"presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0}
SAMPLING_PARAMETERS = [each.name for each in fields(Sampling) if each.name in PARAMETERS]


@dataclass(frozen=True)
class Defaults:
    """The model's defaults, and those of a server's flags, which come before them."""

    model: Mapping[str, Any]
    server: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.server.get(name, self.model[name])

    def complete_sampling(self, given: Mapping[str, Any], constrained: bool) -> dict[str, Any]:
        """Every sampling parameter, for a request that gives some of them.

        A default penalty would corrupt two kinds of reply, so there it is off. Whoever asks for
        greedy sampling expects the model's likeliest text, and JSON has to repeat its punctuation.
        """
        values = dict(self.model)
        if _is_greedy({**self.server, **given}):
            values |= NO_PENALTIES
        values |= self.server
        if constrained or _is_greedy(given):
            values |= NO_PENALTIES
        values |= given
        return _sampling_part(values)


def read_model_defaults(metadata: Mapping[str, str]) -> dict[str, Any]:
    """The defaults in a checkpoint's metadata. Keys that are not options stay, for the page."""
    defaults = read_defaults(metadata)
    try:
        for name in CHAT_DEFAULTS:
            if name in defaults:
                defaults[name] = PARAMETERS[name].check(defaults[name])
        integer("max_tokens", defaults.get("max_tokens", 1), 1, MAX_TOKENS)  # 0 writes no reply
    except OptionError as error:
        raise unusable_defaults(str(error)) from None
    return defaults


def _sampling_part(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in SAMPLING_PARAMETERS if name in values}


def _is_greedy(values: Mapping[str, Any]) -> bool:
    return Sampling(**_sampling_part(values)).greedy
