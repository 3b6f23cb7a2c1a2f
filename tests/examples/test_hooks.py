"""The examples in examples/hooks."""

import subprocess
import sys

import pytest

import rwkv_web
from examples.hooks import logit_lens, othello, puzzle15
from tests.examples.plain_models import othello_time_mix, plain_logits, puzzle15_time_mix
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth

TOKENS = [5, 77, 149, 0, 31, 31, 102, 8, 64]
MODELS = pytest.mark.parametrize(
    ("example", "version", "time_mix"),
    [(othello, "7", othello_time_mix), (puzzle15, "6", puzzle15_time_mix)],
    ids=["othello", "puzzle15"],
)


def run_script(example, *arguments):
    command = [sys.executable, example.__file__, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


@MODELS
@pytest.mark.parametrize(
    ("backend", "kind"),
    [("cpu", "NUMPY"), pytest.param("webgpu", "NUMPY", marks=pytest.mark.full), ("webgpu", "WGSL")],
)
async def test_the_hooks_give_the_changed_model(
    example, version, time_mix, backend, kind, tmp_path
):
    weights = random_weights(version)
    plain, changed = (plain_logits(weights, TOKENS, time_mix, flag) for flag in (False, True))
    assert relative_error(plain, official_logits(weights, TOKENS)) < 1e-5
    assert relative_error(changed, plain) > 0.02

    path, hooks = save_pth(weights, tmp_path / "model.pth"), getattr(example, kind)
    async with await rwkv_web.load(path, backend=backend, hooks=hooks) as engine:
        for chunk in (None, 1):
            logits = await engine.logits(TOKENS, all=True, chunk=chunk)
            assert relative_error(logits, changed) < 2e-5


@MODELS
def test_the_script_continues_greedily(example, version, time_mix, tmp_path):
    weights = random_weights(version)
    printed = run_script(example, save_pth(weights, tmp_path / "model.pth"), *TOKENS)
    written = [int(token) for token in printed.split()]
    logits = plain_logits(weights, TOKENS + written[:-1], time_mix, changed=True)
    assert written == logits[-32:].argmax(1).tolist()


@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
async def test_the_lens_shows_the_model_cut_short_at_each_layer(backend, tmp_path):
    weights, tokens = random_weights("7", layers=3), TOKENS * 8  # more than one step
    path = save_pth(weights, tmp_path / "model.pth")
    async with await rwkv_web.load(path, backend=backend) as engine:
        lens = await logit_lens.logit_lens(engine, tokens)
    for layer in range(3):
        later = tuple(f"blocks.{each}." for each in range(layer + 1, 3))
        cut = {name: tensor for name, tensor in weights.items() if not name.startswith(later)}
        assert relative_error(lens[layer], official_logits(cut, tokens)[-1]) < 2e-5


def test_the_lens_script_runs_on_the_starter():
    printed = run_script(logit_lens, "User: My name is Ada.\n\nAssistant: Nice to meet you, ")
    assert printed.splitlines()[-1].split()[:3] == ["layer", "2", "'A'"]
