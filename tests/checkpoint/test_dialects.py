"""Each program's names and layouts open as the same model."""

import gguf
import numpy as np
import pytest

from rwkv_web.checkpoint import Spec, checkpoint_of, open_checkpoint
from rwkv_web.checkpoint.dialects import (
    blinkdl,
    fla,
    llamacpp,
    rwkv_rs,
    rwkvcpp,
    transformers,
    web_rwkv,
)
from rwkv_web.formats import Tensor
from tests.checkpoint.compare import assert_holds, canonical
from tests.formats import writers
from tests.formats.writers import save_plain
from tests.support.releases import as_rwkv_rs
from tests.support.weights import VERSIONS, random_weights, save_pth, save_safetensors

HEADS = pytest.mark.parametrize("head_size", [8, 32], ids=["four heads", "one head"])


def model(version, **options):
    return random_weights(version, **{"width": 32, "head_size": 8, "vocab": 50} | options)


def with_state(weights):
    states = np.random.default_rng(0).integers(-9, 9, (2, 4, 8, 8)).astype(np.float32)
    return weights | {f"blocks.{n}.att.time_state": state for n, state in enumerate(states)}


@HEADS
@pytest.mark.parametrize("version", VERSIONS)
async def test_every_version_is_told_from_its_tensors(tmp_path, version, head_size):
    weights = model(version, layers=3, ffn=40, head_size=head_size, first_value_residual=True)
    heads = (0, 0) if version == "4" else (32 // head_size, head_size)
    for checkpoint in (
        checkpoint_of(weights),
        await open_checkpoint(save_pth(weights, tmp_path / "misnamed.gguf")),
        await open_checkpoint(save_safetensors(weights, tmp_path / "model").read_bytes()),
    ):
        assert checkpoint.spec == Spec(version, 3, 32, 40, *heads, 50, 50)
        assert checkpoint.dialect == "blinkdl"
        await assert_holds(checkpoint, weights)


async def test_a_model_of_one_layer_with_factors_of_rank_one():
    weights = model("7", layers=1, ranks=dict.fromkeys("wavg", 1))
    await assert_holds(checkpoint_of(weights), weights)


async def test_unknown_tensors_and_metadata_are_kept(tmp_path):
    weights = model("7") | {"value_head.weight": np.ones((1, 32), np.float32)}
    path = save_safetensors(weights, tmp_path / "model", metadata={"a": "b"})
    checkpoint = await open_checkpoint(path)
    assert (list(checkpoint.extras), checkpoint.metadata) == (["value_head.weight"], {"a": "b"})
    assert (checkpoint.vocabulary, checkpoint.file_bytes) == (None, path.stat().st_size)
    checkpoint.close()


async def test_doubles_become_f32(tmp_path):
    checkpoint = await open_checkpoint(save_plain(model("4"), tmp_path / "model", np.float64))
    assert {tensor.dtype.name for tensor in checkpoint.tensors.values()} == {"F32"}
    await assert_holds(checkpoint, model("4"))


@pytest.mark.parametrize("old", [False, True], ids=["current", "0.6.8"])
@pytest.mark.parametrize("version", ["4", "5.0", "5.2", "6", "7", "7a"])
async def test_web_rwkv_is_told_by_content(tmp_path, version, old):
    weights = model(version, ranks={"w": 32, "decay": 32, "mix": 32})
    if version in ("6", "7"):
        weights = with_state(weights)
    path = save_plain(writers.as_web_rwkv(weights, old), tmp_path / "model", np.float16)
    await assert_holds(await open_checkpoint(path), weights)


async def test_web_rwkvs_forms_of_version_5_1(tmp_path):
    weights = model("5.1")
    logarithm = {name.replace("faaaa", "first"): tensor for name, tensor in weights.items()}

    def widened(weights):
        return {
            name: np.repeat(t[:, None], 8, 1) if t.shape == (4,) else t
            for name, t in weights.items()
        }

    for source, old, name, layout, expected in [
        (weights, False, "a", None, widened(weights)),
        (logarithm, False, "a.st", None, widened(logarithm)),
        (weights, True, "a.st", None, weights),
        (weights, True, "a", "web-rwkv", weights),
        (logarithm, True, "a", None, logarithm),
        (logarithm, True, "a.st", "canonical", logarithm),
    ]:
        dtype = np.float16 if name.endswith(".st") else np.float32
        path = save_plain(writers.as_web_rwkv(source, old), tmp_path / name, dtype)
        await assert_holds(await open_checkpoint(path, layout), expected)


@pytest.mark.parametrize(("version", "fused"), [("6", False), ("7", False), ("7", True)])
async def test_flash_linear_attention(tmp_path, version, fused):
    path = save_plain(writers.as_fla(model(version), fused), tmp_path / "model.safetensors")
    checkpoint = await open_checkpoint(path)
    assert checkpoint.dialect == "fla"
    await assert_holds(checkpoint, model(version))


@pytest.mark.parametrize("version", ["4", "5.0", "5.2", "6"])
async def test_transformers(tmp_path, version):
    save_pth(writers.as_transformers(model(version)), tmp_path / "pytorch_model.bin")
    checkpoint = await open_checkpoint(tmp_path)
    assert checkpoint.dialect == "transformers"
    await assert_holds(checkpoint, model(version))


async def test_tts_tables_are_stacked_over_a_short_head(tmp_path):
    weights = model("7")
    weights["head.weight"] = weights["head.weight"][:9]
    names = ("model.embeddings", "tts_tag_embedder", "global_embedder", "text_embedder")
    tables = np.split(weights["emb.weight"], [9, 12, 20])
    stored = writers.as_fla(weights) | {
        f"{n}.weight": t for n, t in zip(names, tables, strict=True)
    }
    checkpoint = await open_checkpoint(save_safetensors(stored, tmp_path / "model"))
    assert (checkpoint.spec.vocab, checkpoint.spec.outputs) == (50, 9)
    assert checkpoint.tensors["emb.weight"].dtype.name == "BF16"
    await assert_holds(checkpoint, weights)


@pytest.mark.parametrize("outputs", [1, 9, 1024, 8193, 19_999])
async def test_zero_rows_that_pad_a_head_are_cut(tmp_path, outputs):
    weights = model("7", vocab=20_000)
    head = weights["head.weight"]
    head[outputs:] = 0
    head[: outputs - 1 : 2] = 0  # real rows may be zero too
    checkpoint = await open_checkpoint(save_pth(weights, tmp_path / "padded.pth"))
    assert (checkpoint.spec.vocab, checkpoint.spec.outputs) == (20_000, outputs)
    await assert_holds(checkpoint, weights | {"head.weight": head[:outputs]})


async def test_a_head_of_nothing_but_zeros_is_left_whole(tmp_path):
    weights = model("7") | {"head.weight": np.zeros((50, 32), np.float32)}
    await assert_holds(await open_checkpoint(save_pth(weights, tmp_path / "new.pth")), weights)


@HEADS
@pytest.mark.parametrize(
    ("version", "options"),
    [("7", {}), ("6", {}), ("6", {"fused": False}), ("6", {"rescale": 2})],
)
async def test_gguf(tmp_path, version, options, head_size):
    weights = model(version, layers=5, head_size=head_size, first_value_residual=True)
    checkpoint = await open_checkpoint(writers.save_gguf(weights, tmp_path / "model", **options))
    assert (checkpoint.container, checkpoint.dialect) == ("gguf", "llama.cpp")
    await assert_holds(checkpoint, weights)


async def test_a_rescaled_matrix_stays_packed(tmp_path):
    weights, kind = model("6", layers=3), gguf.GGMLQuantizationType.Q4_0
    path = writers.save_gguf(weights, tmp_path / "model", rescale=1, quant=kind)
    tensor = (await open_checkpoint(path.read_bytes())).tensors["blocks.2.ffn.value.weight"]
    stored = gguf.quants.quantize(weights["blocks.2.ffn.value.weight"] / 4, kind)
    assert (tensor.dtype.name, tensor.scale) == ("Q4_0", 4)
    np.testing.assert_array_equal(await tensor.read(), stored)
    np.testing.assert_array_equal(await tensor.floats(), 4 * gguf.quants.dequantize(stored, kind))


async def test_a_ggufs_vocabulary_is_unescaped(tmp_path):
    real = [bytes([byte]) for byte in range(256)] + ["你好".encode(), b"\\x41\\n", b"'\"", b"<s>"]
    tokens = [("<s>", 3), *((repr(token)[2:-1], 1) for token in real), ("[PAD261]", 5)]
    path = writers.save_gguf(model("7", vocab=262), tmp_path / "model", tokens=tokens)
    assert (await open_checkpoint(path.read_bytes())).vocabulary == [b"", *real, b""]


@HEADS
@pytest.mark.parametrize("version", ["4", "5.0", "5.1", "5.2", "6", "7"])
async def test_rwkvcpp(tmp_path, version, head_size):
    weights = model(version, head_size=head_size)
    checkpoint = await open_checkpoint(writers.save_rwkvcpp(weights, tmp_path / "model.bin"))
    assert (checkpoint.dialect, checkpoint.spec.version) == ("rwkv.cpp", version)
    # Half a step of f32 in exp(-exp(-4)) is 2e-6 in the raw decay.
    await assert_holds(checkpoint, weights, atol=1e-5 if version[0] in "45" else 0)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
async def test_rwkvcpp_numbers_its_types_in_its_own_way(tmp_path, name):
    weights, kind = model("4"), gguf.GGMLQuantizationType[name]
    path = writers.save_rwkvcpp(weights, tmp_path / "model.bin", kind)
    tensor = (await open_checkpoint(path.read_bytes())).tensors["blocks.1.att.key.weight"]
    stored = gguf.quants.quantize(weights["blocks.1.att.key.weight"], kind)
    np.testing.assert_array_equal(await tensor.floats(), gguf.quants.dequantize(stored, kind))


async def test_decays_that_rwkvcpp_rounded_to_0_or_1_stay_finite(tmp_path):
    weights = model("5.2")
    weights["blocks.0.att.time_decay"][0, :2] = [-40, 9]
    path = writers.save_rwkvcpp(weights, tmp_path / "model.bin")
    raw = (
        await (await open_checkpoint(path.read_bytes())).tensors["blocks.0.att.time_decay"].floats()
    )
    assert np.isfinite(raw).all()
    np.testing.assert_allclose(np.exp(-np.exp(raw[0, :2])), [1, 0], rtol=0, atol=1e-30)


@pytest.mark.parametrize(
    ("version", "options"),
    [("7", {}), ("7", {"short": True}), ("7", {"short": True, "half": True}), ("7a", {})],
)
async def test_rwkv7c(tmp_path, version, options):
    weights = model(version, ffn=72)
    path = writers.save_rwkv7c(weights, tmp_path / "model.bin", **options)
    for what in (path, tmp_path, [file.read_bytes() for file in tmp_path.iterdir()]):
        await assert_holds(await open_checkpoint(what), weights)


@pytest.mark.parametrize(
    ("version", "dialect", "convert"),
    [
        *((version, blinkdl.DIALECT, dict) for version in ("4", "5.2", "6", "7", "7a")),
        *((v, web_rwkv.dialect(v), writers.as_web_rwkv) for v in ("5.2", "6", "7")),
        ("6", web_rwkv.dialect("6", web_rwkv.OLD), lambda w: writers.as_web_rwkv(w, old=True)),
        *((version, fla.dialect(version), writers.as_fla) for version in "67"),
        ("7", rwkv_rs.dialect(), as_rwkv_rs),
        *((v, transformers.dialect(), writers.as_transformers) for v in ("4", "5.2", "6")),
        *((version, llamacpp.dialect(version, 8), writers.as_llamacpp) for version in "67"),
        *((v, rwkvcpp.dialect(v, 8), writers.as_rwkvcpp) for v in ("4", "5.0", "5.2", "6", "7")),
    ],
    ids=lambda value: getattr(value, "name", None),
)
async def test_dialects_run_backwards(version, dialect, convert):
    weights = model(version)
    tensors = checkpoint_of(weights).tensors
    if dialect.name != "rwkv-rs" and (dialect.name != "rwkv.cpp" or version == "7"):
        tensors = blinkdl.with_unit_axes(tensors, version)
    stored, expected = dialect.to_stored(tensors), convert(weights)
    assert stored.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(await stored[name].floats(), tensor, name, strict=True)


def test_a_dialect_maps_any_subset_of_names():
    dialect = fla.dialect("7")
    stored, ours = "model.layers.11.attn.k_proj.weight", "blocks.11.att.key.weight"
    assert dialect.canonical_name(stored) == ours
    assert dialect.stored_name(ours) == stored
    tensor = Tensor.of(canonical(model("7"))["emb.weight"])
    assert dialect.to_canonical({stored: tensor, "other": tensor}) == {
        ours: tensor,
        "other": tensor,
    }
