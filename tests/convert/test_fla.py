"""flash-linear-attention's own code reads, runs and writes its folders, on Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import rwkv_web
from tests.support.oracle import relative_error
from tests.support.weights import random_weights, save_pth

TOKENS = [1, 20, 3, 7, 255]


@pytest.mark.skipif(
    not (find_spec("fla") and find_spec("triton")), reason="needs the extra `fla`, which is 1 GB"
)
async def test_fla_computes_what_the_engine_does(tmp_path):
    folders = [tmp_path / version for version in ("6", "7")]
    for folder in folders:
        original = save_pth(random_weights(folder.name, vocab=256), f"{folder}.pth", "f32")
        await rwkv_web.convert(original, folder, to="fla")
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("fla_program.py"), str(TOKENS), *folders],
        env=os.environ | {"TRITON_INTERPRET": "1", "TORCHDYNAMO_DISABLE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]

    for folder in folders:
        for model in (f"{folder}.pth", folder / "saved"):
            async with await rwkv_web.load(model, backend="cpu") as engine:
                for name, lora in [("logits", []), ("adapted", [{"source": folder / "adapter"}])]:
                    await engine.set_lora(lora)
                    logits = await engine.logits(TOKENS, all=True)
                    assert relative_error(logits, np.load(folder / f"{name}.npy")) < 1e-4
                assert engine.info.warnings == []
