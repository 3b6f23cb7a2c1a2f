"""The fields of errors, and messages that remember their options."""

import copy
import pickle
import re
from pathlib import Path
from typing import get_args

import pytest

from rwkv_web.errors import FileError, Message, Option, OptionError, Reason

pytestmark = pytest.mark.quick


def as_flag(option):
    return "--" + option.name.replace("_", "-")


def test_only_a_real_option_is_respelt():
    error = FileError("`lora`.pth lacks its alpha. Give ", Option("lora_alpha"), ".")
    assert str(error) == "`lora`.pth lacks its alpha. Give `lora_alpha`."
    assert error.message.spell_options(as_flag) == "`lora`.pth lacks its alpha. Give --lora-alpha."


def test_a_wrapped_message_keeps_its_options():
    inner = Message("Give ", Option("tokenizer"), ".")
    assert (
        OptionError("No text. ", inner).message.spell_options(as_flag)
        == "No text. Give --tokenizer."
    )


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_an_error_crosses_processes_with_its_fields(duplicate):
    error = duplicate(FileError("Cut. See ", Option("cache"), reason="cut-off", file="a.pth"))
    assert (type(error), error.reason, error.details) == (FileError, "cut-off", {"file": "a.pth"})
    assert error.message.spell_options(as_flag) == "Cut. See --cache"


def test_the_client_declares_the_same_reasons():
    declarations = (Path(__file__).parents[1] / "web/client/rwkv-web.d.ts").read_text("utf-8")
    union = declarations.partition("export type ErrorReason =")[2].partition("\n\n")[0]
    assert set(re.findall(r'\| "([\w-]+)"', union)) == set(get_args(Reason))
