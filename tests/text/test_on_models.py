"""Vocabularies that trainers write, with a model: through loading, generating and converting."""

import json
from random import Random

import numpy as np
import pytest

import rwkv_web
from rwkv_web import Hook, LoadWarning
from rwkv_web.convert import convert
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats import open_container
from rwkv_web.sources import open_sources
from tests.serving.fakes import assistant, user
from tests.support.cases import CASES_DIR
from tests.support.weights import random_weights, save_safetensors
from tests.text.test_tokenizer_json import both, written

CHARACTERS = dict(enumerate("0123456789,-\n\u00e9"))
outside = pytest.mark.skipif(CASES_DIR is None, reason="RWKV_WEB_CASES is not set")


def folder_with(path, name, text, rows, encoding="utf-8"):
    folder = path / "model"
    folder.mkdir()
    save_safetensors(random_weights("7", width=32, vocab=rows), folder / "model.safetensors")
    (folder / name).write_text(text, encoding=encoding)
    return folder


def characters(path, vocabulary=CHARACTERS, encoding="utf-8"):
    text = json.dumps(vocabulary, ensure_ascii=False)
    return folder_with(path, "vocab.json", text, len(vocabulary), encoding)


async def forced(engine, token, prompt="1", **options):
    """What comes of a model that writes only this token."""
    reply = await engine.completions.create(
        prompt=prompt, max_tokens=3, logit_bias={token: 100}, **options
    )
    return reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_id_0_is_text_in_a_vocabulary_of_characters(tmp_path, encoding):
    folder = characters(tmp_path, encoding=encoding)
    for files in (folder, [path.read_bytes() for path in folder.iterdir()]):
        async with await rwkv_web.load(files, backend="cpu") as engine:
            assert await engine.tokenize("10\u00e9") == [1, 0, 13]
            assert await forced(engine, 0) == ("000", "length")
            assert await forced(engine, 0, prompt="") == ("000", "length")
            assert engine.info.warnings == []


async def test_a_vocabulary_in_an_encoding_with_no_mark_is_refused(tmp_path):
    with pytest.raises(FileError, match=r"vocab\.json") as raised:
        await rwkv_web.load(characters(tmp_path, encoding="utf-16-be"), backend="cpu")
    assert raised.value.reason == "not-utf8"


async def test_json_may_hold_id_0(tmp_path):
    schema = {"type": "json_object", "schema": {"const": 100}}
    async with await rwkv_web.load(characters(tmp_path), backend="cpu") as engine:
        reply = await engine.completions.create(prompt="1", response_format=schema)
        assert reply["choices"][0]["text"] == "100"
        with pytest.raises(OptionError, match="'x'"):
            await engine.tokenize("\u00e9x")


async def test_an_empty_prompt_is_refused_where_nothing_starts_a_text(tmp_path):
    async with await rwkv_web.load(characters(tmp_path, {0: "0", 1: "1"}), backend="cpu") as engine:
        with pytest.raises(OptionError, match="prompt is empty"):
            await forced(engine, 0, prompt="")


@pytest.mark.parametrize("marker", ["<eos>", "</s>", "<|endoftext|>", "[EOS]"])
async def test_a_named_end_ends_the_text_wherever_it_lies(tmp_path, marker):
    folder = characters(tmp_path, CHARACTERS | {14: marker})
    async with await rwkv_web.load(folder, backend="cpu") as engine:
        assert await forced(engine, 14) == ("", "stop")
        assert await forced(engine, 0) == ("000", "length")


async def test_a_word_list_writes_on_after_its_prompt_with_spaces(tmp_path):
    ours, theirs = both("music")
    folder = folder_with(tmp_path, "tokenizer.json", written("music"), len(ours.token_bytes))
    async with await rwkv_web.load(folder, backend="cpu") as engine:
        assert await forced(engine, theirs.token_to_id("hi")) == (" hi hi hi", "length")
        assert await forced(engine, theirs.token_to_id("<end>")) == ("", "stop")
        with pytest.raises(OptionError, match="empty"):
            await engine.embeddings.create(input=" ")


async def test_a_bpe_chats_state_is_exported_and_used_again(tmp_path):
    ours, theirs = both("defaults")
    folder = folder_with(tmp_path, "tokenizer.json", written("defaults"), len(ours.token_bytes))
    request = {"messages": [user("Hi"), assistant("Hi"), user("new")], "max_tokens": 5, "seed": 1}
    async with await rwkv_web.load(folder, backend="cpu") as engine:
        first = await engine.chat.completions.create(**request)
        stored = await engine.export_chat_state(request["messages"])
    async with await rwkv_web.load(folder, backend="cpu") as engine:
        assert await engine.import_chat_state(stored)
        again = await engine.chat.completions.create(**request)
    assert again["choices"] == first["choices"]
    whole = theirs.encode("User: Hi\n\nAssistant: Hi\n\nUser: new\n\nAssistant:").tokens
    assert whole[again["usage"]["prompt_tokens_details"]["cached_tokens"] :] == ["Assistant", ":"]


@pytest.mark.parametrize("to", ["gguf", "saved"])
@pytest.mark.parametrize("more", [{}, {14: "<eos>"}])
async def test_a_converted_model_keeps_what_ends_a_text(tmp_path, to, more):
    await convert(characters(tmp_path, CHARACTERS | more), tmp_path / "out", to=to)
    async with await rwkv_web.load(tmp_path / "out", backend="cpu") as engine:
        assert await forced(engine, 0) == ("000", "length")
        assert not more or await forced(engine, 14) == ("", "stop")
    if to == "gguf":
        (source,) = await open_sources((tmp_path / "out").read_bytes())
        fields = (await open_container([source])).fields
        assert fields.get("tokenizer.ggml.eos_token_id") == (14 if more else None)


@pytest.mark.parametrize(("more", "end"), [({}, None), ({14: "<eos>"}, 14)])
async def test_flas_config_names_the_vocabularys_end(tmp_path, more, end):
    await convert(characters(tmp_path, CHARACTERS | more), tmp_path / "out", to="fla")
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (config["bos_token_id"], config["eos_token_id"]) == (end, end)


async def test_rwkv7cs_tokenizer_file_cannot_hold_text_at_id_0(tmp_path):
    with pytest.raises(OptionError, match="id 0"):
        await convert(characters(tmp_path), tmp_path / "out", to="rwkv7c", write_tokenizer=True)


async def test_bytes_are_a_guess_for_a_small_model_and_the_user_is_told(tmp_path):
    path = save_safetensors(random_weights("7", width=32, vocab=133), tmp_path / "m.safetensors")
    with pytest.warns(LoadWarning, match="133.*bytes"):
        engine = await rwkv_web.load(path, backend="cpu")
    async with engine:
        assert engine.info.warnings == (await rwkv_web.inspect(path)).warnings != []
    async with await rwkv_web.load(path, backend="CPU", tokenizer="Bytes") as engine:
        assert engine.info.warnings == []


@pytest.mark.filterwarnings("ignore::rwkv_web.LoadWarning")
@pytest.mark.parametrize(
    ("name", "cause"), [("notes.txt", "20,096"), ("tokenizer.json", "Unigram")]
)
async def test_a_model_with_no_tokenizer_runs_on_ids(tmp_path, name, cause):
    text = '{"added_tokens": [], "model": {"type": "Unigram"}}' if "json" in name else ""
    folder = folder_with(tmp_path, name, text, 20_096)
    async with await rwkv_web.load(folder, backend="cpu") as engine:
        await engine.save(tmp_path / "saved")
    for model in (folder, tmp_path / "saved"):
        async with await rwkv_web.load(model, backend="cpu") as engine:
            assert engine.info.tokenizer is None
            assert (await engine.logits([20_095])).shape == (20_096,)
            with pytest.raises(OptionError, match=cause):
                await engine.completions.create(prompt="a")
    with pytest.raises(FileError):
        await rwkv_web.load(folder, backend="cpu", tokenizer=folder / name)


@pytest.mark.parametrize("limit", [25, 30])
async def test_the_starter_cut_inside_its_stop_shows_none_of_it_and_adds_nothing(limit):
    messages = [user("My name is Priya.")]
    async with await rwkv_web.load(backend="cpu") as engine:
        for expected in ("Nice to meet you, Priya.", ""):
            reply = await engine.chat.completions.create(messages=messages, max_tokens=limit)
            assert reply["choices"][0]["message"]["content"] == expected
            messages.append(reply["choices"][0]["message"])


@outside
@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
async def test_a_trained_model_writes_numbers_backwards(backend):
    folder, random = CASES_DIR / "reverse", Random(0)
    bias = np.load(folder / "residual-bias.npy")

    def add_bias(values):
        values["x"] += bias[values.layer]

    numbers = [str(random.randrange(10**digits)) for digits in range(3, 23)]
    hooks = [Hook("att.output", add_bias)]
    async with await rwkv_web.load(folder, backend=backend, hooks=hooks) as engine:
        for number in numbers:
            reply = await engine.completions.create(prompt=f"{number},", temperature=0, stop="#")
            assert reply["choices"][0]["text"] == number[::-1]
