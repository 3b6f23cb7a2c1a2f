"""A model of pure noise has to write JSON that the `jsonschema` package accepts."""

import json
import re

import jsonschema
import pytest

from rwkv_web.text.tokenizers import world_tokenizer
from tests.serving.fakes import noise, serve, user

PERSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "Person",
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 6},
        "age": {"type": "integer", "minimum": 7, "exclusiveMaximum": 120},
        'é "height"': {"type": "number", "exclusiveMinimum": -0.1, "maximum": 2.35},
        "role": {"enum": ["a", "ab", 1, 12, None, {"b": [True]}]},
        "tags": {"type": "array", "items": {"type": ["boolean", "null"]}, "maxItems": 3},
    },
    "required": ["name", "role"],
    "additionalProperties": False,
}
TREE = {
    "$defs": {
        "a/node": {
            "type": "array",
            "items": {"anyOf": [{"$ref": "#/$defs/a~1node"}, {"const": "leaf"}]},
            "minItems": 2,
        }
    },
    "allOf": [{"$ref": "#/$defs/a~1node"}],
}
SCHEMAS = {
    "person": PERSON,
    "tree": TREE,
    "anything": {},
    "number": {"type": "number"},
    "map": {"type": "object", "additionalProperties": {"type": "integer"}},
    "unlisted": {"required": ["x"], "additionalProperties": {"type": "string", "maxLength": 1}},
    "tuple": {"prefixItems": [{"type": "null"}, PERSON, True], "items": False, "minItems": 2},
}


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "strict": True, "schema": schema}}


async def write(service, response_format, **options):
    reply = await service.chat.completions.create(
        messages=[user("JSON, please")], response_format=response_format, top_p=1, **options
    )
    return [(choice["message"]["content"], choice["finish_reason"]) for choice in reply["choices"]]


def with_each_vocabulary(cases, always_with_world):
    """Each case with bytes, and with World's long tokens. Only one runs both ways by default."""
    for case in cases:
        yield pytest.param(case, None, id=f"{case}-bytes")
        marks = [] if case == always_with_world else [pytest.mark.full]
        yield pytest.param(case, world_tokenizer(), id=f"{case}-world", marks=marks)


@pytest.mark.parametrize(("name", "tokenizer"), list(with_each_vocabulary(SCHEMAS, "person")))
async def test_every_seed_validates(name, tokenizer):
    service = serve(tokenizer=tokenizer)
    seen = set()
    for seed in range(12 if tokenizer else 60):
        ((text, _),) = await write(
            service, format_of(SCHEMAS[name]), seed=seed, max_tokens=40 + seed
        )
        jsonschema.validate(json.loads(text), SCHEMAS[name])
        seen.add(text)
    assert len(seen) > 5


async def test_json_object_is_an_object_even_in_two_tokens():
    service = serve()
    for max_tokens in range(2, 60):
        for text, _ in await write(
            service, {"type": "json_object"}, max_tokens=max_tokens, n=2, seed=1
        ):
            assert isinstance(json.loads(text), dict)


@pytest.mark.parametrize("favourite", b" \n[9a\\\x00\xf0")
async def test_a_model_that_would_go_on_for_ever_is_brought_to_an_end(favourite):
    def model(tokens):
        logits = noise_model(tokens)
        logits[favourite] = 1000
        return logits

    noise_model = noise(256)
    schema = {
        "prefixItems": [{"type": "number"}, {"type": "array"}, {"type": "string"}],
        "minItems": 3,
    }
    ((text, _),) = await write(serve(model), format_of(schema), max_tokens=200, temperature=0)
    jsonschema.validate(json.loads(text), schema)


async def test_the_reason_says_whether_the_limit_shaped_the_value():
    wanted = ' {"a": "long text"}'
    request = {"type": "json_object", "schema": '{"properties": {"a": {"type": "string"}}}'}
    assert await write(serve(wanted), request) == [(wanted.strip(), "stop")]
    assert await write(serve(wanted), request, max_tokens=14) == [('{"a": "long"}', "length")]


async def test_with_too_few_tokens_for_any_value_the_start_of_one_is_written():
    assert await write(serve(), format_of({"const": "abc"}), max_tokens=3) == [('"ab', "length")]


async def test_quick_thinking_is_finished_in_the_prompt():
    service = serve("{}")
    assert await write(service, {"type": "json_object"}, thinking="quick") == [("{}", "stop")]
    assert bytes(service.runner.tokens_read).endswith(b"Assistant: <think></think>{")


def regex(pattern):
    return {"type": "regex", "regex": pattern}


PATTERNS = ["yes|no", r"\d{3}-[^\s]+é", r"[ \n]{0,2}a\n?", "<think>a|b", r"(\n\nUser:)+"]


@pytest.mark.parametrize(("pattern", "tokenizer"), list(with_each_vocabulary(PATTERNS, "yes|no")))
async def test_every_seed_matches_a_regex(pattern, tokenizer):
    service, options = serve(tokenizer=tokenizer), {"n": 8, "seed": 0, "max_tokens": 24}
    reply = await service.completions.create(prompt="a", response_format=regex(pattern), **options)
    texts = [choice.text for choice in reply.choices]
    for thinking in ("off", "quick", "full"):
        texts += [t for t, _ in await write(service, regex(pattern), thinking=thinking, **options)]
    assert [text for text in texts if not re.fullmatch(pattern, text)] == []


async def test_the_model_ends_a_match_that_could_go_on():
    assert await write(serve(" 123"), regex(r"\d+")) == [("123", "stop")]


async def test_json_follows_a_thought_even_one_that_would_never_end():
    async def think(script):
        reply = await serve(script).chat.completions.create(
            messages=[user("Hi")], response_format=format_of(PERSON), thinking="full", max_tokens=80
        )
        jsonschema.validate(json.loads(reply.choices[0].message.content), PERSON)
        return reply.choices[0].message.reasoning_content, reply.choices[0].finish_reason

    assert await think('>{So}</think>\n{"name": "Al", "role": 1}') == ("{So}", "stop")
    thought, reason = await think(">" + "Hm" * 100)
    assert (thought[:8], reason) == ("HmHmHmHm", "length")


async def test_compact_json_spends_no_token_on_space():
    schema = format_of({"properties": {"a": {"const": [1, 2]}}, "required": ["a"]})
    reply = await serve().completions.create(
        prompt="a", response_format=schema, compact_json=True, logit_bias={32: 50, 10: 50}
    )
    assert (reply.choices[0].text, reply.usage.completion_tokens) == ('{"a":[1,2]}', 11)


async def test_what_is_passed_over_is_reported_with_each_reply():
    schema = {"schema": {"type": "string", "format": "jwt"}, "strict": False}
    request = {"prompt": "a", "response_format": {"type": "json_schema", "json_schema": schema}}
    create = serve().completions.create
    expected = ["The schema is not enforced at #: the format jwt is not supported."]
    assert (await create(**request)).warnings == expected
    first, *later = [chunk.warnings async for chunk in await create(**request, stream=True)]
    assert (first, set(later)) == (expected, {None})


async def test_a_set_of_strings_has_no_repeat_even_from_a_model_that_repeats():
    schema = {"items": {"type": "string"}, "uniqueItems": True, "minItems": 3}
    service = serve('["a","a","a","a"]', world_tokenizer())
    ((text, _),) = await write(service, format_of(schema), max_tokens=20)
    jsonschema.validate(json.loads(text), schema)


async def test_a_value_that_can_be_read_in_several_ways_is_closed_200_levels_down():
    def pair(last):
        return {"prefixItems": [{"$ref": "#"}, {"const": last}], "minItems": 2, "items": False}

    schema = format_of({"anyOf": [{"const": 0}, pair(1), pair(2)]})
    ((text, reason),) = await write(serve("[" * 300), schema, compact_json=True)
    assert json.loads(text)
    assert (text.count("["), reason) == (201, "length")
