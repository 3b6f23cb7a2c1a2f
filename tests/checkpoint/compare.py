"""Comparing an opened checkpoint with the weights that it was written from."""

import numpy as np


def canonical(weights):
    """BlinkDL's tensors as a checkpoint should present them."""
    result = {}
    for name, tensor in weights.items():
        if name.endswith("time_first") and "blocks.0.att.ln_x.bias" in weights:
            name, tensor = name.replace("first", "faaaa"), np.exp(tensor)
        if not name.startswith(("blocks.0.att.v0", "blocks.0.att.v1", "blocks.0.att.v2")):
            result[name] = tensor.ravel() if tensor.shape[:-1] == (1, 1) else tensor
    return result


async def assert_holds(checkpoint, weights, atol=0):
    expected = canonical(weights)
    assert checkpoint.tensors.keys() == expected.keys()
    assert not checkpoint.extras
    for name, tensor in expected.items():
        values = await checkpoint.tensors[name].floats()
        np.testing.assert_allclose(values, tensor, rtol=0, atol=atol, err_msg=name, strict=True)
    checkpoint.close()
