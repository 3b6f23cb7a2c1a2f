"""Models, adapters and states as RWKV's own organisation, rwkv-rs and rwkv-mobile publish them."""

import random

import pytest

import rwkv_web
from rwkv_web import FileError, IsStateError
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from tests.adapters.test_peft import lora_config, merged_weights, module_of, trained
from tests.support.adapters import random_state
from tests.support.oracle import official_logits, relative_error
from tests.support.releases import as_official, as_rwkv_rs, rmpack, save_official_release
from tests.support.weights import random_weights, save_safetensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = [5, 77, 149, 0, 31, 31, 102]
WEIGHTS = random_weights("7", vocab=256, first_value_residual=True)
STATE = random_state()
CHAT = [{"role": "user", "content": "Hi"}]


async def error_of(engine, weights=WEIGHTS, state=None):
    expected = official_logits(weights, TOKENS, state and list(state.values()))
    return relative_error(await engine.logits(TOKENS, all=True), expected)


async def prompt_bytes(engine):
    reply = await engine.chat.completions.create(messages=CHAT, max_tokens=1)
    return reply.usage.prompt_tokens


def packed_state(**config):
    entries = {name: values.astype("<f2").tobytes() for name, values in STATE.items()}
    return rmpack({"hidden_size": 64} | config, entries)


@pytest.mark.parametrize("shards", [1, 3])
async def test_an_official_release_however_it_is_given(shards, load, tmp_path):
    folder = save_official_release(WEIGHTS, tmp_path / "release", shards)
    files = sorted(folder.iterdir())
    one_file = max(folder.glob("*.safetensors"))
    for model in (folder, files, one_file, [file.read_bytes() for file in files]):
        engine = await load(model)
        assert await error_of(engine) < 2e-5
        assert engine.info.warnings == []


@pytest.mark.parametrize(
    ("rename", "settings"),
    [
        (as_official, {"alpha_pattern": {r"rwkv7\.blocks\.1\.att\.key": 11}}),
        (as_official, {"target_modules": ["head"]}),
        (as_official, {"target_modules": ["key"], "modules_to_save": ["head", "emb"]}),
        (as_rwkv_rs, {"target_modules": ["r_proj", "o_proj", "key", "lm_head"]}),
        (as_rwkv_rs, {"target_modules": ["value"]}),
    ],
)
async def test_an_adapter_that_peft_made_for_a_release(rename, settings, load, tmp_path):
    stored = rename(WEIGHTS)
    model = trained(module_of(stored), lora_config(**settings))
    model.save_pretrained(tmp_path / "adapter")
    merged = merged_weights(model)
    expected = {
        ours: merged[theirs].reshape(WEIGHTS[ours].shape)
        for ours, theirs in zip(WEIGHTS, stored, strict=True)
    }
    for base in (stored, WEIGHTS):
        engine = await load(base, lora=[{"source": tmp_path / "adapter"}])
        assert await error_of(engine, expected) < 5e-5
        assert await error_of(engine) > 5e-3


async def test_a_model_of_rwkv_rs_chats_in_its_own_format_and_keeps_it(load, tmp_path):
    file = save_safetensors(as_rwkv_rs(WEIGHTS), tmp_path / "model.safetensors")
    await rwkv_web.convert(file, tmp_path / "converted.pth")
    for model in (file, tmp_path / "converted.pth"):
        engine = await load(model)
        assert await error_of(engine) < 2e-5
        assert await prompt_bytes(engine) == len("User✿Hi✿\nBot✿".encode())
    assert (await rwkv_web.inspect(file)).dialect == "rwkv-rs"


async def test_a_state_of_rwkv_mobile(load):
    engine = await load(WEIGHTS, state=packed_state())
    assert await error_of(engine, state=STATE) < 2e-5
    assert engine.info.defaults["template"] != "flower"
    with pytest.raises(IsStateError):
        await load(packed_state())


async def test_a_state_of_rwkv_mobile_brings_its_chat_format(load):
    engine = await load(WEIGHTS, state=packed_state(flower_template=True))
    assert await prompt_bytes(engine) == len("User✿Hi✿\nBot✿".encode())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (rmpack({"n_chunks": 1}, {"model_0": bytes(99)}), "no tuned state, but model_0.*NPU"),
        (packed_state()[:-1], "cut off"),
        (packed_state()[:40], "cut off"),
        (packed_state(hidden_size=None), "no usable hidden_size"),
        (packed_state(hidden_size=48), "not an f16 state of width 48"),
        (packed_state(hidden_size=32), "another shape of model"),
        (rmpack([], {}), "config is not a valid JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_rmpack_that_cannot_be_used(data, message, load):
    with pytest.raises(FileError, match=message):
        await load(WEIGHTS, state=data)


async def test_an_rmpack_with_a_damaged_header_opens_or_is_refused():
    draw = random.Random(0)
    refusals = 0
    for _ in range(300):
        data = bytearray(packed_state())
        data[draw.randrange(8, 128)] = draw.choice([0, 1, 255, draw.randrange(256)])
        try:
            await open_tuned_state(bytes(data))
        except FileError:
            refusals += 1
    assert 0 < refusals < 300
