"""Each format against an independent writer, and against its own tool's files where at hand."""

import hashlib
import json
import re
import struct
import zipfile
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors import torch as safetensors_torch
from safetensors.numpy import load_file

from rwkv_web import OptionError, convert
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.text.tokenizers import world_tokenizer
from tests.convert.helpers import EXACT, TOKENS, assert_same_tensors, logits_of, model, torch_load
from tests.formats import writers
from tests.support import adapters
from tests.support.cases import CASES_DIR
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth, save_safetensors

needs_reference_files = pytest.mark.skipif(CASES_DIR is None, reason="RWKV_WEB_CASES is not set")


@pytest.mark.parametrize("to", ["st", "st-0.6.8"])
@pytest.mark.parametrize("version", ["4", "5.1", "5.2", "6", "7"])
async def test_st(version, to):
    weights, source = model(version, first_value_residual=version == "7")
    result = await convert(source, "out.st", to=to)
    expected = adapters.save_st(weights, "expected.st", old=to != "st")
    assert_same_tensors(load_file("out.st"), load_file(expected))
    assert safe_open("out.st", "numpy").metadata()["format"] == "pt"
    assert bool(result.warnings) == ((version, to) == ("7", "st-0.6.8"))


async def test_the_two_st_layouts_differ_in_the_second_shift_factor():
    _, source = model("6")
    for to, shape in [("st", (5, 64, 8)), ("st-0.6.8", (8, 5, 64))]:
        await convert(source, "out.st", to=to, overwrite=True)
        assert load_file("out.st")["blocks.1.att.time_mix_w2"].shape == shape


@pytest.mark.parametrize("to", ["st", "st-0.6.8"])
@pytest.mark.parametrize("version", ["6", "7"])
async def test_adapters_and_states_by_themselves(version, to):
    weights, source = model(version)
    pairs, state = adapters.random_pairs(weights), adapters.random_state()
    whole = adapters.trained_further(weights, r"time_|ln\d|\.[wavg][012]$")
    for name, tensors in {"lora": adapters.keyed(pairs) | whole, "state": state}.items():
        await convert(save_pth(tensors, f"{name}.pth", "f16"), f"{name}.st", to=to)
        expected = adapters.save_st(tensors, "expected.st", old=to != "st")
        assert_same_tensors(load_file(f"{name}.st"), load_file(expected))
        await convert(f"{name}.st", f"{name}-back.pth")
        assert_same_tensors(torch_load(f"{name}-back.pth"), tensors)
        with pytest.raises(OptionError, match="holds whole models"):
            await convert(f"{name}.pth", "out.gguf")

    async def with_files(ending):
        lora = [{"source": f"lora.{ending}", "alpha": 8}]
        return await logits_of(source, lora=lora, state=f"state.{ending}")

    assert relative_error(await with_files("st"), await with_files("pth")) < EXACT


async def test_a_peft_adapter_keeps_its_scales_under_one_alpha():
    weights, source = model("7", name="model.pth")
    config = {"r": 4, "lora_alpha": 6, "use_rslora": True, "alpha_pattern": {"key": 3}}
    folder = adapters.save_peft(Path("peft"), adapters.random_pairs(weights), config)
    assert (await convert(folder, "lora.pth")).warnings == []
    got = await logits_of(source, lora=[{"source": "lora.pth"}])
    assert relative_error(got, await logits_of(source, lora=[{"source": folder}])) < EXACT


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.safetensors", None), ("a.pth", "bf16"), ("a.st", None)]
)
async def test_an_adapter_keeps_its_alpha(name, dtype):
    """No 16-bit type holds 0.3, and bf16 holds these pairs."""
    weights, source = model("7")
    pairs = adapters.keyed(adapters.random_pairs(weights))
    rounded = {key: torch.from_numpy(factor).bfloat16() for key, factor in pairs.items()}
    torch.save(rounded | {"lora_alpha": torch.tensor([0.3])}, "lora.pth")
    result = await convert("lora.pth", name, dtype=dtype)
    assert any("give it 0.3" in warning for warning in result.warnings) == (name == "a.st")
    got = await logits_of(source, lora=[{"source": name}])
    expected = await logits_of(source, lora=[{"source": "lora.pth", "alpha": 0.3}])
    assert relative_error(got, expected) < EXACT


@pytest.mark.parametrize("version", ["6", "7"])
async def test_pth_from_other_dialects(version):
    weights = random_weights(version)
    sources = [
        save_safetensors(writers.as_fla(weights), "fla.safetensors"),
        adapters.save_st(weights, "model.st"),
        writers.save_gguf(weights, Path("model.gguf")),
    ]
    for source in sources:
        await convert(source, "out.pth", overwrite=True)
        assert_same_tensors(torch_load("out.pth"), weights)


async def test_pth_is_aligned_and_can_be_mapped():
    _, source = model("7")
    await convert(source, "out.pth")
    mapped, original = torch.load("out.pth", weights_only=True, mmap=True), torch.load(source)
    for name, tensor in original.items():
        assert mapped[name].dtype == torch.bfloat16
        assert torch.equal(mapped[name], tensor)
        assert mapped[name].data_ptr() % 64 == 0
    with zipfile.ZipFile("out.pth") as archive:
        assert archive.testzip() is None


async def test_safetensors():
    weights, source = model("7a")
    await convert(source, "out.safetensors")
    got = safetensors_torch.load_file("out.safetensors")
    assert {tensor.dtype for tensor in got.values()} == {torch.bfloat16}
    assert_same_tensors({name: tensor.float().numpy() for name, tensor in got.items()}, weights)


@pytest.mark.parametrize("version", ["6", "7"])
async def test_fla(version):
    weights, source = model(version)
    await convert(source, "out", to="fla", dtype="f32")
    assert_same_tensors(load_file("out/model.safetensors"), writers.as_fla(weights))
    config = json.loads(Path("out/config.json").read_text())
    assert (config["model_type"], config["num_heads"]) == (f"rwkv{version}", 4)
    assert config["gate_low_rank_dim"] == {"6": 12, "7": 20}[version]


@pytest.mark.parametrize(("version", "ffn"), [("7", 256), ("7", 96), ("7a", 256)])
async def test_rwkv7c(version, ffn):
    weights, source = model(version, ffn=ffn)
    result = await convert(source, "out.bin", to="rwkv7c", write_tokenizer=True)
    writers.save_rwkv7c(weights, Path("expected.bin"))
    for ending in [".bin", ".bin.extra"] if version == "7a" else [".bin"]:
        assert Path("out" + ending).read_bytes() == Path("expected" + ending).read_bytes()
    assert ["assumes 4 times" in text for text in result.warnings] == ([] if ffn == 256 else [True])
    start = struct.pack("<5I", 150, 0, 0, 1, 1) + b"\1"
    assert Path("out.tokenizer.bin").read_bytes().startswith(start)


async def test_gguf_holds_the_world_vocabulary():
    _, source = model("7", vocab=65536, width=32, layers=1)
    await convert(source, "out.gguf")
    await convert("out.gguf", "again.gguf")
    checkpoint = await open_checkpoint("again.gguf")
    checkpoint.close()
    assert checkpoint.vocabulary == [*world_tokenizer().token_bytes, *[b""] * 6]


async def test_gguf_keeps_uneven_rows_as_f16_and_says_so():
    _, source = model("7", ffn=80)
    result = await convert(source, "out.gguf", dtype="q4_0")
    types = {t.name: t.tensor_type.name for t in gguf.GGUFReader("out.gguf").tensors}
    assert types["blk.0.channel_mix_key.weight"] == "Q4_0"
    assert types["blk.0.channel_mix_value.weight"] == "F16"
    assert "blk.0.channel_mix_value.weight" in result.warnings[0]


async def test_tts_tables_are_stacked_and_the_head_is_padded_on_request():
    weights = random_weights("7")
    weights["head.weight"] = weights["head.weight"][:40]
    tables = ["model.embeddings", "tts_tag_embedder", "global_embedder", "text_embedder"]
    parts = np.split(weights["emb.weight"], [40, 43, 60])
    stored = writers.as_fla(weights, fused=True)
    stored |= {f"{name}.weight": part for name, part in zip(tables, parts, strict=True)}
    source = save_safetensors(dict(sorted(stored.items())), "tts.safetensors")

    await convert(source, "short.pth")
    assert_same_tensors(torch_load("short.pth"), weights)
    result = await convert(source, "padded.pth", pad_head=True)
    padded = weights | {"head.weight": np.pad(weights["head.weight"], [(0, 110), (0, 0)])}
    assert_same_tensors(torch_load("padded.pth"), padded)
    assert {tensor.dtype for tensor in result.tensors} == {"BF16"}
    assert "sample only from the first 40" in result.warnings[0]
    await convert("padded.pth", "again.pth")
    assert_same_tensors(torch_load("again.pth"), padded)

    with pytest.raises(OptionError, match="`pad_head`"):
        await convert(source, "out.gguf")
    await convert(source, "out.gguf", pad_head=True)
    assert relative_error(await logits_of("out.gguf"), official_logits(weights, TOKENS)) < EXACT


@needs_reference_files
@pytest.mark.parametrize("name", ["random-v6", "random-v7", "tiny-v7"])
async def test_the_same_tensors_as_web_rwkvs_converter(name):
    await convert(CASES_DIR / f"pth/{name}.pth", "out.st")
    assert_same_tensors(load_file("out.st"), load_file(CASES_DIR / f"web-rwkv/{name}.st"))


@needs_reference_files
async def test_the_same_folder_as_flas():
    await convert(CASES_DIR / "pth/tiny-v7.pth", "out", to="fla")
    theirs = CASES_DIR / "fla/tiny-v7"
    got, expected = (
        safetensors_torch.load_file(folder / "model.safetensors")
        for folder in (Path("out"), theirs)
    )
    assert got.keys() == expected.keys()
    assert all(torch.equal(got[name], tensor) for name, tensor in expected.items())
    configs = [json.loads((folder / "config.json").read_text()) for folder in (Path("out"), theirs)]
    assert configs[0] == configs[1]


@needs_reference_files
@pytest.mark.parametrize("name", ["random-v7-F16", "random-v7-Q8_0", "random-v7-Q4_0"])
async def test_the_same_tensors_as_llamacpps_converter_and_quantiser(name):
    # Its quantiser started from the F16 file.
    source = "pth/random-v7.pth" if name.endswith("F16") else "gguf/random-v7-F16.gguf"
    await convert(CASES_DIR / source, "out.gguf", dtype=name.split("-")[-1])
    ours, theirs = gguf.GGUFReader("out.gguf"), gguf.GGUFReader(CASES_DIR / f"gguf/{name}.gguf")
    assert_same_tensors(*({t.name: t.data for t in file.tensors} for file in (ours, theirs)))
    for key, field in theirs.fields.items():
        if re.match(r"rwkv7\.|general\.file_type|tokenizer\.(?!ggml\.eot|chat_template)", key):
            assert (ours.fields[key].types, ours.fields[key].contents()) == (
                field.types,
                field.contents(),
            )


@needs_reference_files
async def test_the_same_bytes_as_rwkv7cs_exporter():
    def digest(path):
        data = Path(path).read_bytes()
        return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    exports = json.loads((CASES_DIR / "rwkv7c-export.json").read_text())
    for export in exports["models"]:
        await convert(CASES_DIR / export["input"], "out.bin", to="rwkv7c", overwrite=True)
        assert digest("out.bin") == export["model"]
        if "extra" in export:
            assert digest("out.bin.extra") == export["extra"]
    _, source = model("7", vocab=65536, width=16, layers=1)
    await convert(source, "world.bin", to="rwkv7c", write_tokenizer=True)
    assert digest("world.tokenizer.bin") == exports["tokenizer"]["output"]
