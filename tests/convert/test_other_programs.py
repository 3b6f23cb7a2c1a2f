"""The programs that the formats are for run what we write."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import pytest

from rwkv_web import convert
from rwkv_web.text.tokenizers import world_tokenizer
from tests.convert.helpers import EXACT, TOKENS, llama_program, logits_of, model
from tests.formats import writers
from tests.support import oracle
from tests.support.oracle import official_logits, relative_error
from tests.support.samples import block_in
from tests.support.weights import VERSIONS, random_weights, save_safetensors

WEB_RWKV = """
import sys, numpy, web_rwkv_py
for path in sys.argv[2:]:
    numpy.save(path, web_rwkv_py.Model(path).run([int(t) for t in sys.argv[1].split()]))
"""


def llama_cpp(path, prompt):
    """The prompt's tokens, and the logits after the last."""
    program = llama_program("llama-debug")
    options = ["--save-logits", "--logits-output-dir", "logits", "--threads", "1", "--no-escape"]
    done = subprocess.run([program, "-m", path, "-p", prompt, *options], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    stem = f"logits/llamacpp-{Path(path).stem}"
    return np.fromfile(f"{stem}-tokens.bin", "<i4").tolist(), np.fromfile(f"{stem}.bin", "<f4")


@pytest.mark.parametrize("version", VERSIONS)
async def test_the_official_package_runs_the_pth(version):
    weights = random_weights(version)
    stored = writers.as_fla(weights) if version in ("6", "7") else weights
    await convert(save_safetensors(stored, "in.safetensors", "f32"), "out.pth")
    # The oracle saves its own copy of the weights. Here it gets our file instead.
    with mock.patch.object(oracle, "save_pth", return_value=Path("out.pth").absolute()):
        got = official_logits(weights, TOKENS)
    assert relative_error(got, official_logits(weights, TOKENS)) < EXACT


@pytest.mark.skipif(
    sys.version_info >= (3, 13) and not find_spec("web_rwkv_py"),
    reason="web-rwkv-py has no wheel for this Python",
)
async def test_web_rwkv_runs_the_st():
    """It knows RWKV-4 to 6, needs four layers, and computes in f16."""
    expected = {}
    for version in ("4", "5.1", "6"):
        ranks = {"mix": 32, "decay": 64}
        weights, source = model(version, layers=4, width=128, head_size=64, vocab=256, ranks=ranks)
        await convert(source, f"{version}.st")
        expected[f"{version}.st"] = official_logits(weights, TOKENS)[-1]
    tokens = " ".join(map(str, TOKENS))
    # At this width its RWKV-6 gives other logits on each run, unless lavapipe has one thread.
    environment = os.environ | {"LP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", WEB_RWKV, tokens, *expected]
    subprocess.run(command, env=environment, check=True, timeout=600)
    for path, logits in expected.items():
        assert relative_error(np.load(f"{path}.npy"), logits) < 0.01, path


@pytest.mark.parametrize("version", ["6", "7"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("f16", 2e-3), pytest.param("q8_0", 3e-2, marks=pytest.mark.full), ("q4_0", 3e-2)],
)
async def test_llama_cpp_agrees(version, dtype, tolerance):
    """It rounds activations: to f16 for an f16 matrix, and to 8 bits for a quantised one."""
    layers = 7 if dtype == "f16" else 3  # RWKV-6 is rescaled at six; 8-bit noise grows with depth
    _, source = model(version, layers=layers, head_size=32, vocab=256)
    await convert(source, "out.gguf", dtype=dtype)
    tokens, logits = llama_cpp("out.gguf", "It's a \\ test.")
    assert tokens == list(b"It's a \\ test.")
    expected = await logits_of(source if dtype == "f16" else "out.gguf", tokens)
    assert relative_error(logits, expected[-1]) < tolerance


@pytest.mark.parametrize("version", ["6", "7"])
@pytest.mark.parametrize("dtype", ["q8_0", pytest.param("q4_0", marks=pytest.mark.full)])
async def test_llama_cpp_agrees_closely_once_it_has_widened_the_blocks(version, dtype):
    """With f32 matrices it rounds no activation, so only a fault in the file could show."""
    _, source = model(version, layers=7, head_size=32, vocab=256)
    await convert(source, "out.gguf", dtype=dtype)
    widen = [llama_program("llama-quantize"), "--allow-requantize"]
    subprocess.run([*widen, "out.gguf", "wide.gguf", "F32", "1"], check=True, capture_output=True)
    tokens, logits = llama_cpp("wide.gguf", "It's a test.")
    assert relative_error(logits, (await logits_of("out.gguf", tokens))[-1]) < 1e-3


@pytest.mark.full
@pytest.mark.parametrize("version", ["6", "7"])
async def test_a_k_quant_made_as_the_manual_says_runs_in_both_programs(version):
    model(version, width=256, head_size=64, vocab=256)
    _, quantise = block_in("docs/converting.md", "sh", "llama-quantize").splitlines()
    program, source, result, kind = quantise.split()
    await convert("model.pth", source)
    subprocess.run([llama_program(program), source, result, kind], check=True, capture_output=True)
    assert "Q4_K" in {each.tensor_type.name for each in gguf.GGUFReader(result).tensors}
    tokens, logits = llama_cpp(result, "It's a test.")
    assert relative_error(logits, (await logits_of(result, tokens))[-1]) < 3e-2


async def test_llama_cpp_reads_the_world_vocabulary():
    _, source = model("7", vocab=65536, width=32, head_size=32)
    await convert(source, "out.gguf")
    text = 'User: 你好, "wörld"\t\\n 🦢 \'tis\r\n\nAssistant:'
    assert llama_cpp("out.gguf", text)[0] == world_tokenizer().encode(text)
