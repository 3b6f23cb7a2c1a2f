"""`check` refuses the files that `load` refuses, and reads little of the model."""

import pytest

import rwkv_web
from rwkv_web import RwkvError
from rwkv_web.sources import MemorySource
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.library import file_of, speller

pytestmark = pytest.mark.quick

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
LORA = file_of(keyed(random_pairs(WEIGHTS)), "f32")
WIDER_LORA = file_of(keyed(random_pairs(speller(width=128))), "f32")
STATE = file_of(random_state(), "f32")

FAULTS = {
    "a cut-off model": {"model": MODEL[:5000]},
    "an adapter as the model": {"model": LORA},
    "a wider model's adapter": {"lora": [{"source": WIDER_LORA, "alpha": 8}]},
    "an adapter without its alpha": {"lora": [{"source": LORA}]},
    "a cut-off state": {"state": STATE[:3000]},
    "a deeper model's state": {"state": file_of(random_state(layers=3), "f32")},
    "a cut-off vocabulary": {"tokenizer": b"1 'a' 1\n2 'b"},
    "a larger vocabulary": {"tokenizer": "world"},
    "a state for the starter": {"model": None, "state": STATE},
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
async def test_a_fault_is_reported_as_by_load(fault):
    options = {"model": MODEL} | fault
    with pytest.raises(RwkvError) as loading:
        await rwkv_web.load(**options, backend="cpu")
    with pytest.raises(type(loading.value)) as checking:
        await rwkv_web.check(**options)
    assert str(checking.value) == str(loading.value)


@pytest.mark.parametrize("ending", [".lora_A", ".lora_B", "head.weight", "ln_out.bias"])
async def test_an_adapter_with_a_nan_is_refused(ending):
    whole = {name: WEIGHTS[name] + 1 for name in ("head.weight", "ln_out.bias")}
    tensors = keyed(random_pairs(WEIGHTS)) | whole
    damaged = next(name for name in tensors if name.endswith(ending))
    tensors[damaged].flat[-1] = float("nan")
    lora = [{"source": file_of(tensors, "f32"), "alpha": 8}]
    with pytest.raises(RwkvError, match="not finite"):
        await rwkv_web.load(MODEL, lora=lora, backend="cpu")
    with pytest.raises(RwkvError, match="not finite"):
        await rwkv_web.check(MODEL, lora=lora)


async def test_files_that_fit_pass_with_little_of_the_model_read():
    class CountingSource(MemorySource):
        bytes_read = 0

        async def read(self, start, length):
            self.bytes_read += length
            return await super().read(start, length)

    source = CountingSource(MODEL)
    lora = [{"source": LORA, "alpha": 8}]
    await rwkv_web.check(source, lora=lora, state=STATE, tokenizer="bytes")
    assert 0 < source.bytes_read < len(MODEL) / 10
