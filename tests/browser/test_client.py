"""rwkv-web.js on one shared engine: what crosses to Python and back, and in which order."""

import numpy as np
import pytest

from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth, save_safetensors

TOKENS = [3, 141, 59, 26, 5]
HELPERS = """
    globalThis.failure = (promise) => promise.then(
      () => "no failure",
      (error) => ({ ours: error instanceof RwkvError, code: error.code, message: error.message }));
    globalThis.collect = async (stream) => Array.fromAsync(await stream);
    globalThis.hello = { messages: [{ role: "user", content: "Hello" }] };
    // The bias keeps the starter model writing.
    globalThis.endless = { prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 } };
"""


@pytest.fixture
def js(cpu_client):
    """The shared engine, with the starter model."""
    cpu_client(HELPERS + "await engine.load()")
    return cpu_client


@pytest.fixture(scope="module")
def weights():
    return random_weights("7")


@pytest.fixture(scope="module")
def model(site, weights):
    return site.publish(save_safetensors(weights, site.files / "random #7.st"))


def test_info_is_in_camel_case_and_defaults_keep_their_keys(js):
    info = js("return engine.info")
    assert (info["version"], info["backend"], info["tokenizer"]) == ("7", "cpu", "bytes")
    assert info["weightBytes"] > 0 and "top_p" in info["defaults"]


@pytest.mark.parametrize(
    "source",
    [
        "model",
        "new URL(model)",
        "model.replace(new URL('.', location).href, '')",
        "await (await fetch(model)).blob()",
        "[new File([await (await fetch(model)).blob()], 'mine.st')]",
    ],
)
def test_every_kind_of_source_gives_the_reference_logits(js, weights, model, source):
    kind, logits = js(
        f"""await engine.load({{ model: {source} }});
        const logits = await engine.logits(Uint32Array.from(tokens), {{ all: true }});
        return [logits.constructor.name, [...logits]]""",
        model=model,
        tokens=TOKENS,
    )
    assert kind == "Float32Array"
    expected = official_logits(weights, TOKENS)
    np.testing.assert_allclose(np.reshape(logits, expected.shape), expected, atol=1e-4)


def test_adapters_and_states_change_the_loaded_model_and_its_info(js, site, weights, model):
    pairs, tuned = random_pairs(weights), random_state()
    asked, report, info, logits, restored = js(
        """await engine.load({ model });
        const asked = await failure(engine.setLora([{ source }]));
        const report = await engine.setLora([{ source, alpha: 8 }]);
        await engine.setState(state);
        const [info, logits] = [engine.info, [...(await engine.logits(tokens))]];
        await Promise.all([engine.setLora([]), engine.setState(null)]);
        return [asked.code, report, info, logits, engine.info]""",
        model=model,
        source=site.publish(save_pth(keyed(pairs), site.files / "client-lora.pth", "f32")),
        state=site.publish(save_pth(tuned, site.files / "client-state.pth", "f32")),
        tokens=TOKENS,
    )
    assert (asked, report["changed"]) == ("lora-alpha", len(pairs))
    assert (info["lora"][0]["alpha"], info["state"]) == (8, "client-state.pth")
    assert (restored["lora"], restored["state"]) == ([], None)
    expected = official_logits(merged(weights, pairs, 8), TOKENS, list(tuned.values()))
    assert relative_error(logits, expected[-1]) < 2e-3


def test_a_model_saved_to_a_stream_opens_again(js, model):
    before, after, closed = js(
        """await engine.load({ model, quant: ["int8", "none"] });
        const before = [...(await engine.logits(tokens))];
        const parts = [];
        let closed = false;
        const write = (part) => void parts.push(part);
        await engine.save(new WritableStream({ write, close: () => void (closed = true) }));
        await engine.load({ model: new Blob(parts) });
        return [before, [...(await engine.logits(tokens))], closed]""",
        model=model,
        tokens=TOKENS,
    )
    assert closed and after == before


def test_a_stream_that_fails_ends_the_saving(js):
    error = js("""
        const write = () => Promise.reject(new Error("disk full"));
        const error = await failure(engine.save(new WritableStream({ write })));
        await engine.load();
        return error""")
    assert error["code"] == "file" and "disk full" in error["message"]


def test_a_state_is_bytes_that_continue_a_sequence(js):
    whole, resumed, kinds = js("""
        const first = await engine.run({ tokens: [72, 105], hidden: true });
        const resumed = await engine.logits([33], { state: first.state });
        const again = await engine.run({ embeddings: first.hidden, state: first.state });
        const kinds = [first.state, first.hidden, again.logits].map((a) => a.constructor.name);
        const whole = await engine.logits([72, 105, 33]);
        return [[...whole], [...resumed], [...kinds, again.hidden]]""")
    np.testing.assert_allclose(resumed, whole, atol=1e-4)
    assert kinds == ["Uint8Array", "Float32Array", "Float32Array", None]


def test_text_survives_the_round_trip(js):
    text = "안녕 🦢\0\r\n"
    tokens = js("return engine.tokenize(text)", text=text)
    assert tokens == list(text.encode())
    assert js("return engine.detokenize(tokens)", tokens=tokens) == text


def test_a_stream_joins_to_the_whole_reply(js):
    whole, chunks = js("""
        const stream = { stream: true, stream_options: { include_usage: true } };
        return [
          await engine.chat.completions.create({ ...hello, seed: undefined, stop: null }),
          await collect(engine.chat.completions.create({ ...hello, ...stream })),
        ]""")
    (choice,) = whole["choices"]
    pieces = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks[:-1]]
    assert len(pieces) > 3 and "".join(pieces) == choice["message"]["content"]
    assert (choice["finish_reason"], choice["logprobs"]) == ("stop", None)
    assert chunks[-1]["usage"]["completion_tokens"] == whole["usage"]["completion_tokens"]


def test_an_exported_chat_state_spares_a_new_model_the_reading(js):
    usage = js("""
        await engine.chat.completions.create(hello);
        const state = await engine.exportChatState(hello.messages);
        await engine.load();
        if (await engine.exportChatState(hello.messages)) throw new Error("The cache survived");
        if (!(await engine.importChatState(state))) throw new Error("The state was refused");
        return (await engine.chat.completions.create(hello)).usage""")
    assert usage["prompt_tokens_details"]["cached_tokens"] >= len("User: Hello")


def test_embeddings_and_diagnostics_are_plain_data(js):
    reply, width = js("return [await engine.embeddings.create({ input: 'a' }), engine.info.width]")
    assert len(reply["data"][0]["embedding"]) == width
    assert js("return JSON.parse(JSON.stringify(await engine.diagnostics()))")["backend"] == "cpu"


def test_without_a_model_files_can_be_inspected_and_nothing_run(js, model):
    info, file, error = js(
        """await engine.unload();
        return [engine.info, await engine.inspect(model), await failure(engine.tokenize("a"))]""",
        model=model,
    )
    assert (info, error["code"]) == (None, "no-model")
    assert (file["headSize"], file["vocab"], file["name"]) == (16, 150, "random #7.st")


@pytest.mark.parametrize(
    ("call", "code", "cause"),
    [
        ("load({ modle: 'a.pth' })", "option", "modle"),
        ("load('a.pth')", "option", "object"),
        ("load({ model: 7 })", "option", "URL"),
        ("load({ model: new Uint8Array(9) })", "option", "Blob"),
        ("load({ lora: 'a.pth' })", "option", "array"),
        ("load({ signal: true })", "option", "AbortSignal"),
        ("load({ quant: 'int3' })", "option", "int3"),
        ("load({ backend: 'webgpu' })", "device", "WebGPU"),
        ("load({ model: 'missing.pth' })", "file", "404"),
        ("load({ model: 'blank.html' })", "file", "page"),
        ("logits([1], { every: true })", "option", "every"),
        ("logits([1.5])", "option", "1.5"),
        ("logits([1], { state: 'state' })", "option", "Uint8Array"),
        ("logits()", "option", "tokens"),
        ("run({ embeddings: new Float32Array(3) })", "option", "3 values"),
        ("tokenize(null)", "option", "string"),
        ("tokenize(() => 1)", "option", "plain data"),
        ("save({})", "option", "WritableStream"),
        ("chat.completions.create()", "option", "object"),
        ("chat.completions.create({ ...hello, tools: [1] })", "option", "tools"),
        ("chat.completions.create({ ...hello, call: 1, stream: true })", "option", "call"),
        ("chat.completions.create(hello, { timeout: 5 })", "option", "timeout"),
        ("completions.create({ prompt: 'a', temperature: NaN })", "option", "temperature"),
    ],
)
def test_a_mistake_rejects_with_a_code_and_leaves_the_model(js, call, code, cause):
    error, name, tokens = js(
        f"return [await failure(engine.{call}), engine.info.name, await engine.tokenize('a')]"
    )
    assert (error["ours"], error["code"]) == (True, code), error
    assert cause in error["message"] and "Traceback" not in error["message"]
    assert (name, tokens) == ("starter.safetensors", [97])


def test_overlapping_calls_take_effect_in_order(js, model):
    results = js(
        """const size = async () => (await engine.logits([1])).length;
        const vocab = async (options) => (await engine.load(options)).vocab;
        const broken = async () => (await failure(vocab({ model: "missing.pth" }))).code;
        const calls = [size(), vocab({ model }), size(), broken(), size(), vocab(), size()];
        return Promise.all(calls)""",
        model=model,
    )
    assert results == [256, 150, 150, "file", 150, 256, 256]


def test_overlapping_replies_are_each_what_they_would_be_alone(js):
    together, alone = js("""
        const ask = async (name) => {
          const messages = [{ role: "user", content: `My name is ${name}.` }];
          const chunks = await collect(engine.chat.completions.create({ messages, stream: true }));
          return chunks.map((chunk) => chunk.choices[0].delta.content ?? "").join("");
        };
        const together = await Promise.all([ask("Ada"), ask("Tom")]);
        return [together, [await ask("Ada"), await ask("Tom")]]""")
    assert together == alone and "Ada" in alone[0] and "Tom" in alone[1]


@pytest.mark.parametrize(
    ("stop", "outcome"),
    [
        ("break", None),
        ("controller.abort()", "AbortError"),
        ("engine.interruptGenerate()", "abort"),
    ],
)
def test_a_stream_can_be_stopped(js, stop, outcome):
    # `load` waits for every earlier call, so it returns only if generation has really ended.
    ended = js(f"""
        const controller = new AbortController();
        const request = {{ ...endless, stream: true }};
        const stream = await engine.completions.create(request, {{ signal: controller.signal }});
        let outcome = null;
        try {{
          for await (const chunk of stream) {{
            outcome = chunk.choices[0].finish_reason;
            {stop};
          }}
        }} catch (error) {{
          outcome = error.name;
        }}
        await engine.load();
        return outcome""")
    assert ended == outcome


@pytest.mark.full
def test_an_unread_stream_pauses_but_holds_up_no_change_of_model(js):
    counts = js("""
        const request = { ...endless, max_tokens: 300, n: 16, stream: true };
        const texts = async (stream) =>
          (await collect(stream)).filter((chunk) => chunk.choices[0].text).length;
        const paused = await engine.completions.create(request);
        await engine.completions.create({ ...request, max_tokens: 340, stream: false });
        engine.interruptGenerate();
        const beforePause = await texts(paused);
        const unread = await engine.completions.create(request);
        await engine.load();
        return [beforePause, await texts(unread)]""")
    assert 4096 <= counts[0] < 4096 + 200 and counts[1] == 16 * 300


def test_a_short_request_passes_a_costly_schema(js):
    outcome = js("""
        const pattern = (n) => [n, { pattern: `^.{1,${1300 + n}}$` }];
        const properties = Object.fromEntries(Array.from({ length: 300 }, (_, n) => pattern(n)));
        const response_format = { type: "json_object", schema: JSON.stringify({ properties }) };
        const controller = new AbortController();
        const post = (request, signal) => engine.fetch("https://rwkv.invalid/v1/chat/completions",
          { method: "POST", body: JSON.stringify(request), signal });
        const costly = post({ ...hello, response_format }, controller.signal)
          .then((reply) => reply.status, (error) => error.name);
        const { status } = await post({ ...hello, max_tokens: 3 });
        controller.abort();
        return [status, await costly]""")
    assert outcome == [200, "AbortError"]


@pytest.mark.parametrize("wait", ["", "await new Promise((done) => setTimeout(done, 200));"])
def test_a_whole_reply_can_be_interrupted_and_the_next_is_whole(js, wait):
    stopped, following = js(f"""
        const reply = engine.completions.create(endless);
        {wait}
        engine.interruptGenerate();
        const stopped = await reply;
        engine.interruptGenerate();
        return [stopped.choices[0], (await engine.chat.completions.create(hello)).choices[0]]""")
    assert (stopped["finish_reason"], stopped["text"].strip("a")) == ("abort", "")
    assert following["finish_reason"] == "stop"


def test_an_abort_rejects_with_its_reason_and_ends_the_work(js, model):
    outcome = js(
        """const reason = (promise) => promise.catch((error) => error.name ?? error);
        const early = { signal: AbortSignal.abort("early") };
        const controller = new AbortController();
        const loading = { model, signal: controller.signal, onProgress: () => controller.abort() };
        const reasons = [
          await reason(engine.logits([1], early)),
          await reason(engine.completions.create(endless, { signal: AbortSignal.timeout(100) })),
          await reason(engine.load(loading)),
        ];
        const size = (await engine.logits([1])).length;
        return [reasons, size === engine.info.vocab]""",
        model=model,
    )
    assert outcome == [["early", "TimeoutError", "AbortError"], True]


def test_a_conversion_does_not_write_over_its_input(js, model):
    error, size, expected = js(
        """const blob = await (await fetch(model)).blob();
        const folder = await navigator.storage.getDirectory();
        const handle = await folder.getFileHandle("input.safetensors", { create: true });
        await blob.stream().pipeTo(await handle.createWritable());
        const error = await failure(engine.convert(await handle.getFile(), handle, { to: "pth" }));
        const { size } = await handle.getFile();
        await folder.removeEntry(handle.name);
        return [error, size, blob.size]""",
        model=model,
    )
    assert error["code"] == "option" and "is an input" in error["message"]
    assert size == expected
