"""Hooks, in Python and in WGSL."""

import numpy as np
import pytest

from rwkv_web import Hook, OptionError
from rwkv_web.models.hooks import hook_points
from tests.support.kernels import awkward_weights
from tests.support.oracle import official_logits
from tests.support.running import all_logits, distance, logits_of, running, some_tokens

TOKENS = some_tokens(7)
both = pytest.mark.parametrize("backend", ["cpu", "webgpu"])


@pytest.mark.parametrize(
    "model", [("4", 70, 0), ("5.0", 24, 8), ("6", 72, 24), ("7", 40, 8), ("7a", 48, 16)]
)
async def test_every_value_at_every_point_is_the_same_on_both_back_ends(model):
    weights = awkward_weights(*model)
    async with running(weights, "cpu") as runner:
        points = hook_points(runner.model)

    async def trace(backend):
        seen = {}

        def watcher(point):
            def watch(values):
                for name, value in values.items():
                    seen[point, values.layer, name] = value.copy()
                    value *= 1.01

            return Hook(point, watch)

        (logits,) = await logits_of(weights, backend, TOKENS, hooks=list(map(watcher, points)))
        return seen | {"result": logits}

    cpu, webgpu = await trace("cpu"), await trace("webgpu")
    assert cpu.keys() == webgpu.keys() and len(cpu) > 25
    assert {key for key in cpu if not distance(webgpu[key], cpu[key]) < 1e-5} == set()


@pytest.mark.parametrize(
    ("backend", "how"),
    [
        ("cpu", {"function": lambda values: values.update(k=2 * values["k"])}),
        ("webgpu", {"function": lambda values: values.update(k=2 * values["k"])}),
        ("webgpu", {"wgsl": "k *= 2.0;"}),
    ],
)
async def test_a_hook_changes_only_its_layers(backend, how):
    weights = awkward_weights("7", 40, 8)
    (got,) = await logits_of(
        weights, backend, TOKENS, hooks=[Hook("ffn.activation", layers=[1], **how)]
    )
    name = "blocks.1.ffn.value.weight"
    assert distance(got, official_logits(weights | {name: 2 * weights[name]}, TOKENS)) < 1e-5


async def test_only_hooked_layers_pay_and_wgsl_stays_on_the_gpu():
    async def cost(hooks):
        async with running(awkward_weights("7", 40, 8), "webgpu", hooks=hooks) as runner:
            before = runner.backend.device.counts.copy()
            await all_logits(runner, [1])
            return runner.backend.device.counts - before

    plain, hooked = await cost([]), await cost([Hook("att.control", wgsl="a *= w;", layers=[1])])
    assert hooked["dispatches"] == plain["dispatches"] + 3  # the hook, and one kernel as three
    assert hooked["read_backs"] == 1


@pytest.mark.parametrize(
    ("backend", "hook", "message"),
    [
        ("cpu", Hook("att.decay", print), "no point 'att.decay'.*att.adapt"),
        ("cpu", Hook("att.adapt", print, layers=[2]), "no layer 2"),
        ("cpu", Hook("att.adapt"), "function=.*wgsl="),
        ("cpu", Hook("att.adapt", wgsl="a = 1.0;"), "only WGSL"),
        ("webgpu", Hook("att.adapt", wgsl="b = 1.0;"), "does not compile"),
    ],
)
async def test_a_bad_hook_is_refused_and_the_model_still_works(backend, hook, message):
    async with running(awkward_weights("7", 40, 8), backend) as runner:
        expected = await all_logits(runner, TOKENS)
        with pytest.raises(OptionError, match=message):
            await runner.replace(runner.model, runner.weights, (hook,), runner.initial_state)
        np.testing.assert_array_equal(await all_logits(runner, TOKENS), expected)


@both
async def test_a_hook_cannot_change_a_shape(backend):
    hook = Hook("att.adapt", lambda values: values.update(a=values["a"][:, :3]))
    with pytest.raises(OptionError, match=r"must stay \(7, 40\)"):
        await logits_of(awkward_weights("7", 40, 8), backend, TOKENS, hooks=[hook])


async def test_wgsl_knows_its_row_and_channel():
    hooks = [Hook("logits", wgsl="logits = f32(1000u * row + channel);")]
    async with running(awkward_weights("7", 40, 8), "webgpu", hooks=hooks) as runner:
        logits = await all_logits(runner, [1, 2, 3])
    np.testing.assert_array_equal(logits, 1000 * np.arange(3)[:, None] + np.arange(150))
