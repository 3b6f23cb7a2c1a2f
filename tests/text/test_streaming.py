"""Stop strings and thoughts in streamed text, wherever the tokens happen to end."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.text.streaming import ReplySplitter, TextStream
from rwkv_web.text.tokenizers import ByteTokenizer, world_tokenizer


def run(stream, token_bytes):
    parts = []
    for piece in token_bytes:
        parts.append(stream.push(piece))
        if stream.stopped:
            break
    return [*parts, stream.flush()]


def cuts(data):
    """Every way to cut it once or twice."""
    ends = range(len(data) + 1)
    return [[data[:i], data[i:j], data[j:]] for i in ends for j in ends if i <= j]


@pytest.mark.parametrize("tokenizer", [ByteTokenizer(), world_tokenizer()], ids=["bytes", "world"])
@pytest.mark.parametrize("text", ["안녕하세요", "a🦢"])
def test_whole_characters_only_wherever_it_ends(tokenizer, text):
    token_bytes = [tokenizer.token_bytes[token] for token in tokenizer.encode(text)]
    for count in range(len(token_bytes)):
        assert text.startswith("".join(run(TextStream(), token_bytes[:count])))
    assert "".join(run(TextStream(), token_bytes)) == text


@pytest.mark.parametrize(("text", "shown"), [("Hi.\n\nUser: x", "Hi."), ("好。\n\nUser:", "好。")])
def test_none_of_a_stop_is_shown(text, shown):
    for token_bytes in cuts(text.encode()):
        stream = TextStream([b"\n\nUser:"])
        assert "".join(run(stream, token_bytes)) == shown
        assert stream.stopped


def test_text_is_held_only_while_it_may_be_a_stop():
    token_bytes = [b"a\n", b"\nUse", b"ful\n"]
    assert run(TextStream([b"\n\nUser:"]), token_bytes) == ["a", "", "\n\nUseful", "\n"]


def test_a_stop_may_begin_in_the_prompt():
    assert run(TextStream([b"\n\nUser:"], b"\n\n"), [b"User", b":", b"x"]) == ["", "", ""]
    assert run(TextStream([b"\n\n"], b"\n\n"), [b"Next"]) == ["Next", ""]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab", max_size=4)), st.lists(st.text("ab", min_size=2, max_size=5)))
def test_token_boundaries_do_not_matter(token_bytes, stops):
    text = "".join(token_bytes)
    ends = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    stream = TextStream([stop.encode() for stop in stops])
    expected = text[: min(ends)[1]] if ends else text
    assert "".join(run(stream, map(str.encode, token_bytes))) == expected


@pytest.mark.parametrize(
    ("written", "text", "thought", "answer"),
    [
        ("", " Hello <think> there", "", "Hello <think> there"),
        ("", " <think>\na < b\n</think>\n\nYes", "a < b", "Yes"),
        ("", " <thin", "", "<thin"),
        ("<think", ">Hm. </think> Yes", "Hm.", "Yes"),
        ("<think", ">Cut </thi", "Cut </thi", ""),
        ("<think></think", ">\nYes > no", "", "Yes > no"),
        ("<think></think", " Yes", "", "Yes"),
        ("One", " two", "", " two"),
        ("One ", " two", "", "two"),
        ("<think>One", " two</think> Yes", " two", "Yes"),
    ],
)
def test_thought_and_answer_are_parted(written, text, thought, answer):
    for token_bytes in cuts(text):
        splitter = ReplySplitter(written)
        parts = [*map(splitter.push, token_bytes), splitter.flush()]
        assert ["".join(side) for side in zip(*parts, strict=True)] == [thought, answer]
