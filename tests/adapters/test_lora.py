"""Adapters against the official package run on weights that NumPy merged."""

import asyncio

import numpy as np
import pytest

from rwkv_web import FileError, LoraAlphaError, OptionError
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter, terms_of
from rwkv_web.formats import Tensor
from tests.adapters.backends import for_versions, on_both_backends
from tests.support.adapters import (
    PROJECTION,
    keyed,
    merged,
    random_pairs,
    save_peft,
    save_st,
    trained_further,
)
from tests.support.cases import case_params
from tests.support.oracle import official_logits, relative_error
from tests.support.quantisers import reference_quantised
from tests.support.repeats import by_default
from tests.support.weights import VERSIONS, random_weights, save_pth, save_safetensors

TOKENS = [5, 77, 149, 0, 31, 31, 102, 8, 64]
EXACT = 2e-5  # f32 throughout
HALF = 7e-4  # a merged matrix is rounded to f16
NOT_PROJECTIONS = r"^(?!.*(key|value|receptance|gate|output)\.weight)"

BASE = random_weights("7")
PAIRS = random_pairs(BASE)


async def error_of(engine, weights):
    return relative_error(await engine.logits(TOKENS, all=True), official_logits(weights, TOKENS))


def lora(source, alpha=8, **more):
    return [{"source": source, "alpha": alpha, **more}]


@for_versions(VERSIONS, on_webgpu="7")
async def test_pairs_add_and_every_other_tensor_replaces(version, backend, load, tmp_path):
    base = random_weights(version)
    pairs, whole = random_pairs(base), trained_further(base, NOT_PROJECTIONS)
    file = save_pth(keyed(pairs) | whole, tmp_path / "lora.pth", "f32")
    engine = await load(base, backend, lora=lora(file))
    assert await error_of(engine, merged(base, pairs, 8, whole)) < EXACT
    (info,) = engine.info.lora
    assert (info.name, info.alpha, info.tensors, info.skipped) == ("lora.pth", 8, len(base), [])


@pytest.mark.parametrize("old", [False, True], ids=["current", "0.6.8"])
@pytest.mark.parametrize("version", by_default(["5.0", "5.1", "6", "7"], VERSIONS))
async def test_web_rwkvs_adapter_on_either_base(version, old, load, tmp_path):
    base = random_weights(version)
    pairs, whole = random_pairs(base), trained_further(base, NOT_PROJECTIONS)
    expected = merged(base, pairs, 8, whole)
    converted = save_st(keyed(pairs) | whole, tmp_path / "lora.st", old)
    assert await error_of(await load(base, lora=lora(converted)), expected) < EXACT

    st_base = save_st(base, tmp_path / "base.st", old)
    original = save_pth(keyed(pairs) | whole, tmp_path / "lora.pth", "f32")
    for file in (converted, original):
        assert await error_of(await load(st_base, lora=lora(file)), expected) < HALF


@pytest.mark.parametrize("version", ["6", "7"])
@pytest.mark.parametrize("old", [False, True], ids=["current", "0.6.8"])
async def test_a_nameless_adapter_of_whole_tensors_needs_no_alpha(version, old, load, tmp_path):
    base = random_weights(version)
    whole = trained_further(base, NOT_PROJECTIONS)
    data = save_st(whole, tmp_path / "lora.st", old).read_bytes()
    assert await error_of(await load(base, lora=[{"source": data}]), base | whole) < EXACT


@pytest.mark.parametrize(
    "endings",
    [
        (".lora_A", ".lora_B"),
        (".lora_A.weight", ".lora_B.weight"),
        (".lora_A.default.weight", ".lora_B.default.weight"),
        (".lora.0", ".lora.1"),
    ],
)
async def test_each_way_to_name_a_pair(endings, load, tmp_path):
    file = save_pth(keyed(PAIRS, *endings, "_forward_module."), tmp_path / "lora.pth", "f32")
    assert await error_of(await load(BASE, lora=lora(file)), merged(BASE, PAIRS, 8)) < EXACT


async def test_peft_on_flash_linear_attentions_names(backend, load, tmp_path):
    """With rsLoRA, patterns, a low-rank factor, the embedding and a saved module."""
    layer = "model.layers.1."
    ours = {
        layer + "attn.r_proj.weight": "blocks.1.att.receptance.weight",
        layer + "ffn.key.weight": "blocks.1.ffn.key.weight",
        layer + "attn.w_lora.lora.0.weight": "blocks.1.att.w1",
        "model.embeddings.weight": "emb.weight",
    }
    turned = ("blocks.1.att.w1", "emb.weight")
    seen = {theirs: BASE[n].T if n in turned else BASE[n] for theirs, n in ours.items()}
    pairs = random_pairs(seen, ".") | random_pairs(seen, "ffn", rank=9)
    scales = dict(zip(ours, [6 / 2, 6 / 3, 10 / 2, 6 / 2], strict=True))
    expected = BASE | trained_further(BASE, "head|emb")
    whole = {
        "lm_head.weight": expected["head.weight"],
        "model.embeddings.base_layer.weight": expected["emb.weight"],
    }
    for theirs, (a, b) in pairs.items():
        change = scales[theirs] * b @ a
        expected[ours[theirs]] = expected[ours[theirs]] + (
            change.T if ours[theirs] in turned else change
        )
    table = {"model.embeddings": pairs.pop("model.embeddings.weight")}
    whole |= keyed(table, ".lora_embedding_A", ".lora_embedding_B")
    config = {"r": 4, "lora_alpha": 6, "use_rslora": True, "modules_to_save": ["lm_head"]}
    config |= {"rank_pattern": {"ffn.key": 9}, "alpha_pattern": {r"1\.attn\.w_lora\..*": 10}}
    folder = save_peft(tmp_path / "peft", pairs, config, whole)
    save_pth({"step": np.ones(1)}, folder / "optimizer.pt")

    engine = await load(BASE, backend, lora=[{"source": folder}])
    assert await error_of(engine, expected) < EXACT
    assert engine.info.lora[0].alpha == 6

    file, config = folder / "adapter_model.safetensors", folder / "adapter_config.json"
    for same in (file, [config.read_bytes(), file.read_bytes()]):
        assert (await engine.set_lora([{"source": same}])).changed == 0
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b", ", b",\r\n"))
    assert (await engine.set_lora([{"source": folder}])).changed == 0
    assert (await engine.set_lora(lora(folder, 3))).changed == 3  # the pattern's alpha stands


async def test_a_pair_on_a_matrix_that_the_dialect_reorders(load, tmp_path):
    base = random_weights("6")
    name = "model.layers.0.attn.x_proj.0.linear.weight"
    pairs = random_pairs({name: base["blocks.0.att.time_maa_w1"].T}, ".")
    a, b = pairs[name]
    r, w, k, v, g = np.split(2 * b @ a, 5)
    w1 = base["blocks.0.att.time_maa_w1"] + np.concatenate([w, k, v, r, g]).T
    folder = save_peft(tmp_path / "peft", pairs, {"r": 4, "lora_alpha": 8})
    engine = await load(base, lora=[{"source": folder}])
    assert await error_of(engine, base | {"blocks.0.att.time_maa_w1": w1}) < EXACT


async def test_peft_on_transformers_names(load, tmp_path):
    base = random_weights("4")
    pairs = random_pairs(base)
    theirs = {
        "rwkv." + name.replace(".att.", ".attention.").replace(".ffn.", ".feed_forward."): pair
        for name, pair in pairs.items()
    }
    folder = save_peft(tmp_path / "peft", theirs, {"r": 4, "lora_alpha": 8})
    engine = await load(base, lora=[{"source": folder}])
    assert await error_of(engine, merged(base, pairs, 8)) < EXACT


async def test_a_padded_head_takes_an_adapter_of_its_full_size(load, tmp_path):
    base = BASE | {"head.weight": BASE["head.weight"] * (np.arange(150) < 140)[:, None]}
    pairs = random_pairs(base, "head")
    engine = await load(base, lora=lora(save_pth(keyed(pairs), tmp_path / "lora.pth", "f32")))
    expected = official_logits(merged(base, pairs, 8), TOKENS)[:, :140]
    assert relative_error(await engine.logits(TOKENS, all=True), expected) < EXACT


@on_both_backends
async def test_adapters_come_and_go_on_a_loaded_model(backend, load, tmp_path):
    first, second = random_pairs(BASE, "ffn.key"), random_pairs(BASE, r"1\.(ffn|att)\.key", seed=5)
    whole = trained_further(BASE, r"1\.ffn\.(key|x_k)")
    one = lora(save_pth(keyed(first), tmp_path / "one.pth", "f32"))
    two = lora(save_pth(keyed(second) | whole, tmp_path / "two.pth", "f32"), 4)
    file = save_pth(BASE, tmp_path / "base.pth")
    engine = await load(file, backend)
    before, marks = await engine.logits(TOKENS, all=True), [engine.info.fingerprint]

    async def change(adapters, expected, changed):
        assert (await engine.set_lora(adapters)).changed == changed
        assert await error_of(engine, expected) < HALF
        marks.append(engine.info.fingerprint)

    await change(one, merged(BASE, first, 8), 2)
    await change(one + two, merged(merged(BASE, first, 8), second, 4, whole), 3)
    await change(two + one, merged(merged(BASE, second, 4, whole), first, 8), 1)
    halfway = {name: (BASE[name] + tensor) / 2 for name, tensor in whole.items()}
    weaker = [{**two[0], "strength": 0.5}]
    await change(weaker + one, merged(merged(BASE, second, 2, halfway), first, 8), 3)
    assert len(set(marks)) == len(marks)
    assert (await load(file, backend, lora=weaker + one)).info.fingerprint == marks[-1]

    for nothing in ([{**one[0], "strength": 0}], []):
        assert (await engine.set_lora(nothing)).tensors == 0
        np.testing.assert_array_equal(await engine.logits(TOKENS, all=True), before)
        assert engine.info.fingerprint == marks[0]


async def test_a_change_reads_only_the_matrices_concerned(backend, load, tmp_path, monkeypatch):
    one = save_pth(keyed(random_pairs(BASE, r"att\.output")), tmp_path / "one.pth")
    two = save_pth(keyed(random_pairs(BASE, r"1\.ffn\.key")), tmp_path / "two.pth")
    engine = await load(BASE, backend, lora=lora(one) + lora(two))
    matrices, read = set(), Tensor.read

    def watched(tensor, *rows):
        if tensor.ndim == 2 and min(tensor.shape) >= 64:
            matrices.add(tensor.shape)
        return read(tensor, *rows)

    monkeypatch.setattr(Tensor, "read", watched)
    await engine.set_lora(lora(one.read_bytes()) + lora(two, 16))
    assert matrices == {(256, 64)}


async def test_adapters_that_differ_in_one_value_are_told_apart(load, tmp_path):
    base = random_weights("7", vocab=400)
    table = base["emb.weight"].copy()
    path = save_safetensors({"emb.weight": table}, tmp_path / "lora.safetensors", "f32")
    engine = await load(base, lora=[{"source": path}])
    table[5, 0] += 1
    save_safetensors({"emb.weight": table}, path, "f32")
    assert (await engine.set_lora([{"source": path}])).changed == 1
    assert await error_of(engine, base | {"emb.weight": table}) < EXACT


async def test_a_change_drops_cached_states(load, tmp_path):
    engine = await load(BASE)
    request = {"prompt": list(range(1, 100)), "max_tokens": 1, "temperature": 0}

    async def cached():
        reply = await engine.completions.create(**request)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert await cached() == 0 < await cached()
    await engine.set_lora(lora(save_pth(keyed(PAIRS), tmp_path / "lora.pth")))
    assert await cached() == 0


async def test_changes_made_at_once_all_hold(load, tmp_path):
    file = save_pth(keyed(PAIRS), tmp_path / "lora.pth", "f32")
    engine = await load(BASE)
    await asyncio.gather(engine.set_lora(lora(file)), engine.set_hooks([]), engine.set_state(None))
    assert await error_of(engine, merged(BASE, PAIRS, 8)) < EXACT


@on_both_backends
async def test_merging_comes_before_quantising(backend, load, tmp_path):
    file = save_pth(keyed(PAIRS), tmp_path / "lora.pth", "f32")
    engine = await load(BASE, backend, quant="nf4", lora=lora(file))
    expected = merged(BASE, PAIRS, 8)
    expected |= {name: reference_quantised(expected[name], "nf4") for name in PAIRS}
    assert await error_of(engine, expected) < HALF


@on_both_backends
async def test_a_base_that_is_quantised_already(backend, load, tmp_path):
    await (await load(BASE, quant="int8")).save(tmp_path / "int8.safetensors")
    file = save_pth(keyed(PAIRS), tmp_path / "lora.pth", "f32")
    engine = await load(tmp_path / "int8.safetensors", backend, lora=lora(file))
    rounded = BASE | {name: reference_quantised(BASE[name], "int8") for name in PAIRS}
    assert await error_of(engine, merged(rounded, PAIRS, 8)) < 2e-3  # f16 rounding: 1.8e-3


KEY = "blocks.0.att.key"
GOOD = keyed(random_pairs(BASE, KEY))
FAULTS = {
    "matches nothing": {name.replace("att", "self_attn"): t for name, t in GOOD.items()},
    "half a pair.*lora_B": {f"{KEY}.lora_A": GOOD[f"{KEY}.lora_A"]},
    "another shape": keyed(random_pairs(random_weights("7", width=32))),
    "blocks.2.att.*does not have": keyed(random_pairs(random_weights("7", layers=3))),
    "ranks differ": GOOD | {f"{KEY}.lora_A": np.ones((3, 64))},
    "not a matrix": GOOD | {f"{KEY}.lora_A": np.ones(64)},
    "DoRA": GOOD | {f"{KEY}.lora_magnitude_vector": np.ones(64)},
    "half a pair.*key lacks": GOOD | {f"{KEY}.init_lora_A": np.ones((4, 64))},
    "key.disha does not fit": {f"{KEY}.disha": np.ones((4, 32))},
    "gbmm": {f"{KEY}.gbmm": np.ones((16, 4, 4))},
    "is a tuned state": {"blocks.0.att.time_state": np.ones((4, 16, 16))},
    "not finite": keyed(PAIRS) | {"blocks.1.ffn.value.lora_B": np.full((64, 4), np.nan)},
    "ln_out.bias.*not finite": keyed(PAIRS) | {"ln_out.bias": np.full(64, np.inf)},
}


async def test_a_faulty_adapter_is_named_and_the_model_still_works(backend, load, tmp_path):
    good = lora(save_pth(GOOD, tmp_path / "good.pth"))
    engine = await load(BASE, backend, lora=good)
    before, info = await engine.logits(TOKENS), engine.info
    for message, tensors in FAULTS.items():
        with pytest.raises(FileError, match=message):
            await engine.set_lora(good + lora(save_pth(tensors, tmp_path / "bad.pth", "f32")))
        assert engine.info == info
        np.testing.assert_array_equal(await engine.logits(TOKENS), before)
    assert (await engine.set_lora(good)).changed == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"init_lora_weights": "pissa_niter_4"}, "PiSSA"),
        ({"peft_type": "LOHA"}, "LOHA"),
        ({"r": 16}, "rank 4.*says 16"),
        ({"lora_alpha": "8"}, "lora_alpha is not"),
        ({"alpha_pattern": {"(": 1}}, "regular expressions"),
        ({"rank_pattern": [1]}, "table of numbers"),
    ],
)
async def test_a_config_that_cannot_be_followed(config, message, tmp_path):
    folder = save_peft(tmp_path / "peft", PAIRS, {"r": 4, "lora_alpha": 8} | config)
    with pytest.raises(FileError, match=message):
        await open_adapter(folder)


async def test_a_missing_alpha_is_asked_for(load, tmp_path):
    with pytest.raises(LoraAlphaError, match=r"lora\.pth.*lora_alpha") as raised:
        await load(BASE, lora=[{"source": save_pth(GOOD, tmp_path / "lora.pth")}])
    assert raised.value.code == "lora-alpha"


async def test_options_are_checked_before_any_file_is_opened(load):
    engine = await load(BASE)
    for option in (
        "lora.pth",
        ["lora.pth"],
        [{"alpha": 8}],
        lora("x", "8"),
        lora("x", True),
        lora("x", float("nan")),
        lora("x", 10**400),
        lora("x", scale=1),
        lora("x") * 65,
    ):
        with pytest.raises(OptionError):
            await engine.set_lora(option)


async def test_an_adapter_opens_without_a_base(tmp_path):
    adapter = await open_adapter(save_st(GOOD, tmp_path / "lora.st"))
    (term,) = terms_of(adapter)
    assert (term.name, adapter.alpha) == (f"{KEY}.weight", None)
    np.testing.assert_array_equal(await term.pair.down.floats(), GOOD[f"{KEY}.lora_A"])
    adapter.close()


@pytest.mark.parametrize(
    "case",
    [
        param
        for param in case_params(
            by_default=["random-v6-st", "random-v7-fla", "random-v7-gguf-Q4_0"]
        )
        if param.id.startswith(("random-v6-", "random-v7-", "tiny-v7-gguf-Q"))
    ],
)
async def test_an_adapter_on_outside_bases_of_every_dialect(case, load, tmp_path):
    checkpoint = await open_checkpoint(case.model)
    base = {name: await tensor.floats() for name, tensor in checkpoint.tensors.items()}
    checkpoint.close()
    pairs, whole = random_pairs(base, PROJECTION), trained_further(base, r"\.(w1|time_\w+)$")
    file = save_pth(keyed(pairs) | whole, tmp_path / "lora.pth", "f32")
    engine = await load(case.model, lora=lora(file, 2))
    assert await error_of(engine, merged(base, pairs, 2, whole)) < HALF
