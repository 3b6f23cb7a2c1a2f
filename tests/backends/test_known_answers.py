"""A driver that gets any part of any kernel wrong is caught when a model loads."""

import re
from dataclasses import replace

import pytest

from rwkv_web import DeviceError
from rwkv_web.backends.webgpu.compiler.products import ACTIVATIONS
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.backends.webgpu.shaders import shapes
from tests.support.kernels import awkward_weights, only
from tests.support.running import running
from tests.support.weights import random_weights

FINISH = "fn finish(segment: Segment, token: u32, quad: u32, sums: vec4f) {"


@pytest.fixture
async def is_caught(monkeypatch):
    """Loads a model, with `right` miscompiled as `wrong` in one kernel."""
    device = await open_device()
    pipelines, compile_rightly = device.pipelines, device.create_pipeline

    async def load(weights, kernel, right, wrong, **options):
        async def miscompile(shader):
            if shader.name == kernel:
                assert right in shader.code
                code = shader.code.replace(right, wrong)
                return await compile_rightly(replace(shader, code=code))
            pipelines[shader] = pipelines.get(shader) or await compile_rightly(shader)
            return pipelines[shader]

        held = device.counts["buffer_bytes"]
        monkeypatch.setattr(device, "create_pipeline", miscompile)
        monkeypatch.setattr(device, "pipelines", {})
        monkeypatch.setattr(device, "checked", set())
        with pytest.raises(DeviceError, match=f"known-answer check.*{kernel} wrongly.*cpu"):
            async with running(weights, "webgpu", **options):
                pass
        assert device.counts["buffer_bytes"] == held

    return load


@pytest.mark.parametrize(
    ("version", "kernel", "right", "wrong"),
    [
        ("7", "delta_rule", "- removed *", "+ removed *"),
        ("7", "delta_rule", "+ sums.z * own_value", ""),
        ("7", "delta_rule", "* g(token, own.channel)", ""),
        ("7", "shift", "] = both.y", "] = both.x"),
        ("7", "embed", "segment.scale *", "-segment.scale *"),
        ("7", "norm", "+ bias(i)", ""),
        ("7a", "bilinear", "j * SIZE + id.x", "id.x * SIZE + j"),
        ("6", "linear_attention", "out *= g(token, own.channel);", ""),
        ("4", "wkv4", "u(i) + key", "key"),
    ],
)
async def test_each_kernel(is_caught, version, kernel, right, wrong):
    await is_caught(awkward_weights(version, 40, 8), kernel, right, wrong)


@pytest.mark.parametrize(
    "ending",
    ["sums * segment.scale", "biases[segment.bias + quad]", "gates[token", "addends[token"]
    + [f"activate_{name}(out)" for name in ACTIVATIONS],
)
async def test_each_ending_of_a_product(is_caught, ending):
    """Each comes out a tenth too large."""
    version = "6" if re.search("silu|gates", ending) else "7"
    weights, one = awkward_weights(version, 40, 8), only(shapes.SOFTWARE.one)
    await is_caught(weights, "matvec", ending, f"1.1 * {ending}", shapes=one)


@pytest.mark.parametrize("size", ["few", "many"])
@pytest.mark.parametrize(
    "place",
    [
        "token == {tokens} - 1u && quad == {quads} - 1u",  # the last thread of the first tile
        "token == 0u && quad == {quads}",  # the second tile of rows
        "token == {tokens} && quad == 0u",  # the second tile of tokens
        "quad * 4u + 4u >= segment.place.rows && quad > 100u",  # the ragged end of a tall matrix
    ],
)
async def test_each_tile_of_a_graphics_card(is_caught, monkeypatch, size, place):
    monkeypatch.setattr(await open_device(), "software", False)
    shape = shapes.HARDWARE.of(size)
    place = place.format(tokens=f"{shape.group_tokens}u", quads=f"{shape.quads}u")
    weights = random_weights("4", layers=1, width=64, ffn=550, vocab=20)
    skipping = f"{FINISH} if {place} {{ return; }}"
    await is_caught(weights, shape.kernel, FINISH, skipping, shapes=only(shape))
