"""A fingerprint covers every weight, and still knows the states that the first release stored."""

import numpy as np

import rwkv_web
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.fingerprint import Fingerprinter, sampled_part
from rwkv_web.serving.chat_states import unpack_chat_state, write_chat_state
from rwkv_web.sources import MemorySource
from tests.support.adapters import keyed, random_pairs, random_state, save_st
from tests.support.weights import random_weights, save_pth, save_safetensors

SIZES = {"width": 128, "head_size": 32, "vocab": 256}
BASE = random_weights("7", **SIZES, ranks={"g": 160})
CHAT = [{"role": "user", "content": "Hello"}]


async def fingerprint_of(model, backend="cpu", **options):
    async with await rwkv_web.load(model, backend=backend, **options) as engine:
        return engine.info.fingerprint


async def test_any_one_value_changes_it(tmp_path):
    async def of(weights):
        checkpoint = await open_checkpoint(save_safetensors(weights, tmp_path / "m.st", "f32"))
        try:
            return await Fingerprinter(checkpoint).of()
        finally:
            checkpoint.close()

    fingerprints = [await of(BASE)]
    for name in ("emb.weight", "head.weight", "blocks.1.ffn.key.weight", "blocks.0.att.g1"):
        for change in (lambda row: -row, lambda row: row[::-1], lambda row: np.r_[row[:-1], 7]):
            changed = BASE[name].copy()
            changed[3] = change(BASE[name][3])
            fingerprints.append(await of(BASE | {name: changed}))
        fingerprints.append(await of(BASE | {name: BASE[name][np.r_[1, 0, 2 : len(BASE[name])]]}))
    assert len(set(fingerprints)) == len(fingerprints)


async def test_it_is_the_same_on_each_back_end_and_in_each_layout(tmp_path):
    weights = random_weights("7", **SIZES, ranks={"g": 320})
    files = [save_pth(weights, tmp_path / "m.pth", "f16"), save_st(weights, tmp_path / "m.st")]
    fingerprints = {
        await fingerprint_of(file, backend) for file in files for backend in ("cpu", "webgpu")
    }
    assert len(fingerprints) == 1


async def test_it_reads_nothing_that_the_load_has_not(tmp_path):
    class Counted(MemorySource):
        count = 0

        async def _read(self, offset, size):
            self.count += size
            return await super()._read(offset, size)

    source = Counted(save_st(random_weights("7", width=256), tmp_path / "m.st").read_bytes())
    await fingerprint_of(source)
    assert source.count < 1.02 * source.size


async def test_a_chat_state_goes_to_its_own_model_only(tmp_path):
    table = BASE["emb.weight"].copy()
    table[97:123] *= -1
    own, other = [
        await rwkv_web.load(save_pth(weights, tmp_path / name, "f32"), backend="cpu")
        for name, weights in [("own.pth", BASE), ("other.pth", BASE | {"emb.weight": table})]
    ]
    async with own, other:
        await own.chat.completions.create(messages=CHAT, max_tokens=1)
        data, fingerprint = await own.export_chat_state(CHAT), own.info.fingerprint
        assert await own.import_chat_state(data) and not await other.import_chat_state(data)
        stored = unpack_chat_state(data)
        as_first_released = write_chat_state(stored.key, stored.entry, sampled_part(fingerprint))
        assert await own.import_chat_state(as_first_released)


def first_release_cases(folder):
    """Made of fixed bytes, so that no library's random numbers or file layout enter."""

    def fixed(tensors):
        return {n: np.arange(t.size).reshape(t.shape) % 251 / 256 - 0.5 for n, t in tensors.items()}

    weights = fixed(BASE)
    model, lora = save_pth(weights, folder / "m.pth", "f32"), folder / "lora.safetensors"
    save_safetensors(fixed(keyed(random_pairs(BASE))), lora, "f16")
    (config := folder / "config").write_text(
        '{"peft_type": "LORA", "lora_alpha": 8, "r": 4, "alpha_pattern": {"key": 2.5}}'
    )
    state = save_pth(fixed(random_state(heads=4, size=32)), folder / "state.pth")
    return [
        {"model": model},
        {"model": save_st(weights, folder / "m.st"), "quant": "int8"},
        {"model": model, "lora": [{"source": lora, "alpha": 4, "strength": 0.5}], "state": state},
        {"model": model, "lora": [{"source": [lora, config]}]},
    ]


# Users' chat states and saved runs are stored under these, so they must never change.
STORED = [
    "80ea8c129b6e26c9a863a48868fdf6e2-3f0f3cac1008553f44645c47cfab19e8",
    "f9c1561c4360e119c6700da49ab6aa33-2fcbd8144a58ee0ddee0c3d57be43597",
    "1e2e8ea0e0ff601d7554661b021c2c60-8225e47fba734d98d633934c01442965",
    "61279aa269cd11a5a600bab228c708c2-b5129d683949e3673244d682e70f237f",
]


async def test_it_is_what_earlier_releases_stored_their_states_under(tmp_path):
    assert [await fingerprint_of(**case) for case in first_release_cases(tmp_path)] == STORED
    assert sampled_part(STORED[0]) == "80ea8c129b6e26c9a863a48868fdf6e2"
