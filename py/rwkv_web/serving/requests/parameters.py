"""The type, range and default of each request option that is a number or a name.

The command line's flags and the page's ranges are made from this table. A test holds Python's
signatures, the client's types and the manual to it.
"""

from dataclasses import dataclass
from typing import Any

from rwkv_web.serving.options import OptionReader, choice, integer, number
from rwkv_web.serving.requests.limits import MAX_CHOICES, MAX_TOKENS, MAX_TOP_LOGPROBS
from rwkv_web.text.templates import TEMPLATES, THINKING


@dataclass(frozen=True)
class Parameter:
    """One option of a request. A checkpoint may replace any default that is not None."""

    name: str
    kind: type[int] | type[float] | type[str]
    help: str
    minimum: float = 0
    maximum: float = 0
    choices: tuple[str, ...] = ()  # of a str, in place of the range
    chat_default: float | str | None = None
    completion_default: float | None = None

    def check(self, value: object) -> Any:
        """`value` as this option's type. Raises OptionError if it is not allowed."""
        if self.kind is str:
            return choice(self.name, value, self.choices)
        if self.kind is int:
            return integer(self.name, value, int(self.minimum), int(self.maximum))
        return number(self.name, value, self.minimum, self.maximum)

    def read(self, options: OptionReader, default: Any = None) -> Any:
        """The checked value that a request gives, or else `default`."""
        value = options.take(self.name)
        return default if value is None else self.check(value)


# The chat defaults are RWKV's official preset. Those of a completion leave the model's
# distribution as it is.
_TABLE = [
    Parameter(
        "template",
        str,
        "how turns are written",
        choices=tuple(TEMPLATES),
        chat_default="chat",
    ),
    Parameter(
        "thinking",
        str,
        "whether a G1 model thinks before it answers",
        choices=tuple(THINKING),
        chat_default="off",
    ),
    Parameter(
        "max_tokens",
        int,
        "the longest reply",
        maximum=MAX_TOKENS,
        chat_default=4096,
        completion_default=256,
    ),
    Parameter(
        "temperature",
        float,
        "0 always takes the likeliest token",
        maximum=10,
        chat_default=1.0,
        completion_default=1.0,
    ),
    Parameter(
        "top_p",
        float,
        "draw from the likeliest tokens that add up to this",
        maximum=1,
        chat_default=0.5,
        completion_default=1.0,
    ),
    Parameter(
        "top_k",
        int,
        "draw from this many tokens; 0 is off",
        maximum=2**31 - 1,
        chat_default=0,
        completion_default=0,
    ),
    Parameter(
        "min_p",
        float,
        "drop tokens below this share of the likeliest one",
        maximum=1,
        chat_default=0.0,
        completion_default=0.0,
    ),
    Parameter(
        "presence_penalty",
        float,
        "taken from each token that the reply has used",
        minimum=-100,
        maximum=100,
        chat_default=2.0,
        completion_default=0.0,
    ),
    Parameter(
        "frequency_penalty",
        float,
        "taken for each time that the reply has used it",
        minimum=-100,
        maximum=100,
        chat_default=0.1,
        completion_default=0.0,
    ),
    Parameter(
        "repetition_penalty",
        float,
        "scales the logit of a used token; 1 is off",
        minimum=0.01,
        maximum=100,
        chat_default=1.0,
        completion_default=1.0,
    ),
    Parameter(
        "penalty_decay",
        float,
        "how much of a token's count is left after each step",
        maximum=1,
        chat_default=0.99,
        completion_default=1.0,
    ),
    Parameter("seed", int, "makes the text repeatable", minimum=-(2**63), maximum=2**64 - 1),
    Parameter("n", int, "how many choices to write", minimum=1, maximum=MAX_CHOICES),
    Parameter("top_logprobs", int, "how many alternatives to list", maximum=MAX_TOP_LOGPROBS),
]

PARAMETERS = {parameter.name: parameter for parameter in _TABLE}

CHAT_DEFAULTS: dict[str, Any] = {
    parameter.name: parameter.chat_default
    for parameter in _TABLE
    if parameter.chat_default is not None
}
COMPLETION_DEFAULTS: dict[str, Any] = {
    parameter.name: parameter.completion_default
    for parameter in _TABLE
    if parameter.completion_default is not None
}
