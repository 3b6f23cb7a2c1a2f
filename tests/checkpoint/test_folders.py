"""Models that come as several files: shards, folders and their companions."""

import json
import struct

import pytest

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.errors import FileError
from tests.checkpoint.compare import assert_holds
from tests.formats import writers
from tests.support.weights import random_weights, save_pth, save_safetensors

pytestmark = pytest.mark.quick

WEIGHTS = random_weights("7", width=32, vocab=50)
SECOND = "model-00002-of-00003.safetensors"


@pytest.fixture
def folder(tmp_path):
    writers.save_shards(writers.as_fla(WEIGHTS), tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "rwkv7", "attn": null}')
    (tmp_path / "README.md").write_text("<div>A model</div>")
    (tmp_path / "added_tokens.json").write_text('{"<end>": 0}')
    return tmp_path


def nameless(folder):
    return [path.read_bytes() for path in folder.iterdir()]


async def test_shards_open_however_they_are_given(folder):
    index = folder / "model.safetensors.index.json"
    shards = sorted(folder.glob("*.safetensors"))
    for what in (folder, index, folder / SECOND, shards[::-1], nameless(folder)):
        checkpoint = await open_checkpoint(what)
        assert checkpoint.file_bytes == sum(shard.stat().st_size for shard in shards)
        assert checkpoint.vocabulary_file is None
        await assert_holds(checkpoint, WEIGHTS)


async def test_torch_shards(tmp_path):
    writers.save_shards(WEIGHTS, tmp_path, save_pth, "pytorch_model", "bin")
    await assert_holds(await open_checkpoint(tmp_path), WEIGHTS)


async def test_a_second_copy_and_a_trainers_files_are_passed_over(folder):
    save_pth(WEIGHTS, folder / "pytorch_model.bin")
    (folder / "training_args.bin").write_bytes(b"PK\3\4")
    checkpoint = await open_checkpoint(folder)
    assert checkpoint.container == "safetensors"
    assert checkpoint.unused_files == []
    checkpoint.close()


async def test_shards_beside_a_whole_model_are_named_in_a_warning(folder):
    save_safetensors(WEIGHTS, folder / "model.safetensors")
    checkpoint = await open_checkpoint(folder)
    assert checkpoint.name == "model.safetensors"
    assert SECOND in checkpoint.warnings[-1]
    checkpoint.close()


async def test_json_may_be_saved_by_any_editor(folder):
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    await assert_holds(await open_checkpoint(folder), WEIGHTS)
    await assert_holds(await open_checkpoint(nameless(folder)), WEIGHTS)


async def test_a_missing_shard_is_named(folder):
    (folder / SECOND).unlink()
    for what in (folder, nameless(folder), sorted(folder.glob("*.safetensors"))):
        with pytest.raises(FileError, match=f"{SECOND}' is missing"):
            await open_checkpoint(what)


async def test_a_clone_without_lfs_is_explained(folder):
    for shard in folder.glob("*.safetensors"):
        shard.write_text("version https://git-lfs.github.com/spec/v1\n")
        with pytest.raises(FileError, match="safetensors is a git-lfs pointer"):
            await open_checkpoint(folder)


async def test_an_index_cannot_reach_outside_its_folder(folder):
    (folder / "inner").mkdir()
    index = folder / "inner/model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": f"../{SECOND}"}}))
    with pytest.raises(FileError, match="is missing"):
        await open_checkpoint(index)


async def test_two_models_or_none(tmp_path):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text(name)
    with pytest.raises(FileError, match=r"None of these files holds weights: a\.txt, b\.txt"):
        await open_checkpoint(tmp_path)
    for name in ("a.pth", "b.pth"):
        save_pth(WEIGHTS, tmp_path / name)
    with pytest.raises(FileError, match=r"more than one model: a\.pth, b\.pth"):
        await open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        b"1 '\\x00' 1\r\n2 '\\x01' 1\r\n",
        b"\xef\xbb\xbf\n1 b'\\x80' 1\n",
        b'{\n  "1": "\\u0000", "2": [128]}',
        b'{"version": "1.0", "added_tokens": [], "model": {"type": "BPE"}}',
        struct.pack("<5I", 2, 0, 0, 1, 1) + b"\0",
    ],
    ids=["world", "world with a mark", "web-rwkv", "tokenizers", "rwkv7.c"],
)
async def test_a_vocabulary_among_the_files_is_handed_over(folder, content):
    (folder / "words").write_bytes(content)
    for what in (folder, nameless(folder)):
        checkpoint = await open_checkpoint(what)
        assert bytes(await checkpoint.vocabulary_file.read(0, len(content))) == content
        checkpoint.close()


async def test_deep_embed_needs_its_whole_extra_file(tmp_path):
    path = writers.save_rwkv7c(random_weights("7a", width=32, vocab=10), tmp_path / "model.bin")
    extra = tmp_path / "model.bin.extra"
    extra.write_bytes(extra.read_bytes()[:-4])
    with pytest.raises(FileError, match=r"model\.bin\.extra .*cut off"):
        await open_checkpoint(path)
    extra.unlink()
    with pytest.raises(FileError, match=r"missing.*\.extra"):
        await open_checkpoint(path)
