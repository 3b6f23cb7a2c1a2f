"""BlinkDL's trained model that writes a number backwards, with a hook, from Python on WebGPU.

Its id 0 is the digit 0, so it also shows that this id does not end a text.
"""

import random

import numpy as np
import pytest

from tests.support.cases import CASES_DIR
from tests.support.repeats import by_default

FOLDERS = [CASES_DIR / "reverse"] if CASES_DIR else []

WRITE = """
    import numpy as np, rwkv_web

    def add_bias(values):
        values["x"] += np.float32(bias[values.layer])

    options = {"tokenizer": vocabulary, "hooks": [rwkv_web.Hook("att.output", add_bias)]}
    async with await rwkv_web.load(model, backend="webgpu", **options) as engine:
        texts = []
        for number in numbers:
            reply = await engine.completions.create(
                prompt=f"{number},", max_tokens=len(number) + 4, temperature=0, stop="#"
            )
            texts.append(reply["choices"][0]["text"])
        result = [engine.info.backend, texts]
    result
"""


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("fixture", by_default(["python"], ["python", "firefox_python"]))
def test_twenty_numbers_are_written_backwards(request, site, fixture, folder):
    draw = random.Random(0)
    numbers = [str(draw.randrange(10**digits, 10 ** (digits + 1))) for digits in range(1, 21)]
    assert sum("0" in number for number in numbers) >= 10
    backend, texts = request.getfixturevalue(fixture)(
        WRITE,
        model=site.publish(folder / "model.pth"),
        vocabulary=site.publish(folder / "vocab.json"),
        bias=np.load(folder / "residual-bias.npy"),
        numbers=numbers,
    )
    assert (backend, texts) == ("webgpu", [number[::-1] for number in numbers])
