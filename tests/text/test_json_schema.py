"""The grammar of a schema: what it accepts, what it writes, and what is refused."""

import json
import re
from decimal import Decimal
from random import Random

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.errors import OptionError
from rwkv_web.text.grammar.json_schema.shapes import TYPES
from rwkv_web.text.grammar.masks import Masks
from rwkv_web.text.grammar.positions import advance
from rwkv_web.text.tokenizers import world_tokenizer
from tests.support.schemas import accepts, first_position, written

seeded = settings(derandomize=True, deadline=None, max_examples=60)
SCHEMA_COUNT = 300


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


@pytest.mark.quick
def test_optional_properties_may_be_left_out():
    accepted = accepts({"properties": {key: {"const": 1} for key in "abc"}, "required": ["b"]})
    for keys in ("", "a", "b", "c", "ab", "ac", "bc", "abc", "bb", "bd"):
        text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
        assert accepted(text) == (keys in ("b", "ab", "bc", "abc"))


@pytest.mark.parametrize("begun", [b"", b'{"text": "', b'{"text": "' + b"x" * 295 + b"\xe4"])
def test_a_mask_is_what_trying_each_token_gives(begun):
    schema = {"properties": {"text": {"type": "string", "minLength": 2, "maxLength": 300}}}
    token_bytes = [
        *world_tokenizer().token_bytes[:2000],
        *world_tokenizer().token_bytes[2000::40],
        b"-" * 128,
    ]
    masks = Masks(first_position(schema), token_bytes, [0])
    position = advance(masks.start, begun)
    mask = masks.at(position)
    allowed = np.isin(np.arange(len(token_bytes)), mask.ids) == mask.allows
    assert allowed.tolist() == [bool(data and advance(position, data)) for data in token_bytes]
    assert masks.at(advance(masks.start, begun)) is mask


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"enum": ["abc"], "maxLength": 1}, "No value"),
        ({"pattern": "^a$", "format": "date"}, "No value"),
        ({"oneOf": [True, True]}, "No value"),
        ({"multipleOf": 7, "minimum": 1, "maximum": 6}, "No value"),
        ({"items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "No value"),
        ({"multipleOf": 0}, "multipleOf"),
        ({"pattern": "(a"}, "not closed"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}] * 30}, "too many ways"),
        ({"const": 1, "not": {"$ref": "#"}}, "refers to itself"),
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
        ({"description": "x" * 1_000_000}, "limit is 1,000,000"),
        (json.loads('{"items":' * 70 + "true" + "}" * 70), "nested over 64"),
        ([], "must be an object"),
    ],
)
@pytest.mark.parametrize("warnings", [None, []], ids=["strict", "lenient"])
def test_a_broken_schema_is_refused(schema, cause, warnings):
    with pytest.raises(OptionError, match=cause):
        accepts(schema, warnings=warnings)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "string", "maxlength": 3}, "keyword maxlength"),
        ({"type": "array", "contains": {"const": 1}}, "keyword contains"),
        ({"format": "jwt"}, "format jwt"),
        ({"pattern": r"(a)\1"}, "back reference"),
        ({"pattern": "^[ab]*a[ab]{30}$"}, "too many states"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "cannot be told"),
        ({"items": {"type": "object"}, "uniqueItems": True}, "uniqueItems"),
        ({"minProperties": 2}, "minProperties"),
    ],
)
def test_what_cannot_be_enforced_is_refused_or_reported(schema, cause):
    schema = {"properties": {"a": schema, "b": {"const": 1}}, "required": ["a", "b"]}
    with pytest.raises(OptionError, match=f"#/properties/a.*{cause}.*strict: false"):
        accepts(schema)
    warnings = []
    assert [json.loads(text)["b"] for text in written(schema, 2, warnings=warnings)] == [1, 1]
    assert cause in "".join(warnings)


@seeded
@given(
    st.decimals(-30, 30, places=1),
    st.sampled_from(["0.01", "0.25", "0.3", "1", "7"]),
    st.booleans(),
)
def test_multiples_are_exact(low, step, whole):
    kind = "integer" if whole else "number"
    accepted = accepts({"type": kind, "minimum": float(low), "multipleOf": float(step)})
    for value in (Decimal(count) / 40 for count in range(-1400, 1400, 13)):
        fits = value >= low and not value % Decimal(step) and not (whole and value % 1)
        assert accepted(f"{value:f}") == fits


@pytest.mark.parametrize(
    ("bounds", "inside", "outside"),
    [
        ({"minimum": 1e15}, "1000000000000000", "999999999999999"),
        ({"maximum": -1e300}, f"-2{'0' * 300}", f"-9{'0' * 299}"),
        ({"exclusiveMinimum": 1e17}, "100000000000000020", "100000000000000001"),
        ({"minimum": 0, "maximum": 2**64 - 1}, str(2**64 - 1), str(2**64)),
        ({"exclusiveMinimum": 0, "maximum": 1e-20}, f"0.{'0' * 20}5", "0"),
        ({"minimum": 1, "exclusiveMinimum": True}, "1.5", "1"),
        ({"multipleOf": 0.01, "maximum": 1e9}, "2500000.01", "2500000.001"),
    ],
)
def test_bounds_may_be_far_from_one(bounds, inside, outside):
    assert accepts(bounds)(inside)
    assert not accepts(bounds)(outside)


@pytest.mark.parametrize("most", [2**63 - 1, 10**400, 1e30], ids=["int64", "huge", "float"])
def test_a_count_may_stand_for_no_limit(most):
    assert accepts({"maxItems": most, "items": {"maxLength": most}})('["a", "bc"]')


def test_a_recursive_union_costs_its_depth():
    def operation(name):
        properties = {"left": {"$ref": "#"}, name: {"$ref": "#"}}
        return {"properties": properties, "required": ["left", name]}

    schema = {"anyOf": [{"type": "integer"}, *map(operation, "abcd")]}
    opening = '{"left": ' * 100
    assert len(advance(first_position(schema), opening.encode())) < 5
    closing = "".join(f', "{name}": 2}}' for name in "abcd" * 25)
    assert accepts(schema)(f"{opening}1{closing}")
    assert not accepts(schema)(f"{opening}1{closing[:-1]}")


def test_a_long_enum_and_many_optional_properties_are_read_in_few_ways():
    names = [f"name {number}" for number in range(5000)]
    optional = {"properties": dict.fromkeys(names, True)}
    for schema, text in [
        ({"enum": names}, '"name 4999"'),
        (optional, '{"name 7":1,"name 4999":2}'),
    ]:
        position = first_position(schema)
        for byte in text.encode():
            position = advance(position, bytes([byte]))
            assert 0 < len(position) < 4
        assert () in position


@pytest.mark.quick
def test_a_set_takes_any_order_and_no_value_twice():
    accepted = accepts({"items": {"type": ["string", "number"]}, "uniqueItems": True})
    assert accepted('["b", "", "ba", "a", 10, 1, 1.5, "1", 0]')
    for twice in ('"a", "a"', '"a", "\\u0061"', "1, 10, 1", "1, 1.0", "0, -0", "1.5, 1.50"):
        assert not accepted(f"[{twice}]")


def test_compact_json_has_no_space_outside_strings():
    schema = {"prefixItems": [{"const": {"a b": [1, 2]}}, {"type": "object"}], "minItems": 3}
    assert accepts(schema, compact=True)('[{"a b":[1,2]},{"c":[" "]},3]')
    for text in written(schema, 30, compact=True):
        assert not set(re.sub(r'"(\\.|[^"\\])*"', "", text)) & set(" \n\t")


def random_schema(random, depth):
    def inner():
        return random_schema(random, depth - 1)

    def some(make):
        return [make() for _ in range(random.randint(1, 3))]

    def constant():
        return random.choice([0, 1, 2.5, "a", "ab", "", None, True, [1], {"a": 1}])

    def count():
        return random.randint(0, 3)

    counts = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
    makers = dict.fromkeys([*counts, "minimum", "exclusiveMaximum"], count) | {
        "type": lambda: random.choice(TYPES),
        "const": constant,
        "enum": lambda: some(constant),
        "pattern": lambda: random.choice(["a", "^a*$", "^[ab]{2}", "b$"]),
        "multipleOf": lambda: random.choice([0.5, 2, 3]),
        "required": lambda: random.sample("abc", random.randint(1, 2)),
        "uniqueItems": lambda: True,
    }
    if depth:
        makers |= dict.fromkeys(["items", "additionalProperties", "propertyNames", "not"], inner)
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: some(inner))
        makers["properties"] = lambda: {key: inner() for key in random.sample("abc", 2)}
        makers["patternProperties"] = lambda: {key: inner() for key in ("^a", "b")}
    weights = [{"type": 4, "oneOf": 3, "properties": 3, "items": 2}.get(key, 1) for key in makers]
    return {key: makers[key]() for key in random.choices(list(makers), weights, k=count() + 1)}


def test_any_mix_of_keywords_is_met_or_refused():
    refused = 0
    for seed in range(SCHEMA_COUNT):
        schema = random_schema(Random(seed), 2)
        try:
            first_position(schema)
        except OptionError:
            refused += 1
            continue
        validator = jsonschema.Draft202012Validator(schema)
        for text in written(schema, 3):
            assert validator.is_valid(json.loads(text)), (schema, text)
    assert refused < SCHEMA_COUNT / 3
