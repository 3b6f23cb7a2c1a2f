"""A run's file, read as other programs read it."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import rwkv_web
from rwkv_web import FileError
from rwkv_web.tuning.result_file import write_result_file
from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth

TOKENS = [5, 77, 149, 0, 31, 31, 102]
BASE = random_weights("7", vocab=256)
PAIRS = random_pairs(BASE)


async def test_a_state_is_rwkv_runners_and_converts_to_ai00s(tmp_path):
    state = random_state()
    file = tmp_path / "state.pth"
    file.write_bytes(await write_result_file(state, None, {"template": "chat"}))
    read = torch.load(file, weights_only=True)
    assert list(read) == ["blocks.0.att.time_state", "blocks.1.att.time_state"]  # it counts them
    await rwkv_web.convert(file, tmp_path / "ai00.state")
    for name, turned in load_file(tmp_path / "ai00.state").items():
        np.testing.assert_array_equal(read[name], state[name])
        np.testing.assert_array_equal(turned, state[name].swapaxes(1, 2).astype(np.float16))


async def test_a_lora_carries_its_alpha_where_a_merge_script_passes_over_it(tmp_path):
    file = await write_result_file(keyed(PAIRS), 12.3, {})
    (tmp_path / "lora.pth").write_bytes(file)
    read = torch.load(tmp_path / "lora.pth", weights_only=True)
    assert set(read) - set(keyed(PAIRS)) == {"lora_alpha"}
    async with await rwkv_web.load(save_pth(BASE, tmp_path / "base.pth", "f32")) as engine:
        for given, alpha in [({}, 12.3), ({"alpha": 4}, 4)]:
            report = await engine.set_lora([{"source": file, **given}])
            expected = official_logits(merged(BASE, PAIRS, alpha), TOKENS)
            assert relative_error(await engine.logits(TOKENS, all=True), expected) < 5e-5
            assert report.adapters[0].alpha == alpha and not engine.info.warnings
        for wrong in (torch.ones(2), torch.tensor(float("nan"))):
            torch.save(read | {"lora_alpha": wrong}, tmp_path / "wrong.pth")
            with pytest.raises(FileError, match="lora_alpha is not a usable number"):
                await engine.set_lora([{"source": tmp_path / "wrong.pth"}])
