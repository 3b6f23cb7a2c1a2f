"""Each stage's derivative: its reference against autograd, and its kernels against that."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from rwkv_web.tuning.derivatives import DERIVATIVES, SLOPES
from tests.support import autograd, gradients, kernels
from tests.support.repeats import by_default

TOKENS, HEADS, SIZE = 9, 2, 5
VALUE, VECTOR, STATE = (TOKENS, HEADS, 1, SIZE), (HEADS, 1, SIZE), (HEADS, SIZE, SIZE)
BACK = {kind.name: derivative for kind, derivative in DERIVATIVES.items()}


def recurrence(function):
    """Adapts a recurrence of tests/support/autograd.py, whose state is transposed."""

    def adapted(S, **inputs):
        y, S = function(S.mT, *(x.squeeze(-2) for x in inputs.values()))
        return {"y": y.unsqueeze(2), "S": S.mT}

    return adapted


def readout(y, weight, bias, g=1, bonus=0, r=0, k=0, v=0):
    normal = F.layer_norm(y, (SIZE,), eps=64e-5) * weight + bias
    return {"out": (normal + (0 * y + r * bonus * k).sum(-1, keepdim=True) * v) * g}


def key_control(k, a, k_k, k_a, v, v_first, nu=0.0):
    kappa, k_tilde = F.normalize(k * k_k, dim=-1), k * (1 + (a - 1) * k_a)
    return {"kappa": kappa, "k_tilde": k_tilde, "v_tilde": torch.lerp(v, v_first, nu)}


def shaped(values, vectors=""):
    return dict.fromkeys(values.split(), VALUE) | dict.fromkeys(vectors.split(), VECTOR)


STAGES = [
    (
        "norm",
        lambda x, weight: {"h": F.layer_norm(x, (SIZE,), weight)},
        {"x": (TOKENS, SIZE), "weight": (SIZE,)},
    ),
    (
        "shift",
        lambda last, h: {"d": torch.cat([last[None], h[:-1]]) - h, "last": h[-1]},
        {"last": (SIZE,), "h": (TOKENS, SIZE)},
    ),
    (
        "product",
        lambda matrix, x: {"out": x @ matrix.T},
        {"matrix": (7, SIZE), "x": (TOKENS, SIZE)},
    ),
    ("readout", readout, shaped("y", "weight bias")),
    ("readout", readout, shaped("y g", "weight bias")),
    ("readout", readout, shaped("y g r k v", "weight bias bonus")),
    ("key_control", key_control, shaped("k a v v_first", "k_k k_a")),
    ("key_control", key_control, shaped("k a v v_first nu", "k_k k_a")),
    ("delta_rule", recurrence(autograd.delta_rule), {"S": STATE, **shaped("r w k v kappa a")}),
    (
        "linear_attention",
        recurrence(autograd.linear_attention),
        {"S": STATE, **shaped("r k v w", "u")},
    ),
]


def test_every_derivative_is_checked():
    assert {name for name, *_ in STAGES} | {"cross_entropy"} == BACK.keys()


@pytest.mark.parametrize(("name", "forward", "shapes"), STAGES, ids=[each[0] for each in STAGES])
@pytest.mark.quick
def test_a_reference_agrees_with_autograd(name, forward, shapes):
    random, kind = np.random.default_rng(0), BACK[name]
    inputs = {role: random.uniform(-1, 1, shape) for role, shape in shapes.items()}
    leaves = {role: torch.tensor(x, requires_grad=True) for role, x in inputs.items()}
    outputs = forward(**leaves)
    given = {f"d_{role}": random.standard_normal(x.shape) for role, x in outputs.items()}
    sum((x * torch.tensor(given[f"d_{role}"])).sum() for role, x in outputs.items()).backward()

    matrix = inputs.get("matrix")
    if matrix is not None:
        given["d_matrix"] = np.zeros_like(matrix)
        inputs["matrix"] = SimpleNamespace(multiply_back=lambda d: d @ matrix)
    operands = {role: x for role, x in (inputs | given).items() if role in kind.parameters}
    got = kind.reference(**operands, **kind.constants)
    got = given | dict(zip(kind.writes, got if isinstance(got, tuple) else [got], strict=True))
    wanted = [
        role for role in leaves if leaves[role].shape not in (VECTOR, (SIZE,)) or role == "last"
    ]
    for role in wanted:
        expected = leaves[role].grad.numpy()
        np.testing.assert_allclose(got[f"d_{role}"].reshape(expected.shape), expected, atol=1e-10)


def test_the_slopes_agree_with_autograd():
    functions = {
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "silu": F.silu,
        "squared_relu": lambda x: torch.relu(x) ** 2,
        "decay": lambda x: torch.exp(-torch.exp(-F.softplus(-x) - 0.5)),
    }
    assert functions.keys() == {each.name for each in SLOPES}
    for activation, slope in SLOPES.items():
        x = torch.tensor([-1e4, -90, *np.linspace(-12, 12, 49), 90, 1e4], requires_grad=True)
        functions[activation.name](x).sum().backward()
        np.testing.assert_allclose(slope(x.detach().numpy()), x.grad, rtol=1e-5, atol=1e-12)


def test_the_loss_and_its_gradient_agree_with_autograd():
    logits = torch.tensor(np.random.default_rng(0).normal(0, 30, (TOKENS, 40)), requires_grad=True)
    targets = np.arange(TOKENS)[:, None]
    losses = F.cross_entropy(logits, torch.arange(TOKENS), reduction="none")
    losses.sum().backward()
    scores = gradients.cross_entropy.reference(logits.detach().numpy(), targets)
    np.testing.assert_allclose(scores.T, [losses.detach(), logits.argmax(1)], rtol=1e-6)
    got = BACK["cross_entropy"].reference(logits.detach().numpy(), targets, scores)
    np.testing.assert_allclose(got, logits.grad, atol=1e-5)


@pytest.mark.parametrize(
    ("backend", "shape"),
    [("cpu", each) for each in [*gradients.SHAPES, ("5.0", 24, 8)]]
    + by_default(
        [("card", ("7", 42, 14))],
        [("webgpu", ("5.0", 24, 8)), ("card", ("6", 72, 24)), ("card", ("7", 42, 14))],
    ),
    ids=str,
)
async def test_each_kernel_matches_its_reference(backend, shape):
    errors = await gradients.kernel_errors(backend, *shape)
    assert len(errors) > 30
    assert {name: error for name, error in errors.items() if not error < 1e-5} == {}


@pytest.mark.parametrize(
    ("backend", "name"),
    [("cpu", name) for name in kernels.TYPE_NAMES]
    + by_default([("webgpu", "Q6_K")], [("webgpu", name) for name in kernels.TYPE_NAMES]),
)
async def test_every_type_is_read_packed_on_the_way_back(backend, name):
    assert await gradients.type_error(backend, name) < (2e-4 if name in ("NF4", "SF4") else 1e-5)


async def test_small_scales_survive_a_process_that_flushes_subnormals():
    torch.set_flush_denormal(True)
    try:
        assert await gradients.type_error("cpu", "Q8_0") < 1e-5
    finally:
        torch.set_flush_denormal(False)
