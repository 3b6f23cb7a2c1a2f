"""`--to peft`: the peft package loads the folder onto a release, and gets the merged weights."""

import json
from pathlib import Path

import numpy as np
import pytest

from rwkv_web import LoraAlphaError, OptionError, convert
from tests.convert.helpers import EXACT, logits_of, model
from tests.formats.writers import as_transformers
from tests.support.adapters import PROJECTION, keyed, merged, random_pairs, random_state, save_peft
from tests.support.oracle import relative_error
from tests.support.releases import as_official
from tests.support.weights import random_weights, save_pth, save_safetensors

ALPHA = 6
ADAPTED = rf"{PROJECTION}|^(emb|head)\.weight"


def pairs_of_two_ranks(weights):
    return random_pairs(weights, ADAPTED) | random_pairs(weights, r"1\.att\.key\.weight", rank=2)


def module_tree(tensors):
    """A torch model with a release's matrices under their names. Its own code is not on PyPI."""
    import torch

    root = torch.nn.Module()
    root.prepare_inputs_for_generation = None
    for name, matrix in tensors.items():
        *parents, last = name.split(".")[:-1]
        parent = root
        for step in parents:
            if not hasattr(parent, step):
                parent.add_module(step, torch.nn.Module())
            parent = getattr(parent, step)
        is_table = last.startswith("emb")
        layer = torch.nn.Embedding(*matrix.shape) if is_table else torch.nn.Linear(*matrix.T.shape)
        layer.weight.data = torch.tensor(matrix)
        parent.add_module(last, layer)
    return root


@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize(("version", "rename"), [("7", as_official), ("6", as_transformers)])
async def test_peft_merges_it_into_the_released_names(version, rename):
    import peft

    weights = random_weights(version)
    pairs = pairs_of_two_ranks(weights)
    await convert(save_pth(keyed(pairs), "lora.pth", "f32"), "out", to="peft", lora_alpha=ALPHA)
    base = module_tree(rename({name: weights[name] for name in pairs}))
    got = peft.PeftModel.from_pretrained(base, "out").merge_and_unload().state_dict()
    expected = merged(weights, pairs, ALPHA)
    for name, matrix in rename({name: expected[name] for name in pairs}).items():
        np.testing.assert_allclose(got[name], matrix, atol=1e-6, err_msg=name)


async def test_the_folder_opens_here_as_the_adapter_that_it_was():
    weights, base = model("7")
    pairs = pairs_of_two_ranks(weights)
    down, up = pairs.pop("emb.weight")
    original = save_peft(
        Path("in"),
        pairs | {"emb.weight": (up.T, down.T)},  # as trainers store it
        {"r": 4, "lora_alpha": ALPHA, "use_rslora": True, "rank_pattern": {r"1\.att\.key": 2}},
    )
    await convert(original, "out", to="peft")
    assert json.loads(Path("out/adapter_config.json").read_text())["lora_alpha"] == ALPHA
    exact = save_pth(weights, "exact.pth", "f32")
    got, expected = [await logits_of(exact, lora=[{"source": f}]) for f in ("out", original)]
    assert relative_error(got, expected) < EXACT < relative_error(got, await logits_of(base))


async def test_what_the_folder_cannot_hold_is_refused():
    weights, base = model("7")
    factors = keyed(random_pairs(weights))
    with pytest.raises(LoraAlphaError, match="lora_alpha"):
        await convert(save_pth(factors, "lora.pth"), "out", to="peft")
    stated = factors | {"lora_alpha": np.float32([ALPHA])}
    with_norm = factors | {"ln_out.bias": weights["ln_out.bias"]}
    for source, options, problem in [
        (base, {}, "is a whole model"),
        (save_pth(random_state(), "state.pth"), {}, "is a tuned state"),
        (save_pth(with_norm, "more.pth"), {"lora_alpha": 1}, r"more than .*ln_out\.bias"),
        (save_safetensors(stated, "a.safetensors", "f32"), {"lora_alpha": 1}, "its alpha is 6"),
        ("lora.pth", {"lora_alpha": "8"}, "is a number"),
    ]:
        with pytest.raises(OptionError, match=problem):
            await convert(source, "out", to="peft", **options)
    assert not Path("out").exists()
