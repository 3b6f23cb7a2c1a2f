"""web-rwkv's blend patterns, against its rules written out in NumPy."""

import re

import pytest

from rwkv_web import LoraAlphaError, OptionError
from tests.support.adapters import keyed, random_pairs, save_st, trained_further
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights

TOKENS = [5, 77, 149, 0, 31, 31, 102]
PROJECTIONS = {"key", "value", "receptance", "gate", "output"}


def blended(base, pairs, whole, factor_of):
    result = dict(base)
    for name in base.keys() - {"emb.weight", "head.weight"}:
        if (factor := factor_of(name)) is None:
            continue
        if name in pairs:
            a, b = pairs[name]
            result[name] = result[name] + factor / len(a) * b @ a
        if name in whole:
            is_vector = base[name].squeeze().ndim == 1 or name.endswith("time_faaaa")
            result[name] = result[name] * (1 - factor if is_vector else 1) + factor * whole[name]
    return result


def is_projection(name):
    return name.split(".")[-2] in PROJECTIONS


def in_layer_1(name):
    return name.split(".")[1] == "1"


def patterns_by_hand(name):
    if name.endswith("att.key.weight"):
        return -2
    if name.endswith(("time_faaaa", "r_k")):
        return 0.75
    return 0.25 if ".att." in name else None


BLENDS = {
    "full": ({"blend": "full", "alpha": 3}, lambda n: 3 if is_projection(n) else 1),
    "nominal": ({"blend": "Nominal", "alpha": 0.5}, lambda n: 0.5),
    "matrices": ({"blend": "matrices", "alpha": 3}, lambda n: 3 if is_projection(n) else None),
    "layer nominal": (
        {"blend": [{"preset": "layer_nominal", "layer": 1, "factor": 0.5}]},
        lambda n: 0.5 if in_layer_1(n) else None,
    ),
    "layer matrices": (
        {"blend": [{"preset": "layer_matrices", "layer": 1, "factor": 6}], "strength": 0.5},
        lambda n: 3 if in_layer_1(n) and is_projection(n) else None,
    ),
    "last match wins": (
        {"blend": [[r"\.att\.", 0.25], ["time_first|r_k", 0.75], [r"att\.key\.weight", -2]]},
        patterns_by_hand,
    ),
}


@pytest.mark.parametrize(
    ("version", "layers", "backend"),
    [("6", 11, "cpu"), pytest.param("6", 2, "webgpu", marks=pytest.mark.full), ("7", 2, "cpu")],
)
async def test_presets_and_patterns(version, layers, backend, load, tmp_path):
    base = random_weights(version, layers=layers)
    pairs = random_pairs(base)
    whole = trained_further(base, r"^(?!.*(value|receptance|gate|output|ffn.key)\.weight)")
    for name in filter(re.compile(r"[12]$|key\.weight").search, whole):
        whole[name] = whole[name] / 8  # these are added
    file = save_st(keyed(pairs) | whole, tmp_path / "lora.st")
    engine = await load(base, backend)
    for name, (options, factor_of) in BLENDS.items():
        report = await engine.set_lora([{"source": file, **options}])
        expected = blended(base, pairs, whole, factor_of)
        logits = await engine.logits(TOKENS, all=True)
        assert relative_error(logits, official_logits(expected, TOKENS)) < 1e-4, name
        assert report.tensors == sum(expected[key] is not base[key] for key in base), name
        assert {"emb.weight", "head.weight"} <= set(report.adapters[0].skipped)


async def test_a_blend_that_cannot_be_followed(load, tmp_path):
    base = random_weights("7")
    file = save_st(keyed(random_pairs(base)), tmp_path / "lora.st")
    engine = await load(base)
    for options, message in [
        ({"blend": [["blocks.7", 1]]}, "matches nothing"),
        ({"blend": []}, "matches nothing"),
        ({"blend": [["(", 1]]}, "not a regular expression"),
        ({"blend": [["att", "1"]]}, "factor is a number"),
        ({"blend": [["att", 1]], "alpha": 8}, "Leave alpha out"),
        ({"blend": "everything"}, "full, nominal, matrices"),
        ({"blend": ["att", 1]}, "full, nominal, matrices"),
        ({"blend": [{"preset": "layer_nominal", "factor": 1}]}, '"layer"'),
        ({"blend": [{"preset": "full", "factor": 1, "layer": 1}]}, "no key 'layer'"),
    ]:
        with pytest.raises(OptionError, match=message):
            await engine.set_lora([{"source": file, **options}])
    with pytest.raises(LoraAlphaError):
        await engine.set_lora([{"source": file, "blend": "full"}])
