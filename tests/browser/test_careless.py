"""A careless caller of rwkv-web.js gets one of our errors, and an engine that still works.

test_client.py has the common mistakes and the order of overlapping calls.
"""

import json

import pytest

from rwkv_web.loaded.loading import STARTER

HELPERS = """
    globalThis.outcome = async (call) => {
      try {
        await call();
        return "works";
      } catch (error) {
        return error instanceof RwkvError ? `${error.code}: ${error.message}` : `foreign: ${error}`;
      }
    };
    globalThis.messages = [{ role: "user", content: "Hello" }];
    globalThis.endless = { prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 } };
    const circle = [];
    circle.push(circle);
    globalThis.ODD = {
      undefined: undefined, null: null, true: true, negative: -1, fraction: 1.5, NaN: NaN,
      big: 2n ** 70n, empty: "", nul: "a\\0b", surrogate: "\\ud800", symbol: Symbol("odd"),
      list: [], holes: Array(2), nested: [[]], circle, object: { a: 1 }, function: () => 1,
      date: new Date(0), map: new Map([[{}, 2]]), set: new Set([1]), promise: Promise.resolve(1),
      buffer: new ArrayBuffer(4), view: new DataView(new ArrayBuffer(4)), blob: new Blob(["a"]),
      doubles: new Float64Array(2), longs: new BigInt64Array(2), halves: new Float16Array(2),
      element: document.body, error: new Error("odd"), boxed: new String("a"),
      proxy: new Proxy({}, {}),
    };
"""


@pytest.fixture(scope="module")
def js(cpu_client):
    cpu_client(HELPERS + "await engine.load()")
    return cpu_client


TEXTS = "empty nul surrogate"
# Each call, and the names of the only odd values that make sense in it.
VALID_ODD_VALUES = {
    "load(odd ?? 1)": "proxy",
    "load({ model: odd ?? 1 })": "",
    "load({ backend: odd ?? 1 })": "",
    "load({ model: new Blob([]), lora: odd })": "",
    "load({ quant: [odd, 'int3'] })": "",
    "inspect(odd)": "",
    "inspect(new Blob([]), odd)": "",
    "check({ model: odd ?? 1 })": "",
    "check({ quant: odd ?? 1 })": "",
    "setLora(odd)": "list",
    "setLora([odd])": "",
    "setLora([{ source: new Blob([]), alpha: odd, blend: odd }])": "",
    "setState(odd)": "undefined null",
    "save(odd)": "",
    "tokenize(odd)": TEXTS,
    "detokenize(odd)": "list",
    "logits(odd)": "",
    "logits([1], odd)": "undefined proxy",
    "logits([1], { chunk: odd })": "undefined null",
    "logits([1], { state: odd })": "undefined null",
    "logits([1], { signal: odd })": "undefined null",
    "run(odd)": "",
    "run({ embeddings: odd })": "",
    "exportChatState(odd)": "",
    "importChatState(odd)": "",
    "embeddings.create({ input: odd })": "nul surrogate",
    "completions.create({ prompt: odd, max_tokens: 1 })": f"{TEXTS} list nested",
    "chat.completions.create(odd)": "",
    "chat.completions.create({ messages: [odd] })": "",
    "chat.completions.create({ messages, max_tokens: 1 }, odd)": "undefined proxy",
    "chat.completions.create({ messages, max_tokens: 1, seed: odd })": "undefined null negative",
    "chat.completions.create({ messages, max_tokens: 1, logit_bias: odd })": (
        "undefined null list proxy"
    ),
    "chat.completions.create({ messages, max_tokens: 1, "
    "response_format: { type: 'json_object', schema: { const: odd, contains: {} } } })": "",
}


@pytest.mark.parametrize("call", VALID_ODD_VALUES)
def test_every_other_odd_value_gives_our_error(js, call):
    outcomes, tokens = js(f"""
        const outcomes = {{}};
        for (const [name, odd] of Object.entries(ODD)) {{
          outcomes[name] = await outcome(() => engine.{call});
        }}
        return [outcomes, await engine.tokenize("a")]""")
    ours = ("option: ", "file: ")
    not_refused = {name: text for name, text in outcomes.items() if not text.startswith(ours)}
    assert not_refused == dict.fromkeys(VALID_ODD_VALUES[call].split(), "works")
    assert tokens == [97]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("tokenize('a'.repeat(2e6 + 1))", "2,000,000"),
        ("completions.create({ prompt: 'a'.repeat(2e6 + 1) })", "2,000,000"),
        ("logits(new Uint32Array(2 ** 22 + 1))", "4,194,304"),
        ("logits(Array(2 ** 32 - 1))", "4,194,304"),
        ("logits(new Uint32Array(2 ** 19 + 1), { all: true })", "524,288"),
        ("logits(engine.tokenize('a'))", "Promise: await it"),
        ("logits(ODD.circle)", "tokens holds itself"),
        ("run({ embeddings: ODD.halves })", "Float16Array"),
        ("run({ embeddings: new Float32Array(0) })", "at least one"),
    ],
)
def test_huge_or_unconvertible_input_is_named(js, call, cause):
    outcome = js(f"return outcome(() => engine.{call})", timeout=60)
    assert outcome.startswith("option: ") and cause in outcome


def test_input_that_is_changed_after_the_call_was_made_is_not_seen(js):
    early, expected = js("""
        const tokens = Uint32Array.of(1, 2);
        const early = engine.logits(tokens);
        tokens.fill(9);
        return [[...(await early)], [...(await engine.logits([1, 2]))]]""")
    assert early == expected


def test_calls_aborted_while_they_wait_their_turn_never_run(js):
    reasons, quant = js("""
        const controller = new AbortController(), { signal } = controller;
        const calls = [
          engine.completions.create(endless, { signal }),
          engine.load({ quant: "int8", signal }),
          engine.completions.create({ ...endless, stream: true }, { signal }),
        ].map((call) => call.catch((reason) => reason));
        await new Promise((done) => setTimeout(done, 50));
        controller.abort("enough");
        await engine.setState(null);
        return [await Promise.all(calls), engine.info.quant]""")
    assert (reasons, quant) == (["enough"] * 3, "none")


def test_an_interrupt_ends_a_long_prompt_and_a_stream_that_nobody_reads(js):
    reasons = js("""
        const unread = await engine.completions.create({ ...endless, stream: true });
        const reading = engine.completions.create({ prompt: "a".repeat(1e6) });
        await engine.logits([1]);
        engine.interruptGenerate();
        const replies = [await reading, (await Array.fromAsync(unread)).at(-1)];
        return replies.map((reply) => reply.choices[0].finish_reason)""")
    assert reasons == ["abort", "abort"]


def test_a_progress_handler_that_throws_does_not_stop_the_load(js):
    script = "return outcome(() => engine.load({ onProgress() { throw new Error('mine') } }))"
    assert js(script) == "works"


def test_data_behind_proxies_is_read_as_it_looks(js):
    proxied, plain = js("""
        const reactive = (value) => typeof value !== "object" || !value ? value :
          new Proxy(value, { get: (target, key) => reactive(target[key]) });
        const request = { messages, temperature: 0, stop: ["!"], logit_bias: { 97: 1 } };
        const ask = async (wrap) => [
          (await engine.chat.completions.create(wrap(request))).choices[0].message,
          await engine.detokenize(wrap([104, 105])),
          (await engine.load(wrap({ quant: { 0: "int8" }, lora: [] }))).quant,
        ];
        const answers = [await ask(reactive), await ask((value) => value)];
        await engine.load();
        return answers""")
    assert proxied == plain and plain[1] == "hi"


def test_properties_may_have_any_name(js):
    names = ["constructor", "__proto__", "toString", "then", "length", "size"]
    text = js(
        """const properties = Object.fromEntries(names.map((name) => [name, { const: 1 }]));
        const schema = { type: "object", properties, required: names, additionalProperties: false };
        const reply = await engine.chat.completions.create({
          messages,
          max_tokens: 400,
          response_format: { type: "json_schema", json_schema: { name: "odd", schema } },
        });
        return reply.choices[0].message.content""",
        names=names,
    )
    assert json.loads(text) == dict.fromkeys(names, 1)


def test_instances_of_classes_and_values_from_another_frame_are_taken(js, site):
    outcomes = js(
        """const frame = document.body.appendChild(document.createElement("iframe")).contentWindow;
        const bytes = await (await fetch(url)).arrayBuffer();
        class Turn { role = "user"; content = "Hello" }
        return [
          await outcome(() => engine.chat.completions.create({ messages: [new Turn()] })),
          await outcome(() => engine.inspect(new frame.File([bytes], "starter.safetensors"))),
          await outcome(() => engine.inspect(new frame.URL(url))),
          await outcome(() => engine.logits([1], { signal: new frame.AbortController().signal })),
          await outcome(() => engine.save(new frame.WritableStream())),
        ]""",
        url=site.publish(STARTER),
    )
    assert outcomes == ["works"] * 5


def test_a_tokenizer_is_named_in_any_letter_case(js):
    bytes_, world = js("""return [
        (await engine.load({ tokenizer: "Bytes" })).tokenizer,
        await outcome(() => engine.load({ tokenizer: "World" })),
    ]""")
    assert bytes_ == "bytes" and world.startswith("option: The world tokenizer has")


def test_a_message_spells_an_option_as_the_client_does(js):
    assert "`promptTokens`" in js("return outcome(() => engine.benchmark({ promptTokens: 0 }))")
