"""Follows docs/architecture.md's recipe for a new kind of stage, in a copy of the source.

The stage is a soft limit, out = x ⊙ share / (limit + |x|), before RWKV-7's output matrix.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rwkv_web import Hook
from tests.support.browser import ROOT, node
from tests.support.gradients import examples_of, gradients_of, opened
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, some_tokens

WEIGHTS = awkward_weights("7", 42, 14)
TOKENS = some_tokens(9)

STAGE = """
@stage("out")
def soft_limit(x: Floats, share: PerChannel, *, limit: float = 0.75) -> Floats:
    return x * share / (limit + np.abs(x))
"""
WGSL = """
@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  set_out(id.y, id.x, x(id.y, id.x) * share(id.x) / ({{limit}} + abs(x(id.y, id.x))));
}
"""
CPP = """
struct SoftLimit { float* out; const float *x, *share; float limit; int width; };

static void soft_limit(const SoftLimit& call, int rows) {
  for (int i = 0; i < rows * call.width; i++) {
    float x = call.x[i];
    call.out[i] = x * call.share[i % call.width] / (call.limit + __builtin_fabsf(x));
  }
}
"""
DERIVATIVE = """
from rwkv_web.models.rwkv7 import soft_limit

@derivative(soft_limit, "d_x")
def soft_limit_back(x: Floats, share: Floats, d_out: Floats, *, limit: float) -> Floats:
    return d_out * share * limit / (limit + np.abs(x)) ** 2
"""
WGSL_BACK = """
@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  let below = {{limit}} + abs(x(id.y, id.x));
  set_d_x(id.y, id.x, d_out(id.y, id.x) * share(id.x) * {{limit}} / (below * below));
}
"""
CPP_BACK = """
struct SoftLimitBack { float* d_x; const float *x, *share, *d_out; float limit; int width; };

static void soft_limit_back(const SoftLimitBack& call, int rows) {
  for (int i = 0; i < rows * call.width; i++) {
    float below = call.limit + __builtin_fabsf(call.x[i]);
    call.d_x[i] = call.d_out[i] * call.share[i % call.width] * call.limit / (below * below);
  }
}
"""


def follow_the_recipe(root):
    def append(path, text):
        with (root / path).open("a", encoding="utf-8") as file:
            file.write(text)

    def replace(path, old, new):
        text = (root / path).read_text("utf-8")
        assert text.count(old) == 1
        (root / path).write_text(text.replace(old, new), "utf-8")

    append("py/rwkv_web/models/rwkv7.py", STAGE)
    replace("py/rwkv_web/models/rwkv7.py", "o @ att.output", "soft_limit(o, att.k_a) @ att.output")
    append("py/rwkv_web/wgsl/soft_limit.wgsl", WGSL)
    append("wasm/channels.h", CPP)

    append("py/rwkv_web/tuning/derivatives.py", DERIVATIVE)
    append("py/rwkv_web/wgsl/training/soft_limit_back.wgsl", WGSL_BACK)
    append("wasm/derivatives.h", CPP_BACK)

    listed = 'add(all, "norm", norm);'
    more = 'add(all, "soft_limit", soft_limit); add(all, "soft_limit_back", soft_limit_back);'
    replace("wasm/kernels.cpp", listed, listed + more)
    # The part of `npm run build` that concerns the kernels.
    build = 'await (await import("./scripts/site/cpu-kernels.mjs")).compileCpuKernels()'
    node("--input-type=module", "--eval", build, cwd=root)


async def results():
    """Runs in the changed copy: the logits and a LoRA's gradients, on each family of kernels."""
    found = {}
    for backend in ("numpy", "cpu", "webgpu"):
        async with opened(WEIGHTS, backend) as runner:
            logits = await all_logits(runner, TOKENS)
            _, _, gradients = await gradients_of(runner, examples_of([12]), 8, method="lora")
        flat = np.concatenate(list(gradients.values()), axis=None)
        found[backend] = {"logits": logits.tolist(), "gradients": flat.tolist()}
    return found


def limit_softly(values):
    share = WEIGHTS[f"blocks.{values.layer}.att.k_a"].ravel()
    values["y"] = values["y"] * share / (0.75 + np.abs(values["y"]))


@pytest.mark.full  # it compiles the CPU kernels
async def test_a_new_stage_runs_and_trains_on_every_family_of_kernels(tmp_path):
    for folder in ("py", "wasm", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "package.json", tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
    follow_the_recipe(tmp_path)

    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "py"), str(ROOT)])}
    found = json.loads(subprocess.check_output([sys.executable, Path(__file__)], env=environment))

    async with opened(WEIGHTS, "numpy", hooks=[Hook("att.gate", limit_softly)]) as runner:
        expected = await all_logits(runner, TOKENS)
    for each in found.values():
        assert distance(each["logits"], expected) < 1e-5
        assert distance(each["gradients"], found["numpy"]["gradients"]) < 1e-4
    assert np.abs(found["numpy"]["gradients"]).max() > 0.01


if __name__ == "__main__":
    print(json.dumps(asyncio.run(results())))
