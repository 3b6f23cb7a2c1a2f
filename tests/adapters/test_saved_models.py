"""A saved model opens again with no further work and gives the same logits."""

import asyncio
import json

import numpy as np
import pytest
from safetensors import safe_open

import rwkv_web
from rwkv_web import FileError
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_stack
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.saving import write_saved_model
from rwkv_web.models.weights import Weights
from rwkv_web.sources import local
from rwkv_web.sources.sinks import MemorySink
from tests.adapters.backends import for_versions
from tests.formats.writers import save_plain, save_shards
from tests.support.adapters import keyed, random_pairs, random_state, trained_further
from tests.support.cases import case_params
from tests.support.weights import VERSIONS, random_weights, save_pth

TOKENS = [5, 77, 149, 0, 31, 31, 102]
KEY = "rwkv_web.saved_model"


def tuned(version, folder):
    """The options of a load with every kind of change."""
    base = random_weights(version)
    adapter = keyed(random_pairs(base)) | trained_further(base, r"time|ln|\.[wa]\d|emb")
    return {
        "model": save_pth(base, folder / "base.pth", "f32"),
        "lora": [{"source": save_pth(adapter, folder / "lora.pth"), "alpha": 8}],
        "state": None if version == "4" else save_pth(random_state(), folder / "state.pth"),
        "quant": ["int8", "nf4"],
    }


async def saved(engine):
    sink = MemorySink()
    await engine.save(sink)
    return bytes(sink.data)


async def assert_same_logits(first, second):
    logits = [await engine.logits(TOKENS, all=True) for engine in (first, second)]
    np.testing.assert_array_equal(*logits)


@for_versions(VERSIONS, on_webgpu="7")
async def test_the_same_logits_from_the_files_own_bytes(version, backend, load, tmp_path):
    engine, path = await load(backend=backend, **tuned(version, tmp_path)), tmp_path / "saved.st"
    await engine.save(path)
    again = await load(path, backend)
    await assert_same_logits(engine, again)
    assert again.info.quant == ["int8", "nf4"]
    assert again.info.weight_bytes == engine.info.weight_bytes
    assert (await rwkv_web.inspect(path)).unknown == []

    checkpoint = await open_checkpoint(path)
    assert all(recipe.verbatim for recipe in Weights(checkpoint).recipes(build_model(checkpoint)))
    checkpoint.close()
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()[KEY])["version"] == 1
        assert file.get_tensor("blocks.1.ffn.key.weight").shape == (256, 34)


async def test_without_a_back_end_the_file_is_the_same(load, tmp_path):
    options = tuned("6", tmp_path)
    checkpoint = await open_checkpoint(options["model"])
    stack = await open_stack(options["lora"], checkpoint)
    weights, sink = Weights(checkpoint, layer_types(options["quant"], 2), stack.edits), MemorySink()
    await write_saved_model(sink, weights, state=(await open_tuned_state(options["state"])).tensors)
    stack.close()
    checkpoint.close()
    assert sink.data == await saved(await load(**options))


@pytest.mark.parametrize("version", ["4", "7"])
async def test_an_exported_state_is_kept_whole(version, load):
    engine = await load(random_weights(version))
    await engine.set_state((await engine.run([1, 2, 3])).state)
    once = await load(await saved(engine))
    await assert_same_logits(engine, await load(await saved(once)))


async def test_the_starter_keeps_its_defaults_and_its_answers(load):
    engine = await load(None, quant="int8")
    again = await load(await saved(engine))
    assert again.info.defaults == engine.info.defaults
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8}
    replies = [await each.chat.completions.create(**request) for each in (engine, again)]
    assert replies[0]["choices"] == replies[1]["choices"]


async def test_the_vocabulary_goes_with_the_model(load, tmp_path):
    text = "the theme of the thesis"
    ids = {piece: token for token, piece in enumerate([*"themofsiĠ", "he", "th"], 1)}
    description = {
        "model": {"type": "BPE", "vocab": ids, "merges": ["h e", "t h"]},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    (tmp_path / "vocab.json").write_text(
        json.dumps(dict(enumerate([*sorted(set(text)), "the"], 1)))
    )
    for choice in (tmp_path / "tokenizer.json", tmp_path / "vocab.json", "bytes"):
        engine = await load(random_weights("7", vocab=300), tokenizer=choice)
        again = await load(await saved(await load(await saved(engine))))
        assert await again.tokenize(text) == await engine.tokenize(text)
        assert again.info.tokenizer == engine.info.tokenizer


async def test_saving_beside_other_calls_and_giving_up(backend, load, tmp_path):
    engine = await load(random_weights("7"), backend)
    before, folder = await engine.logits(TOKENS), tmp_path / "out"

    def give_up(stage, done, total):
        if done > total / 2:
            saving.cancel()

    saving = asyncio.create_task(engine.save(folder / "a.safetensors", on_progress=give_up))
    np.testing.assert_array_equal(await engine.logits(TOKENS), before)
    with pytest.raises(asyncio.CancelledError):
        await saving
    assert not list(folder.iterdir())
    np.testing.assert_array_equal(await engine.logits(TOKENS), before)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (rb"\"version\":1", rb"\"version\":2", "format version 2.*Update"),
        (b"INT8", b"INT9", "does not describe"),
        (rb"\"shape\":[64,64]", rb"\"shape\":[65,64]", "does not describe"),
        (rb"\"scale\":1.0", rb"\"scale\":NaN", "does not describe"),
    ],
)
async def test_a_newer_or_damaged_file_is_refused(old, new, message, load):
    data = await saved(await load(random_weights("7"), quant="int8"))
    with pytest.raises(FileError, match=message):
        await load(data.replace(old, new, 1))


# A saved model keeps block types, transposed matrices and scales, which these have.
@pytest.mark.parametrize(
    "case", case_params(by_default=["random-v7-gguf-Q4_0", "random-v6-gguf-F16", "random-v6-st"])
)
async def test_outside_models(case, load):
    engine = await load(case.model)
    again = await load(await saved(engine))
    await assert_same_logits(engine, again)
    assert await again.tokenize("Hi é") == await engine.tokenize("Hi é")


async def test_a_shard_of_the_model_is_never_replaced(tmp_path):
    save_shards(random_weights("7", vocab=256), tmp_path)
    first, second, *_ = sorted(tmp_path.glob("*.safetensors"))
    before = second.read_bytes()
    async with await rwkv_web.load(first, backend="cpu") as engine:
        with pytest.raises(FileError, match="is an input"):
            await engine.save(second, overwrite=True)
    assert second.read_bytes() == before


@pytest.mark.parametrize("as_on_windows", [False, True])
async def test_an_engine_that_saved_over_its_own_file_goes_on_as_before(
    as_on_windows, tmp_path, monkeypatch
):
    """It reads RWKV-7a's tables from that file, and the matrices that adapters are merged into."""
    monkeypatch.setattr(local, "HOLD_FILES_OPEN", not as_on_windows)
    weights = random_weights("7a")
    folder = tmp_path / "model"
    folder.mkdir()
    own = folder / "model.safetensors"
    save_plain(weights, own)
    (folder / "config.json").write_text("{}")
    adapter = save_pth(keyed(random_pairs(weights)), tmp_path / "lora.pth")
    lora = [{"source": adapter, "alpha": 8}]

    async with await rwkv_web.load(folder, backend="cpu") as engine:
        base = await engine.logits(TOKENS, all=True)
        await engine.set_lora(lora)
        tuned = await engine.logits(TOKENS, all=True)
        with pytest.raises(FileError, match="is an input"):
            await engine.save(folder / "config.json", overwrite=True)
        for _ in range(2):
            await engine.save(own, overwrite=True)
            await engine.set_lora(None)
            np.testing.assert_array_equal(await engine.logits(TOKENS, all=True), base)
            await engine.set_lora(lora)
            np.testing.assert_array_equal(await engine.logits(TOKENS, all=True), tuned)

    async with await rwkv_web.load(folder, backend="cpu") as again:
        np.testing.assert_array_equal(await again.logits(TOKENS, all=True), tuned)
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", own.name]
