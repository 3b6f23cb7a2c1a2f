"""Parsing JSON with a limit on its nesting."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.safe_json import MAX_DEPTH, TooDeepError, parse_json

TEXT = st.text('[]{}"\\é\u225b')  # in UTF-16, the last is a bracket and a quote
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"]))
def test_the_limit_is_exact_whatever_strings_hold(value, encoding):
    def nested(levels):
        text = "[" * levels + json.dumps(value, ensure_ascii=False) + "]" * levels
        byte_order_mark = "\ufeff" if encoding.startswith("utf-16") else ""
        return (byte_order_mark + text).encode(encoding)

    room = MAX_DEPTH - depth_of(value)
    assert parse_json(nested(room)) == json.loads(nested(room))
    with pytest.raises(TooDeepError):
        parse_json(nested(room + 1))


@pytest.mark.parametrize(
    "text", ["", "[", '"\\', b"\xff\xff\xff", "[" * 100_000, "]" * 9 + "[" * 9]
)
def test_every_fault_is_a_value_error(text):
    with pytest.raises(ValueError):
        parse_json(text)
