import json
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.errors import OptionError
from rwkv_web.text.constraint import Masks
from rwkv_web.text.grammar import advance, shortest
from rwkv_web.text.json_schema import compile_schema
from rwkv_web.text.tokenizers import world_tokenizer

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def accepts(schema):
    start = compile_schema(json.dumps(schema))
    return lambda text: shortest(advance(start, text.encode(errors="surrogatepass"))) == 0


@seeded
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(10**14), 10**14) | st.text() | st.just(-1.5e-07),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    ),
    st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}]),
)
def test_json_is_accepted_as_it_is_commonly_laid_out(value, layout):
    assert accepts(True)(json.dumps(value, ensure_ascii=False, **layout))


@pytest.mark.parametrize(
    "text",
    ["01", "1.", "-", "[1,]", "{,}", '{"a"}', '"\n"', '"\\x"', '"\\ud800"', '"\ud800"', "[  1]"],
    ids=ascii,
)
def test_broken_json_and_loose_space_are_not(text):
    assert not accepts(True)(text)


@seeded
@given(
    st.decimals(-120, 120, places=2), st.decimals(1, 120, places=2), st.booleans(), st.booleans()
)
def test_number_bounds_are_exact(low, span, exclusive, whole):
    high = low + span + 1
    names = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    kind = "integer" if whole else "number"
    accepted = accepts({"type": kind, names[0]: float(low), names[1]: float(high)})
    near = [end + Decimal(step) for end in (low, high) for step in ("-.001", "0", ".001")]
    for value in [*map(Decimal, range(-130, 250, 1 if whole else 7)), *([] if whole else near)]:
        inside = low < value < high if exclusive else low <= value <= high
        assert accepted(f"{value + 0:f}") == inside


def test_optional_properties_may_be_left_out():
    accepted = accepts({"properties": {key: {"const": 1} for key in "abc"}, "required": ["b"]})
    for keys in ("", "a", "b", "c", "ab", "ac", "bc", "abc", "bb", "bd"):
        text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
        assert accepted(text) == (keys in ("b", "ab", "bc", "abc"))


@pytest.mark.parametrize("written", [b"", b'{"text": "', b'{"text": "' + b"x" * 295 + b"\xe4"])
def test_a_mask_is_what_trying_each_token_gives(written):
    schema = {"properties": {"text": {"type": "string", "minLength": 2, "maxLength": 300}}}
    token_bytes = [
        *world_tokenizer().token_bytes[:2000],
        *world_tokenizer().token_bytes[2000::40],
        b"-" * 128,
    ]
    masks = Masks(compile_schema(json.dumps(schema)), token_bytes, [0])
    position = advance(masks.start, written)
    mask = masks.at(position)
    allowed = np.isin(np.arange(len(token_bytes)), mask.ids) == mask.allows
    assert allowed.tolist() == [bool(piece and advance(position, piece)) for piece in token_bytes]
    assert masks.at(advance(masks.start, written)) is mask


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"pattern": "x"}}}, "#/properties/a: the keyword pattern"),
        ({"type": "string", "format": "date"}, "format"),
        ({"oneOf": [True, True]}, "oneOf"),
        ({"allOf": [True, True]}, "allOf"),
        ({"enum": ["abc"], "maxLength": 1}, "maxLength is not supported beside enum"),
        ({"type": "text"}, "type must be"),
        ({"required": "a"}, "required must be a list"),
        ({"minItems": -1}, "minItems"),
        ({"minimum": "1"}, "minimum"),
        ({"minimum": float("nan")}, "finite"),
        ({"$ref": "other.json"}, "inside the schema"),
        ({"$ref": "#/$defs/absent"}, "points at nothing"),
        ({"$ref": "#"}, "No value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "No value"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "No value"),
        ({"type": "string", "enum": [1]}, "No value"),
        ({"minLength": 3, "maxLength": 2}, "No value"),
        ({"description": "x" * 100_000}, "limit is 100,000"),
        (json.loads('{"items":' * 70 + "true" + "}" * 70), "nested over 64"),
        ([], "must be an object"),
    ],
)
def test_what_cannot_be_enforced_is_refused(schema, cause):
    with pytest.raises(OptionError, match=cause):
        accepts(schema)
