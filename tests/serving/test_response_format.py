"""A model of pure noise has to write JSON that the `jsonschema` package accepts."""

import json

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


@pytest.mark.parametrize("tokenizer", [None, world_tokenizer()], ids=["bytes", "world"])
@pytest.mark.parametrize("name", SCHEMAS)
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
