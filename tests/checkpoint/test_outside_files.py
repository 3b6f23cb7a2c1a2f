"""Files that other projects' own tools wrote, against the `.pth` that each came from."""

import hashlib
import json
import re

import numpy as np
import pytest
import torch

from rwkv_web.checkpoint import open_checkpoint
from tests.checkpoint.compare import assert_holds, canonical
from tests.formats.writers import save_rwkv7c
from tests.support.cases import CASES_DIR, outside_cases

pytestmark = pytest.mark.skipif(CASES_DIR is None, reason="RWKV_WEB_CASES is not set")

MODELS = sorted({case.model for case in outside_cases() if "w256" not in case.model.name})
RWKVCPP_VERSIONS = {"4v0": "4", "5v1": "5.0", "5v2": "5.2", "6v0": "6", "7v0": "7"}


def loaded(path):
    return {name: t.float().numpy() for name, t in torch.load(path, weights_only=True).items()}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: str(path.relative_to(CASES_DIR)))
async def test_every_form_gives_the_tensors_of_the_original(path):
    name = path.relative_to(CASES_DIR).as_posix()
    if name.startswith("rwkv.cpp"):  # the .pth is the same weights rounded to bf16
        original, tolerance = "tiny-v" + RWKVCPP_VERSIONS[name.split("-")[2]], 2**-8
    else:
        original, tolerance = re.search(r"(tiny|random)-v\d(\.\d|a)?", name)[0], 0
    if bits := re.search(r"Q(\d)", name):
        tolerance = 2.0 ** (1 - int(bits[1]))
    expected = canonical(loaded(CASES_DIR / f"pth/{original}.pth"))

    checkpoint = await open_checkpoint(path)
    assert (checkpoint.tensors.keys(), checkpoint.extras) == (expected.keys(), {})
    for key, tensor in expected.items():
        values = await checkpoint.tensors[key].floats()
        assert values.shape == tensor.shape
        underflow = 2**-24 * tensor.size**0.5  # f16's smallest step
        assert np.linalg.norm(values - tensor) <= tolerance * np.linalg.norm(tensor) + underflow, (
            key
        )
    checkpoint.close()


async def test_the_very_bytes_that_rwkv7c_exports(tmp_path):
    for entry in json.loads((CASES_DIR / "rwkv7c-export.json").read_text())["models"]:
        weights = loaded(CASES_DIR / entry["input"])
        path = save_rwkv7c(weights, tmp_path / "model.bin")
        for key, file in [("model", path), ("extra", tmp_path / "model.bin.extra")]:
            if key in entry:
                assert hashlib.sha256(file.read_bytes()).hexdigest() == entry[key]["sha256"]
        await assert_holds(await open_checkpoint(path), weights)
