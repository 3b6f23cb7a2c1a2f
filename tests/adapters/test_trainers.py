"""What RWKV-PEFT and RWKV-Runner save, against the official package on weights merged here."""

import numpy as np
import pytest
import torch

import rwkv_web
from rwkv_web import FileError, IsAdapterError, LoadWarning, LoraAlphaError, OptionError
from tests.adapters.backends import for_versions
from tests.support.adapters import (
    keyed,
    merged,
    pissa_files,
    random_pairs,
    random_state,
    save_st,
    trained_further,
)
from tests.support.oracle import official_logits, relative_error
from tests.support.repeats import by_default
from tests.support.weights import VERSIONS, random_weights, save_pth, save_safetensors

TOKENS = [5, 77, 149, 0, 31, 31, 102, 8, 64]
EXACT = 2e-5
HALF = 7e-4  # a merged matrix is rounded to f16
BASE = random_weights("7", vocab=256)
PAIRS = random_pairs(BASE)


async def error_of(engine, weights, tokens=TOKENS):
    return relative_error(await engine.logits(tokens, all=True), official_logits(weights, tokens))


@pytest.mark.parametrize("version", by_default(["7"], ["4", "6", "7"]))
async def test_pissa_however_its_second_file_comes(version, backend, load, tmp_path):
    base = random_weights(version)
    file, start, expected = pissa_files(base, tmp_path / "run")
    engine = await load(base, backend)
    for source in (file, file.parent, [start, file], [start.read_bytes(), file.read_bytes()]):
        for alpha in (None, 32):
            await engine.set_lora([{"source": source, "alpha": alpha}])
            assert await error_of(engine, expected) < EXACT
            assert engine.info.lora[0].method == "PiSSA"


async def test_pissa_without_its_second_file_is_not_taken_for_lora(load, tmp_path):
    file, start, _ = pissa_files(BASE, tmp_path / "run")
    _, other, _ = pissa_files(BASE, tmp_path / "other", rank=2)
    engine = await load(BASE)
    for source, message in [
        (file.read_bytes(), r"PiSSA.*init_pissa\.pth"),
        (start, "only the factors"),
        ([file, other], "of the same run"),
    ]:
        with pytest.raises(FileError, match=message):
            await engine.set_lora([{"source": source, "alpha": 8}])

    lora = save_pth(keyed(PAIRS), other.with_name("lora.pth"), "f32")
    with pytest.warns(LoadWarning, match="from another run"):
        await engine.set_lora([{"source": lora, "alpha": 8}])
    assert await error_of(engine, merged(BASE, PAIRS, 8)) < EXACT


def shards(base, ending, bat):
    """The adapter, and the weights that RWKV-PEFT's layers then compute with."""
    random, adapter, expected = np.random.default_rng(4), {}, dict(base)
    for name in random_pairs(base):
        rows, columns = base[name].shape
        if bat:
            block = random.normal(0, 0.03, (columns // 8, 8, 8))
            tiles = base[name].reshape(rows // 8, 8, -1, 8)
            change = np.einsum("aibj,bjk->aibk", tiles, block) + block.swapaxes(0, 1)
        else:  # the layer adds, for an input x, the sum of x's slices of 6 times the block
            block = random.normal(0, 0.03, (6, rows))
            slices = np.pad(np.eye(columns), [(0, 0), (0, -columns % 6)]).reshape(columns, -1, 6)
            change = (slices.sum(1) @ block).T
        adapter[name.replace("weight", ending)] = block
        expected[name] = base[name] + change.reshape(rows, columns).astype(np.float32)
    return adapter, expected


@pytest.mark.parametrize("bat", [False, True], ids=["shard", "bat"])
@pytest.mark.parametrize(("version", "ending"), [("6", "bone"), ("7", "disha"), ("7a", "miss")])
async def test_disha_bone_and_miss(version, ending, bat, backend, load, tmp_path):
    base = random_weights(version)
    adapter, expected = shards(base, ending, bat)
    file = save_pth({f"model.{n}": t for n, t in adapter.items()}, tmp_path / "rwkv-0.pth", "f32")
    engine = await load(base, backend, lora=[{"source": file}])
    assert await error_of(engine, expected) < EXACT
    await engine.set_lora([{"source": file, "strength": 0.5}])
    assert await error_of(engine, {n: (base[n] + expected[n]) / 2 for n in base}) < EXACT
    assert await error_of(await load(base | adapter, backend), expected) < EXACT
    with pytest.raises(IsAdapterError):
        await load(file)
    with pytest.raises(OptionError, match="plain LoRA"):
        await engine.set_lora([{"source": file, "blend": "full", "alpha": 1}])


async def test_these_adapters_convert_by_themselves(load, tmp_path):
    engine = await load(BASE)
    file, _, expected = pissa_files(BASE, tmp_path / "run")
    await rwkv_web.convert(file, tmp_path / "as-lora.pth")
    report = await engine.set_lora([{"source": tmp_path / "as-lora.pth"}])
    assert report.adapters[0].alpha == 8
    assert await error_of(engine, expected) < EXACT

    adapter, expected = shards(BASE, "bone", bat=False)
    await rwkv_web.convert(save_pth(adapter, tmp_path / "bone.pth", "f32"), tmp_path / "bone.st")
    await engine.set_lora([{"source": tmp_path / "bone.st"}])
    assert await error_of(engine, expected) < HALF


def with_tokens(base, version, rows):
    longer = random_weights(version, vocab=rows, seed=7)
    return {name: longer[name] for name in base if name.endswith(("emb.weight", "head.weight"))}


@for_versions(["4", "7", "7a"], on_webgpu="7")
async def test_added_tokens_come_and_go(version, backend, load, tmp_path):
    base = random_weights(version, vocab=256)
    pairs, tables = random_pairs(base), with_tokens(base, version, 270)
    lora = [{"source": save_pth(keyed(pairs) | tables, tmp_path / "lora.pth", "f32"), "alpha": 8}]
    expected, tokens = merged(base, pairs, 8, tables), [*TOKENS, 269, 256]
    engine = await load(base, backend, tokenizer="bytes")
    before, info = await engine.logits(TOKENS), engine.info
    await engine.set_lora(lora)
    assert (engine.info.vocab, engine.info.outputs) == (270, 270)
    assert await error_of(engine, expected, tokens) < EXACT
    await engine.completions.create(prompt="a", max_tokens=3, logit_bias={"260": 100})
    await engine.save(tmp_path / "saved.safetensors")
    assert await error_of(await load(tmp_path / "saved.safetensors"), expected, tokens) < EXACT

    for nothing in ([{**lora[0], "strength": 0}], []):
        await engine.set_lora(nothing)
        np.testing.assert_array_equal(await engine.logits(TOKENS), before)
    assert engine.info == info


async def test_added_tokens_with_other_adapters_strengths_and_the_converter(load, tmp_path):
    tables, on_head = with_tokens(BASE, "7", 260), random_pairs(BASE, "head")
    lora = [
        {"source": save_pth(tables, tmp_path / "tokens.pth"), "strength": 0.5},
        {"source": save_pth(keyed(on_head), tmp_path / "head.pth", "f32"), "alpha": 4},
    ]
    expected = BASE | {name: table.copy() for name, table in tables.items()}
    for name in tables:
        expected[name][:256] = (BASE[name] + tables[name][:256]) / 2
    a, b = on_head["head.weight"]
    expected["head.weight"][:256] += b @ a
    base, tokens = save_pth(BASE, tmp_path / "base.pth"), [*TOKENS, 259]
    engine = await load(base, lora=lora)
    assert await error_of(engine, expected, tokens) < HALF
    assert await engine.tokenize("a") == await (await load(base)).tokenize("a")
    for name, options in [("m.st", {}), ("m", {"to": "fla"}), ("m.safetensors", {"to": "saved"})]:
        await rwkv_web.convert(base, tmp_path / name, lora=lora, **options)
        assert await error_of(await load(tmp_path / name), expected, tokens) < HALF

    with pytest.raises(FileError, match="not to every table"):
        head = save_pth({"head.weight": tables["head.weight"]}, tmp_path / "bad.pth")
        await engine.set_lora([{"source": head}])


async def test_tokens_added_where_the_head_was_padded(load, tmp_path):
    def padded(head, rows):
        return {"head.weight": head * (np.arange(256) < rows)[:, None]}

    head = padded(trained_further(BASE, "head")["head.weight"], 250)
    lora = [{"source": save_pth(head, tmp_path / "head.pth", "f32")}]
    engine = await load(BASE | padded(BASE["head.weight"], 240), lora=lora)
    expected = official_logits(BASE | head, TOKENS)[:, :250]
    assert relative_error(await engine.logits(TOKENS, all=True), expected) < EXACT


@pytest.mark.parametrize("version", by_default(["5.0", "7"], VERSIONS))
async def test_a_model_with_unmerged_pairs_asks_for_their_alpha(version, backend, load, tmp_path):
    base = random_weights(version)
    pairs = random_pairs(base)
    for file in (
        save_pth(base | keyed(pairs), tmp_path / "final.pth", "f32"),
        save_st(base | keyed(pairs), tmp_path / "final.st"),
    ):
        with pytest.raises(LoraAlphaError, match=r"never merged.*`lora_alpha`"):
            await load(file, backend)
        assert (await rwkv_web.inspect(file)).needs_lora_alpha
        engine = await load(file, backend, lora_alpha=8)
        assert await error_of(engine, merged(base, pairs, 8)) < 2e-3  # f16 rounding: 1.9e-3
        assert engine.info.lora == []


async def test_unmerged_pairs_stay_under_other_adapters(load, tmp_path):
    file = save_safetensors(BASE | keyed(PAIRS), tmp_path / "final.safetensors", "f32")
    expected, more = merged(BASE, PAIRS, 8), random_pairs(BASE, "ffn.key", seed=9)
    lora = [{"source": save_pth(keyed(more), tmp_path / "lora.pth", "f32"), "alpha": 2}]
    engine = await load(file, lora_alpha=8, lora=lora)
    assert await error_of(engine, merged(expected, more, 2)) < EXACT
    await engine.set_lora([])
    assert await error_of(engine, expected) < EXACT
    assert engine.info.fingerprint != (await load(file, lora_alpha=4)).info.fingerprint
    assert await error_of(await load(file, lora=[{"source": file, "alpha": 8}]), expected) < EXACT

    with pytest.raises(LoraAlphaError):
        await rwkv_web.convert(file, tmp_path / "merged.pth")
    await rwkv_web.convert(file, tmp_path / "merged.pth", lora_alpha=8)
    await engine.save(tmp_path / "saved.safetensors")
    for result in ("merged.pth", "saved.safetensors"):
        assert await error_of(await load(tmp_path / result), expected) < EXACT
    for model, alpha in [(BASE, 8), (file, "8"), (file, float("nan"))]:
        with pytest.raises(OptionError, match="lora_alpha"):
            await load(model, lora_alpha=alpha)


@pytest.mark.parametrize(
    "name",
    [
        "proj.weight",
        "blocks.0.att.key.alpha",
        "head.bias",
        "blocks.0.att.time_offset",
        "blocks.0.att.lr",
    ],
)
async def test_an_adapter_or_state_with_a_tensor_that_has_no_place(name, load, tmp_path):
    engine = await load(BASE)
    more = {name: np.ones(1 if name.endswith(("alpha", "lr")) else 64), "global_step": np.ones(1)}
    with pytest.raises(FileError, match=name):
        file = save_pth(keyed(PAIRS) | more, tmp_path / "lora.pth")
        await engine.set_lora([{"source": file, "alpha": 8}])
    with pytest.raises(FileError, match=name):
        await engine.set_state(save_safetensors(random_state() | more, tmp_path / "tuned.state"))


async def test_tensors_outside_an_adapters_or_states_dictionary(load, tmp_path):
    engine = await load(BASE)
    for tensors, apply in [
        (keyed(PAIRS), lambda file: engine.set_lora([{"source": file, "alpha": 8}])),
        (random_state(), engine.set_state),
    ]:
        weights = {name: torch.tensor(t) for name, t in tensors.items()}
        saved = {"state_dict": weights | {"step": torch.tensor(3)}, "optimizer": [torch.ones(9)]}
        torch.save(saved, file := tmp_path / "last.ckpt")
        await apply(file)
        torch.save(saved | {"soft_prompt": torch.ones(2, 64)}, file)
        with pytest.raises(FileError, match="soft_prompt"):
            await apply(file)


async def test_a_lora_in_the_folder_of_an_earlier_pissa_run(load, tmp_path):
    _, start, _ = pissa_files(BASE, tmp_path / "run")  # of the same shapes
    lora = save_pth(keyed(PAIRS), start.with_name("rwkv-1.pth"), "f32")
    with pytest.warns(LoadWarning, match="is from another run"):
        engine = await load(BASE, lora=[{"source": lora, "alpha": 8}])
    assert await error_of(engine, merged(BASE, PAIRS, 8)) < EXACT
    with pytest.warns(LoadWarning, match="seems to be from another run"):
        await engine.set_lora([{"source": [lora, start]}])

    whole = save_pth(BASE | keyed(PAIRS), start.with_name("rwkv-final.pth"), "f32")
    with pytest.raises(LoraAlphaError):
        await load(whole)


@pytest.mark.parametrize("residual", [True, False], ids=["the trainer's", "added to the base"])
async def test_a_whole_model_from_a_pissa_run(residual, load, tmp_path):
    file, start, expected = pissa_files(BASE, tmp_path / "run")
    pairs = {name: t.numpy() for name, t in torch.load(file).items()}
    weights = BASE | {
        name: expected[name] - pairs[f"{name[:-6]}lora_B"] @ pairs[f"{name[:-6]}lora_A"]
        for name in (PAIRS if residual else ())
    }
    whole = save_pth(weights | pairs, start.with_name("rwkv-final.pth"), "f32")
    assert not (await rwkv_web.inspect(whole)).needs_lora_alpha
    for model, options in [
        (whole, {}),
        ([start, whole], {"lora_alpha": 32}),
        (BASE, {"lora": [{"source": whole}]}),
    ]:
        engine = await load(model, **options)
        assert await error_of(engine, expected) < EXACT and engine.info.warnings == []


async def test_an_embeddings_pair_under_a_linear_layers_names(load, tmp_path):
    turned = {"emb.weight": BASE["emb.weight"].T}
    pairs = random_pairs(turned, "emb")  # A is [rank, tokens]
    file = save_pth(keyed(pairs), tmp_path / "lora.pth", "f32")
    engine = await load(BASE, lora=[{"source": file, "alpha": 8}])
    expected = BASE | {"emb.weight": merged(turned, pairs, 8)["emb.weight"].T}
    assert await error_of(engine, expected) < EXACT


@pytest.mark.parametrize("more", [keyed(PAIRS), {"blocks.0.att.time_kv": np.ones(64)}])
async def test_a_model_is_no_state_if_more_was_trained_with_it(more, load, tmp_path):
    file = save_pth(BASE | random_state() | more, tmp_path / "final.pth")
    with pytest.raises(FileError, match=next(iter(more))):
        await load(BASE, state=file)
