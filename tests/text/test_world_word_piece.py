"""The `tokenizer.json` of RWKV's releases: World's own is recognised, and no other is."""

import json

import pytest
from tokenizers import Tokenizer

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.text.tokenizers import world_tokenizer
from rwkv_web.text.tokenizers.files import read_vocabulary
from rwkv_web.text.tokenizers.huggingface.world import is_released_world, is_world
from tests.support.weights import random_weights, save_safetensors
from tests.support.word_piece import END, spell, word_piece_json, world_word_piece_json
from tests.text.test_tokenizer_json import CORPUS

# It is short, since the package takes cubic time over a text that is all one word.
TEXT = "".join(text[:300] for text in CORPUS).replace(END, "") + " the tide, 潮水 ✿"
SMALL = [b"", *(bytes([byte]) for byte in range(256)), b"ab", b"abcd", b"\n\n", "潮".encode()]
START_WITH_ID_0 = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": END}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {END: {"ids": [0]}},
}


@pytest.fixture
def world():
    return json.loads(world_word_piece_json())


def read(description):
    return read_vocabulary("tokenizer.json", json.dumps(description).encode())


@pytest.mark.quick
def test_it_is_the_built_in_tokenizer_and_gives_the_packages_ids():
    tokenizer = read_vocabulary("tokenizer.json", world_word_piece_json())
    assert tokenizer is world_tokenizer()
    assert tokenizer.encode(TEXT) == Tokenizer.from_buffer(world_word_piece_json()).encode(TEXT).ids


async def test_a_model_beside_it_chats_as_with_the_built_in_one(tmp_path):
    model = save_safetensors(random_weights("7", width=32, vocab=65536), tmp_path / "a.safetensors")
    (tmp_path / "tokenizer.json").write_bytes(world_word_piece_json())
    request = {"messages": [{"role": "user", "content": "潮水?"}], "seed": 1, "max_tokens": 8}
    choices = []
    for source, options in [(tmp_path, {}), (model, {"tokenizer": "world"})]:
        async with await rwkv_web.load(source, backend="cpu", **options) as engine:
            assert (engine.info.tokenizer, engine.info.warnings) == ("world", [])
            choices.append((await engine.chat.completions.create(**request)).choices)
    assert choices[0] == choices[1]


def test_the_packages_own_files_are_known_without_parsing_their_vocabulary():
    indented = world_word_piece_json()
    assert is_released_world(indented)
    assert is_released_world(Tokenizer.from_buffer(indented).to_str().encode())
    assert not is_released_world(indented.replace('"Ġtide"'.encode(), '"Ġtidq"'.encode()))
    assert not is_released_world(indented.replace(b'"use_regex": false', b'"use_regex": true'))


def test_how_the_file_was_saved_changes_nothing(world):
    saved = json.dumps(world, sort_keys=True, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert read_vocabulary("tokenizer.json", saved) is world_tokenizer()


def test_rwkv_rs_names_the_same_model_a_trie(world):
    world["model"] = {"type": "RwkvTrie", "vocab": world["model"]["vocab"]}
    world["pre_tokenizer"] = None
    assert read(world) is world_tokenizer()


@pytest.mark.parametrize(
    "respelt",
    [
        {"Ġtide": "Ġtidq"},
        {"Ġtide": "Ġ tide"},
        {"Ġtide": "Ġtime", "Ġtime": "Ġtide"},
        {"\ue00065530\ue001": "Ġtidq"},
        {END: "Ġtidq"},
    ],
    ids=["a letter", "a space", "two ids", "one more", "id 0"],
)
def test_a_vocabulary_that_differs_by_an_entry_is_not_world(world, respelt):
    vocabulary = world["model"]["vocab"]
    world["model"]["vocab"] = {respelt.get(key, key): token for key, token in vocabulary.items()}
    assert not is_world(world)


def test_the_same_bytes_cut_in_another_place_are_not_world(world):
    first, second = (spell(world_tokenizer().token_bytes[token]) for token in (60000, 60001))
    vocabulary = world["model"]["vocab"]
    vocabulary[first + second[:3]] = vocabulary.pop(first)
    vocabulary[second[3:]] = vocabulary.pop(second)
    assert not is_world(world)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.update(normalizer={"type": "Lowercase"}),
        lambda file: file.update(post_processor=START_WITH_ID_0),
        lambda file: file.update(truncation={"max_length": 5}),
        lambda file: file.update(decoder={"type": "Fuse"}),
        lambda file: file["pre_tokenizer"].update(use_regex=True),
        lambda file: file["pre_tokenizer"].update(add_prefix_space=True),
        lambda file: file["model"].update(continuing_subword_prefix="##"),
        lambda file: file["model"].update(max_input_chars_per_word=100),
        lambda file: file["added_tokens"].append({"id": 65530, "content": "<x>", "special": True}),
    ],
)
def test_worlds_tokens_used_in_another_way_are_not_world(world, change):
    change(world)
    assert not is_world(world)


def test_a_near_copy_gives_the_packages_ids(world):
    vocabulary = world["model"]["vocab"]
    vocabulary["Ġtidq"] = vocabulary.pop("Ġtide")
    text = f"{TEXT} tidq{END}"
    tokenizer = read(world)
    assert tokenizer.encode(text) == Tokenizer.from_str(json.dumps(world)).encode(text).ids
    assert tokenizer.encode(" tidq") == world_tokenizer().encode(" tide")


def test_unused_ids_are_never_sampled():
    tokenizer = read_vocabulary("tokenizer.json", word_piece_json(SMALL, 264))
    assert (tokenizer.end_ids, tokenizer.blank_ids) == ((0,), [261, 262, 263])


def test_a_part_of_a_text_gains_no_neighbours():
    tokenizer = read_vocabulary("tokenizer.json", word_piece_json(SMALL, 264))
    assert tokenizer.encode_part("abcdab", first=False, last=False) == [258, 257]


def test_a_token_too_long_to_search_for_is_refused():
    with pytest.raises(FileError, match="4,096"):
        read_vocabulary("tokenizer.json", word_piece_json([*SMALL, b"a" * 4097], 264))
