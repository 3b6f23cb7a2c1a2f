"""The Pile models' tokenizer, against the `tokenizers` package on a file of the same make."""

import json
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from rwkv_web.errors import FileError
from rwkv_web.text.tokenizers.files import read_vocabulary

AWKWARD = [
    *("it's", "I'LL", "we've", " 123", "½²Ⅷ٣", "e\u0301", "你好", "안녕", "🦢", "aaaaaaa", "_"),
    *(" ", " " * 30, "\n", "\t", "\r\n", "\xa0", "\x85", "\u3000", "\x1c", "\u200b"),
    *("<|endoftext|>", "<|padding|>", "<|end"),
]


PROSE = Path(json.__file__).read_text("utf-8")


def spell(text):
    """Bytes as the file writes them: a visible one as itself, the rest counted from U+0100."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in text]


@cache
def description():
    """A tokenizer.json laid out as GPT-NeoX-20B's, with merges that also cross word ends."""
    vocabulary = ["<|endoftext|>", "<|padding|>", *spell(range(256))]
    random = Random(0)
    text = spell((PROSE[:2000] + "".join(random.choices(AWKWARD, k=600))).encode())
    merges = []
    while len(merges) < 600:
        left, right = Counter(pairwise(text)).most_common(1)[0][0]
        merges.append(f"{left} {right}")
        vocabulary.append(left + right)
        text = f" {'  '.join(text)} ".replace(f" {left}  {right} ", f" {left}{right} ").split()
    ids = {spelling: token for token, spelling in enumerate(dict.fromkeys(vocabulary))}
    added = [(token, content, True) for token, content in enumerate(vocabulary[:2])]
    added += [(len(ids) + index, " " * (24 - index), False) for index in range(23)]
    plain = {"single_word": False, "lstrip": False, "rstrip": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {
                "id": token,
                "content": content,
                "special": special,
                "normalized": not special,
                **plain,
            }
            for token, content, special in added
        ],
        "normalizer": {"type": "NFC"},
        **dict.fromkeys(["pre_tokenizer", "post_processor", "decoder"], byte_level),
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


@cache
def reference():
    tokenizer = Tokenizer.from_str(json.dumps(description()))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0


@cache
def ours():
    return read_vocabulary("tokenizer.json", json.dumps(description()).encode())


# Characters that Unicode has long had, since the two sides may know different versions of it.
@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(AWKWARD) | st.text(st.characters(max_codepoint=0x52F))))
def test_encodes_as_the_package(parts):
    text = "".join(parts)
    assert ours().encode(text) == list(reference().encode(text).ids)


def test_prose_and_one_huge_word_come_back_whole():
    for text in (PROSE, "a" * 20_001):
        tokens = ours().encode(text)
        assert tokens == list(reference().encode(text).ids)
        assert ours().decode(tokens) == text


def test_merges_may_be_pairs_as_in_newer_files():
    model = description()["model"]
    pairs = [merge.split(" ") for merge in model["merges"]]
    newer = json.dumps(description() | {"model": model | {"merges": pairs}})
    assert read_vocabulary("newer", newer.encode()).encode(PROSE) == ours().encode(PROSE)


def test_padding_is_never_sampled():
    assert ours().blank_ids == [1]


def test_another_kind_of_tokenizer_is_refused():
    other = description() | {"normalizer": {"type": "Nmt"}}
    with pytest.raises(FileError, match="Nmt"):
        read_vocabulary("tokenizer.json", json.dumps(other).encode())
