"""Python's signatures, the client's types and the manual agree with the table of parameters."""

import inspect
import re
import typing
from dataclasses import fields
from pathlib import Path

import pytest

from rwkv_web.errors import OptionError
from rwkv_web.serving.endpoints import ChatCompletions, Completions
from rwkv_web.serving.requests import CHAT_DEFAULTS, PARAMETERS
from rwkv_web.text.sampling import Sampling
from tests.serving.fakes import serve, user

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[2]
CLIENT_TYPES = (ROOT / "web/client/rwkv-web.d.ts").read_text("utf-8")
MANUAL = (ROOT / "docs/generation.md").read_text("utf-8")
NUMBERS = [name for name, parameter in PARAMETERS.items() if not parameter.choices]


def options_of(endpoint):
    """The named options of a `create` method, with their types."""
    parameters = inspect.signature(endpoint.create).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}


def as_in_the_manual(value):
    if value is None:
        return ""
    if isinstance(value, str):
        return f"`{value}`"
    digits = f"{int(value):,}" if value == int(value) else str(value)
    return digits.replace("-", "−")


@pytest.mark.parametrize("name", PARAMETERS)
def test_pythons_signatures_have_each_parameter(name):
    parameter = PARAMETERS[name]
    kind = typing.Literal[parameter.choices] if parameter.choices else parameter.kind
    assert options_of(ChatCompletions)[name] == kind | None
    if parameter.completion_default is not None:
        assert options_of(Completions)[name] == kind | None


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_clients_types_have_each_parameter(name):
    choices = PARAMETERS[name].choices
    kind = " | ".join(f'"{choice}"' for choice in choices) if choices else "number"
    assert f"  {name}?: {kind} | null;" in CLIENT_TYPES


def test_the_clients_types_and_the_manual_name_every_option_of_python():
    for name in options_of(ChatCompletions) | options_of(Completions):
        assert f"`{name}`" in MANUAL
        assert re.search(rf"\b{name.replace('on_progress', 'onProgress')}\??:", CLIENT_TYPES), name


@pytest.mark.parametrize("name", CHAT_DEFAULTS)
def test_the_manual_gives_each_range_and_default(name):
    parameter = PARAMETERS[name]
    if parameter.choices:
        values = ", ".join(map(as_in_the_manual, parameter.choices))
    else:
        values = f"{as_in_the_manual(parameter.minimum)} to {as_in_the_manual(parameter.maximum)}"
    defaults = map(as_in_the_manual, [parameter.chat_default, parameter.completion_default])
    row = next(line for line in MANUAL.splitlines() if line.startswith(f"| `{name}` |"))
    assert [cell.strip() for cell in row.split("|")[2:5]] == [values, *defaults]


def test_each_setting_of_the_sampler_is_a_parameter():
    assert {each.name for each in fields(Sampling)} - PARAMETERS.keys() == {"logit_bias"}


@pytest.mark.parametrize("name", NUMBERS)
async def test_a_request_is_held_to_each_range(name):
    parameter = PARAMETERS[name]
    create = serve().chat.completions.create
    request = {"messages": [user("Hi")], "logprobs": True, "stream": True}
    for value in (parameter.minimum, parameter.maximum):
        await create(**request, **{name: value})
    for value in (parameter.minimum - 3, parameter.maximum + 1):  # -1 and -2 may mean "no limit"
        with pytest.raises(OptionError) as refusal:
            await create(**request, **{name: value})
        details = refusal.value.details
        assert (refusal.value.reason, details["option"]) == ("out-of-range", name)
        assert (details["minimum"], details["maximum"]) == (parameter.minimum, parameter.maximum)


async def test_each_option_in_a_signature_is_read():
    service = serve()
    for endpoint, required in [
        (service.chat.completions, {"messages": [user("Hi")]}),
        (service.completions, {"prompt": "Hi"}),
    ]:
        for name in options_of(endpoint).keys() - {"state"}:
            with pytest.raises(OptionError, match=name) as refusal:
                await endpoint.create(**required | {"stream": True, name: 1j})
            assert refusal.value.reason != "unsupported"
