"""Quantising at load: the values, the memory that it saves, and the `quant` option."""

import numpy as np
import pytest

from rwkv_web import OptionError
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.formats.dtypes import BF16
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.weights import PROJECTION, Weights
from tests.support import kernels
from tests.support.oracle import official_logits
from tests.support.quantisers import reference_quantised
from tests.support.running import all_logits, distance, running, some_tokens
from tests.support.weights import random_weights

both = pytest.mark.parametrize("backend", ["cpu", "webgpu"])


@both
@pytest.mark.parametrize("quant", ["int8", "nf4", "sf4"])
async def test_each_quantiser_matches_plain_numpy(backend, quant):
    assert await kernels.misquantised(backend, quant) == 0


@both
async def test_a_type_for_each_layer_and_for_layers_that_are_not_there(backend):
    weights, tokens = random_weights("7", layers=3, width=40, head_size=8), some_tokens(11)
    noise = np.random.default_rng(0)  # with bf16's few values, ties between two levels are common
    weights = {n: w + noise.normal(0, 1e-3, w.shape).astype("f4") for n, w in weights.items()}
    quant = ["nf4", "none", "int8", "sf4", "sf4"]
    rounded = {}
    for name, weight in weights.items():
        projection = PROJECTION.fullmatch(name)
        chosen = quant[int(projection[1])] if projection else "none"
        if chosen != "none":
            rounded[name] = reference_quantised(weight, chosen).astype(np.float32)
    expected = official_logits(weights | rounded, tokens)
    async with running(weights, backend, quant=quant) as runner:
        for chunk in (None, 1):
            assert distance(await all_logits(runner, tokens, chunk), expected) < 1e-4
    assert distance(expected, official_logits(weights, tokens)) > 1e-2


@both
async def test_weight_bytes_is_what_is_held(backend):
    weights = random_weights("4", layers=1, width=512, ffn=512, vocab=4)
    async with running(weights, backend, quant="int8") as runner:
        projections, tables, vectors = 7 * 512 * 528, 2 * 4 * 512 * 4, 15 * 512 * 4
        assert runner.backend.weight_bytes == projections + tables + vectors


def test_shares_of_memory_at_the_released_1_5b_shape():
    sizes = {10: 2048, 40: 8192, 7: 65536, 2: 96, 3: 64, 4: 256, 1: 1}
    ranks = {"w": 2, "a": 2, "v": 3, "g": 4}
    small = random_weights("7", layers=24, width=10, head_size=10, vocab=7, ranks=ranks)
    shapes = {name: tuple(sizes[n] for n in weight.shape) for name, weight in small.items()}
    shapes |= {name: (32, 64) for name in small if name.endswith("r_k")}
    checkpoint = checkpoint_of({n: Tensor.stored(None, 0, s, BF16) for n, s in shapes.items()})
    model = build_model(checkpoint)

    def size(quant):
        return Weights(checkpoint, layer_types(quant, 24)).nbytes(model)

    assert 3.0e9 < size("none") < 3.1e9
    assert size("int8") <= 0.65 * size("none")
    assert size("nf4") == size("sf4") <= 0.45 * size("none")


@pytest.mark.parametrize("quant", ["int4", 8, ["int8", 3], {"first": "int8"}, {-1: "nf4"}])
def test_an_unknown_choice_is_refused(quant):
    with pytest.raises(OptionError, match="quant"):
        layer_types(quant, 2)


def test_choices_as_javascript_and_people_write_them():
    assert layer_types({"1": " NF4"}, 2) == layer_types([None, "nf4"], 2) != {}
