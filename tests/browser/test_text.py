"""Tokenizers and deep JSON in Pyodide, where too deep a recursion ends Python for good."""

import json

import pytest

from tests.support.word_piece import world_word_piece_json
from tests.text.test_tokenizer_json import CORPUS, both, written

ASK = """
    const ask = (schema) => engine.completions
      .create({ prompt: "a", max_tokens: 500, response_format: { type: "json_object", schema } })
      .then(({ choices }) => choices[0].text, (error) => error.code);
    const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
    await engine.load();
"""


def test_deep_json_from_a_page_is_refused_and_the_engine_lives(cpu_client):
    *refusals, deepest = cpu_client(
        ASK
        + """
        const code = (error) => error.code;
        const deep = JSON.parse(nested(20000));
        return [
          await ask(nested(20000)),
          await ask({ const: deep }),
          await engine.chat.completions.create({ messages: deep }).catch(code),
          await engine.load({ tokenizer: new Blob([`{"1": ${nested(20000)}}`]) }).catch(code),
          await engine.load({ tokenizer: new Blob([`1 ''+${"-".repeat(4000)}1 1`]) }).catch(code),
          await ask({ const: JSON.parse(nested(190)) }),
        ]"""
    )
    assert refusals == ["option", "option", "option", "file", "file"]
    assert "".join(deepest.split()) == "[" * 190 + "]" * 190


def test_a_long_chain_of_references_compiles_and_is_dropped(cpu_client):
    text = cpu_client(
        ASK
        + """
        const links = Array.from({ length: 3000 }, (_, i) => [i, { $ref: `#/$defs/${i + 1}` }]);
        const $defs = { ...Object.fromEntries(links), 3000: { const: 7 } };
        const text = await ask({ $defs, $ref: "#/$defs/0" });
        for (let other = 0; other < 5; other++) await ask({ const: other });
        return text"""
    )
    assert text.strip() == "7"


def nested(keyword, depth, innermost):
    for _ in range(depth):
        innermost = {keyword: {"a": innermost}}
    return innermost


def linked(count, link):
    """A schema whose definitions each refer to the next, through `link`."""
    definitions = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(count)}
    return {"$defs": definitions | {str(count): {"const": 7}}, "$ref": "#/$defs/0"}


LONG_CHAINS = {
    "references": linked(3000, lambda following: {"type": "array", "items": following}),
    "deep references": linked(50, lambda following: nested("properties", 63, following)),
    "properties": {"properties": dict.fromkeys(map(str, range(3000)), True)},
    "prefix items": {"prefixItems": [True] * 3000},
    "listed values": {"enum": ["a" * size for size in range(1200)]},
}


@pytest.mark.parametrize("name", LONG_CHAINS)
def test_a_grammar_that_is_a_long_chain_is_freed(python, name):
    code = """
        import gc, weakref
        from rwkv_web.cooperative import run_to_end
        from rwkv_web.text.grammar.budget import Budget
        from rwkv_web.text.grammar.json_schema import schema_rule
        from rwkv_web.text.grammar.json_schema.layout import json_layout
        first = weakref.ref(run_to_end(schema_rule(Budget(), schema, json_layout(True)))[0].target)
        gc.collect()
        first() is None
    """
    assert python(code, schema=json.dumps(LONG_CHAINS[name]))


def test_deep_values_from_python_are_refused(python):
    code = """
        import rwkv_web
        deep, codes = [], []
        for _ in range(20_000):
            deep = [deep]
        schema = {"type": "json_object", "schema": {"const": deep}}
        async with await rwkv_web.load(backend="cpu") as engine:
            for request in ({"response_format": schema}, {"prompt": deep}, {"stop": deep}):
                try:
                    await engine.completions.create(**{"prompt": "a", **request})
                except rwkv_web.RwkvError as error:
                    codes.append(error.code)
        del schema, request
        while deep:  # Freeing it in one go would recurse too.
            deep = deep.pop()
        codes
    """
    assert python(code) == ["option"] * 3


@pytest.mark.parametrize("kind", ["defaults", "words"])
def test_a_tokenizer_json_gives_the_packages_ids(python, kind):
    code = """
        from rwkv_web.text.tokenizers.files import read_vocabulary
        read_vocabulary("tokenizer.json", file.encode()).encode(text)
    """
    assert python(code, file=written(kind), text=CORPUS[1]) == both(kind)[1].encode(CORPUS[1]).ids


def test_a_releases_world_vocabulary_takes_no_more_memory_than_the_built_in_one(python):
    code = """
        import tracemalloc
        from rwkv_web.text.tokenizers import world_tokenizer
        from rwkv_web.text.tokenizers.files import read_vocabulary
        data, peaks = file.encode(), []
        for load in (world_tokenizer, lambda: read_vocabulary("tokenizer.json", data)):
            world_tokenizer.cache_clear()
            tracemalloc.start()
            assert load().encode("Hello world") == [33155, 40213]
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        peaks
    """
    built_in, from_file = python(code, file=world_word_piece_json().decode())
    assert from_file < 1.05 * built_in
