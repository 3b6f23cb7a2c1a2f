"""An exported assistant's state keeps its meaning, even if its file does not show its layout."""

import argparse
import base64
import json

import numpy as np
import pytest

from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.cli.static_site.assistants import apply_assistant
from rwkv_web.errors import OptionError
from tests.support.adapters import random_state
from tests.support.library import file_of

STATE = random_state()


@pytest.mark.parametrize(
    ("name", "dtype", "answer", "is_transposed"),
    [
        ("state.st", "f32", {}, True),
        ("state.safetensors", "f16", {}, False),
        ("state", "f16", {}, True),
        ("state.st", "f32", {"layout": "canonical"}, False),
    ],
)
async def test_it_is_read_as_the_page_read_it(name, dtype, answer, is_transposed, tmp_path):
    files = [{"name": name, "data": base64.b64encode(file_of(STATE, dtype)).decode()}]
    state = {"name": name, "files": files, **answer}
    exported = tmp_path / "assistant.json"
    exported.write_text(
        json.dumps({"format": "rwkv-web-assistant", "version": 1, "name": "A", "state": state})
    )
    arguments = argparse.Namespace(assistant=exported)
    await apply_assistant(arguments)
    for key, tensor in (await open_tuned_state(arguments.state)).tensors.items():
        expected = STATE[key].swapaxes(1, 2) if is_transposed else STATE[key]
        np.testing.assert_array_equal(await tensor.floats(), expected)

    # The flag would turn a state round that already has its layout.
    with pytest.raises(OptionError, match="would also apply to the state"):
        await apply_assistant(argparse.Namespace(assistant=exported, layout="web-rwkv", state=None))
