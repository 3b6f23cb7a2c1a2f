"""Whatever a model file writes is applied, or else refused when the model is traced."""

import numpy as np
import pytest

from rwkv_web import Hook
from rwkv_web.backends.webgpu.shaders.shapes import SOFTWARE
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.models import rwkv7
from rwkv_web.models.graph import mix
from rwkv_web.models.model import build_model
from rwkv_web.models.parameters import TraceError
from rwkv_web.models.rwkv7a import bilinear
from rwkv_web.models.stages import norm, readout, shift, sigmoid, tanh
from tests.support.gradients import opened
from tests.support.kernels import awkward_weights, only
from tests.support.running import all_logits, distance

WEIGHTS = awkward_weights("7", 40, 8, layers=1)
KEY = WEIGHTS["blocks.0.att.key.weight"]
SHARE = WEIGHTS["blocks.0.ffn.x_k"].ravel()


def np_sigmoid(x):
    return 1 / (1 + np.exp(-x))


# What a model file writes, on x, h, d and the weights; and what that means, on arrays.
APPLIED = {
    "a number as a bias": (lambda x, h, d, w: x @ w.key + 100, lambda x, h, d: x @ KEY.T + 100),
    "a number on the left": (lambda x, h, d, w: 2 + x @ w.key, lambda x, h, d: x @ KEY.T + 2),
    "a factor": (lambda x, h, d, w: x * 9.0, lambda x, h, d: x * 9),
    "a factor of NumPy's": (lambda x, h, d, w: np.float32(3) * x, lambda x, h, d: x * 3),
    "a factor of zero": (lambda x, h, d, w: x + h * 0, lambda x, h, d: x),
    "a number in a mix": (lambda x, h, d, w: h + d * 0.25, lambda x, h, d: h + d / 4),
    "a mix the other way": (lambda x, h, d, w: d + h * w.share, lambda x, h, d: d + h * SHARE),
    "two factors": (lambda x, h, d, w: x * w.share * 2, lambda x, h, d: x * SHARE * 2),
    "no product to end": (lambda x, h, d, w: tanh(x * h + d), lambda x, h, d: np.tanh(x * h + d)),
    "two activations": (
        lambda x, h, d, w: tanh(sigmoid(x @ w.key)),
        lambda x, h, d: np.tanh(np_sigmoid(x @ KEY.T)),
    ),
    "one matrix twice": (
        lambda x, h, d, w: (h @ w.key) * (d @ w.key) + tanh(d @ w.key),
        lambda x, h, d: (h @ KEY.T) * (d @ KEY.T) + np.tanh(d @ KEY.T),
    ),
}

REFUSED = {
    "a sum of two widths": lambda x, h, d, w: x + x @ w.wide,
    "a gate of another width": lambda x, h, d, w: (x @ w.key) * (x @ w.wide),
    "a stage on two widths": lambda x, h, d, w: readout(x, w.share, w.share, x @ w.wide),
    "an input of the wrong width": lambda x, h, d, w: x @ w.wide @ w.key,
    "a vector of the wrong width": lambda x, h, d, w: x @ w.wide + w.share,
    "a prepared vector of the wrong width": lambda x, h, d, w: (x @ w.wide) * w.share.vector(),
    "a state of the wrong width": lambda x, h, d, w: shift(w.state, x @ w.wide),
    "a square of the wrong size": lambda x, h, d, w: bilinear(x, h),
    "a second bias": lambda x, h, d, w: x @ w.key + 1 + 2,
    "a bias after an activation": lambda x, h, d, w: tanh(x @ w.key) + 1,
    "a bias with no product": lambda x, h, d, w: x + 1,
    "a number for a value": lambda x, h, d, w: readout(x, w.share, w.share, 2.0),
    "a value for a vector": lambda x, h, d, w: norm(x, h, w.share),
    "a number for a matrix": lambda x, h, d, w: x @ 2,
    "an array": lambda x, h, d, w: x * np.ones(40),
    "not a number": lambda x, h, d, w: x * float("nan"),
    "a truth value": lambda x, h, d, w: x * True,
    "None": lambda x, h, d, w: x @ w.key + None,
    "another epsilon": lambda x, h, d, w: norm(x, w.share, w.share, epsilon=1e-3),
    "an operand too many": lambda x, h, d, w: mix(x, w.share, h, d),
    "an operand too few": lambda x, h, d, w: mix(x, w.share),
    "a tensor that is not there": lambda x, h, d, w: x * w.share.nothing,
}


class SomeWeights:
    def __init__(self, ffn):
        self.key = ffn.top["blocks.0.att.key"]
        self.wide = ffn.key
        self.share = ffn.x_k
        self.state = ffn.state(40)


def use_as_channel_mix(monkeypatch, formulas):
    """The layer then offers x, h, d and each formula's result at the point "ffn.results"."""

    def channel_mix(ffn, x):
        h, d = ffn.shifted(x)
        results = {name: formula(x, h, d, SomeWeights(ffn)) for name, formula in formulas.items()}
        ffn.point("results", x=x, h=h, d=d, **results)
        return x + h

    monkeypatch.setattr(rwkv7, "channel_mix", channel_mix)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "webgpu"])
async def test_numbers_and_unusual_orders_are_applied(monkeypatch, backend):
    use_as_channel_mix(monkeypatch, {name: written for name, (written, _) in APPLIED.items()})
    seen = {}
    options = {"hooks": [Hook("ffn.results", seen.update)], "shapes": only(SOFTWARE.one)}
    async with opened(WEIGHTS, backend, **options) as runner:
        await all_logits(runner, [1, 2, 3])
    for name, (_, meant) in APPLIED.items():
        assert distance(seen[name], meant(seen["x"], seen["h"], seen["d"])) < 1e-5, name


@pytest.mark.quick
@pytest.mark.parametrize("name", REFUSED)
def test_what_no_stage_can_do_is_refused(monkeypatch, name):
    use_as_channel_mix(monkeypatch, {"result": REFUSED[name]})
    with pytest.raises(TraceError):
        build_model(checkpoint_of(WEIGHTS))
