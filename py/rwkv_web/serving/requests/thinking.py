"""Whether a chat's reply opens with a thought. Every server has its own switch for that."""

from dataclasses import dataclass

from rwkv_web.serving.options import OptionReader, conflict, unsupported
from rwkv_web.serving.requests.parameters import PARAMETERS
from rwkv_web.text.templates import EFFORTS

_EFFORT_ALIASES = {"max": "xhigh"}
_DEFAULT_EFFORTS = ("default", "auto", "")  # these leave the choice to the server
_BUDGETS = ("reasoning_budget", "thinking_budget_tokens", "thinking_token_budget")


@dataclass(frozen=True)
class Thinking:
    """How a reply thinks."""

    mode: str  # "off", "quick" or "full"
    hint: str  # added to the user's last message, to tell a G1 model how long to think
    is_returned: bool  # whether the reply includes the thought


@dataclass(frozen=True)
class _Setting:
    """What one option of the request says about thinking."""

    option: str
    modes: tuple[str, ...]  # those that would satisfy it, the most fitting first
    hint: str = ""


def read_thinking(options: OptionReader, default: str) -> Thinking:
    """Take every thinking switch from a request. Several may be given if they agree."""
    template_arguments = options.nested("chat_template_kwargs", {})  # vLLM and llama-server
    reasoning = options.nested("reasoning", {})  # Ollama, after OpenRouter
    candidates = [
        _read_own_option(options),
        _read_effort(options, "reasoning_effort"),
        _read_switch(options, "enable_thinking"),
        _read_switch_or_effort(options, "think"),  # Ollama
        _read_switch(template_arguments, "enable_thinking"),
        _read_own_option(template_arguments),  # a variable of the template in our GGUF files
        _read_effort(template_arguments, "reasoning_effort"),
        _read_switch(reasoning, "enabled"),
        _read_effort(reasoning, "effort"),
    ]
    settings = [setting for setting in candidates if setting is not None]
    is_included = options.flag("include_reasoning", True)
    is_excluded = reasoning.flag("exclude")
    template_arguments.finish()
    reasoning.finish()

    mode = _agreed_mode(settings) if settings else default
    hint = next((setting.hint for setting in settings if setting.hint), "")
    for key in _BUDGETS:
        budget = options.integer(key, -1, -1, 2**31 - 1)
        if mode == "full" and budget == 0:
            mode, hint = "quick", ""
        elif mode == "full" and budget > 0:
            raise unsupported(key, "a thought is limited only by max_tokens. Give -1 or 0.")
    return Thinking(mode, hint, is_returned=is_included and not is_excluded)


def _agreed_mode(settings: list[_Setting]) -> str:
    modes = settings[0].modes
    for setting in settings[1:]:
        modes = tuple(mode for mode in modes if mode in setting.modes)
        if not modes:
            raise conflict(settings[0].option, setting.option)
    return modes[0]


def _read_own_option(options: OptionReader) -> _Setting | None:
    """`thinking`: the name of a mode, a switch, or DeepSeek's and Anthropic's `{"type": ...}`."""
    value = options.peek("thinking")
    if isinstance(value, bool | None):
        return _read_switch(options, "thinking")
    if not isinstance(value, dict):
        return _Setting(options.path("thinking"), (PARAMETERS["thinking"].read(options),))
    given = options.nested("thinking")
    kind = given.choice("type", None, ("enabled", "disabled", "adaptive"))
    given.finish()
    if kind == "adaptive":
        return None
    return _switch(options.path("thinking"), is_on=kind == "enabled")


def _read_switch(options: OptionReader, key: str) -> _Setting | None:
    is_given = options.has(key)
    is_on = options.flag(key)
    return _switch(options.path(key), is_on) if is_given else None


def _switch(option: str, is_on: bool) -> _Setting:
    """Either position of a switch allows "quick", which writes an empty thought."""
    return _Setting(option, ("full", "quick") if is_on else ("off", "quick"))


def _read_effort(options: OptionReader, key: str) -> _Setting | None:
    value = options.peek(key)
    if value is None or (isinstance(value, str) and value in _DEFAULT_EFFORTS):
        options.ignore(key)
        return None
    effort = options.choice(key, None, [*EFFORTS, *_EFFORT_ALIASES])
    mode, hint = EFFORTS[_EFFORT_ALIASES.get(effort, effort)]
    return _Setting(options.path(key), (mode,), hint)


def _read_switch_or_effort(options: OptionReader, key: str) -> _Setting | None:
    if isinstance(options.peek(key), str):
        return _read_effort(options, key)
    return _read_switch(options, key)
