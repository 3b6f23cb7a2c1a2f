"""The World tokenizer against the official package, vocabulary files, and the choice of one."""

import json
import re
import runpy
import struct
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.errors import FileError, OptionError
from rwkv_web.sources import MemorySource
from rwkv_web.text.tokenizers import ByteTokenizer, choose_tokenizer, world_format, world_tokenizer
from rwkv_web.text.tokenizers.files import read_vocabulary
from tests.support.cases import CASES_DIR

WORLD_FILE = Path(distribution("rwkv").locate_file("rwkv/rwkv_vocab_v20230424.txt"))
TOKEN_BYTES = [
    *(b"", *(bytes([byte]) for byte in range(256))),
    *(b"ab", b"abcd", b" a b ", b"'", b"\"'", b"\r\n", b"\\n", b"\xe4\xbd"),
    *(text.encode() for text in ("你好", "\u2028", "\x85", "\ufeff")),
]
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def spelling(piece):
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return piece


def as_world_text(token_bytes):
    lines = (f"{token} {spelling(p)!r} {len(p)}\n" for token, p in enumerate(token_bytes) if p)
    return "".join(lines).encode()


def as_web_rwkv(token_bytes):
    entries = {token: spelling(piece) for token, piece in enumerate(token_bytes) if piece}
    return json.dumps(entries, indent=1, default=list).encode()


def as_rwkv7c(token_bytes):
    entries = (struct.pack("<II", len(piece), len(piece)) + piece for piece in token_bytes)
    return struct.pack("<I", len(token_bytes)) + b"".join(entries)


@cache
def official():
    from rwkv.rwkv_tokenizer import TRIE_TOKENIZER

    return TRIE_TOKENIZER(str(WORLD_FILE))


@pytest.mark.quick
def test_known_world_tokens():
    encode = world_tokenizer().encode
    assert encode("Hello world") == [33155, 40213]
    assert encode("你好") == [10464, 11685]
    assert encode("User: hi\n\nAssistant:") == [24281, 59, 4571, 261, 5585, 41693, 59]


@pytest.mark.skipif(CASES_DIR is None, reason="RWKV_WEB_CASES is not set")
def test_outside_cases():
    cases = json.loads((CASES_DIR / "tokenizer-cases.json").read_text(encoding="utf-8"))
    assert cases
    for case in cases:
        assert world_tokenizer().encode(case["text"]) == case["ids"], case["name"]
        assert world_tokenizer().decode(case["ids"]) == case["text"], case["name"]


def test_world_has_the_official_tokens():
    assert dict(enumerate(world_tokenizer().token_bytes)) == {0: b""} | official().idx2token


@seeded
@given(st.lists(st.text() | st.integers(1, 65529) | st.text(" \n-=abet", max_size=200)))
def test_world_encodes_as_the_official_package(parts):
    world = world_tokenizer()
    text = "".join(part if isinstance(part, str) else world.decode([part]) for part in parts)
    assert world.encode(text) == official().encode(text)


def test_no_world_token_spans_the_start_of_a_turn():
    assert not [
        piece for piece in world_tokenizer().token_bytes if re.search(rb"\n[A-Za-z]", piece)
    ]


def test_packing_runs_alone_and_makes_the_shipped_file():
    packed = runpy.run_path(world_format.__file__)["pack_world"](WORLD_FILE.read_bytes())
    assert packed == (Path(world_format.__file__).parents[2] / "data" / "world.bin").read_bytes()


def test_ids_without_bytes_spoil_nothing_around_them():
    assert world_tokenizer().decode([33155, 0, 65535, 40213]) == "Hello world"


def test_half_a_surrogate_pair_is_replaced():
    assert ByteTokenizer().encode("a\ud83e") == list("a\ufffd".encode())


@pytest.mark.parametrize("write", [as_world_text, as_web_rwkv, as_rwkv7c])
async def test_each_kind_of_file_is_told_by_content(write, tmp_path):
    path = tmp_path / "VOCAB.DAT"
    path.write_bytes(write(TOKEN_BYTES))
    tokenizer = await choose_tokenizer(str(path), 320)
    assert tokenizer.token_bytes == TOKEN_BYTES
    assert tokenizer.encode("abcabcd你好") == [257, 100, 258, TOKEN_BYTES.index("你好".encode())]


@pytest.mark.parametrize("write", [as_world_text, as_web_rwkv])
@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b"\n\n", b" \t\n"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\n\n"])
def test_how_a_file_was_saved_changes_nothing(write, line_end, start):
    data = start + write(TOKEN_BYTES).replace(b"\n", line_end)
    assert read_vocabulary("saved", data).token_bytes == TOKEN_BYTES


@pytest.mark.parametrize("write", [as_world_text, as_web_rwkv])
def test_a_file_may_be_utf16(write):
    assert (
        read_vocabulary("saved", write(TOKEN_BYTES).decode().encode("utf-16")).token_bytes
        == TOKEN_BYTES
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no tokens"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git-lfs pointer"),
        (b"<!doctype html><html>", "HTML page"),
        (b"1 'a' 1\n2 'b", "line 2"),
        (b"1 'a' 2\n", "line 1"),
        (b"1 'a' 1\n1 'b' 1\n", "repeats id 1"),
        (b"1 print('a') 1\n", "line 1"),
        (b"99999999999 'a' 1\n", "ids"),
        (b'{"1": "a", "2"', "cut off"),
        (b'{"1": 1000000000000}', "shape"),
        (b'{"hidden_size": 768}', "neither"),
        (as_rwkv7c(TOKEN_BYTES)[:-1], "cut off"),
        ("1 '\u597d' 3\n".encode("gbk"), "UTF-8"),
        (b"1 ''+" + b"-" * 4000 + b"1 1", "line 1"),
        (b'{"1": ' + b"[" * 20_000, "nested"),
        (b'{"1": "%s"}' % (b"a" * 4097), "4,096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_file_is_named_with_its_fault(data, cause):
    with pytest.raises(FileError, match=f"words.txt.*{cause}"):
        await choose_tokenizer(None, 300, beside=MemorySource(data, "words.txt"))


async def test_an_unsupported_file_beside_a_model_is_a_misfit_and_a_chosen_one_an_error():
    data = b'{"model": {"type": "Unigram"}}'
    with pytest.raises(OptionError, match="Unigram"):
        await choose_tokenizer(None, 300, beside=MemorySource(data, "tokenizer.json"))
    with pytest.raises(FileError, match="Unigram"):
        await choose_tokenizer(data, 300)


@pytest.mark.filterwarnings("ignore:invalid escape", "ignore:.*is an invalid escape")
@seeded
@given(st.sampled_from([as_world_text, as_web_rwkv, as_rwkv7c]), st.integers(0), st.binary())
def test_a_mutated_file_loads_or_raises_our_error(write, place, patch):
    data = bytearray(write([b"", *TOKEN_BYTES[-14:]]))
    data[place % len(data) : place % len(data) + 2] = patch
    try:
        assert any(read_vocabulary("mutated", bytes(data)).token_bytes)
    except FileError as error:
        assert "mutated" in str(error)


@pytest.mark.quick
async def test_the_model_suggests_a_tokenizer():
    beside = MemorySource(as_world_text(TOKEN_BYTES), "beside.txt")
    assert (await choose_tokenizer(None, 65536)).name == "world"
    assert (await choose_tokenizer(None, 256)).name == "bytes"
    assert (await choose_tokenizer(None, 300, beside=beside)).name == "beside.txt"
    assert (await choose_tokenizer(None, 300, TOKEN_BYTES, beside)).name == "embedded"
    assert (await choose_tokenizer("Bytes", 300, TOKEN_BYTES, beside)).name == "bytes"
    padded = [*world_tokenizer().token_bytes, *[b""] * 6]
    assert await choose_tokenizer(None, 65536, padded) is world_tokenizer()


async def test_a_model_with_fewer_rows_than_bytes():
    tokenizer = await choose_tokenizer(None, 150)
    assert tokenizer.encode("hi") == [104, 105]
    with pytest.raises(OptionError, match="150"):
        tokenizer.encode("é")


@pytest.mark.parametrize("choice", [None, "world"])
async def test_world_on_a_pile_model_names_both_sizes(choice):
    with pytest.raises(OptionError) as raised:
        await choose_tokenizer(choice, 50277)
    assert all(words in str(raised.value) for words in ("50,277", "65,536", "tokenizer.json"))


async def test_a_pile_sized_vocabulary_on_a_world_model_names_both_sizes():
    data = as_rwkv7c(world_tokenizer().token_bytes[:50277])
    assert len((await choose_tokenizer(data, 50304)).token_bytes) == 50277
    with pytest.raises(OptionError, match=r"50,277.*65,536"):
        await choose_tokenizer(data, 65536)
