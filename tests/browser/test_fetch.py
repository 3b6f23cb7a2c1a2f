"""`engine.fetch`, by hand and under other people's clients, which are used unchanged."""

import subprocess

import pytest

from tests.support.browser import ROOT

# The clients are given an address on the test's own server, which must never be asked.
START = """
const { ai, createOpenAI, createOpenAICompatible, ChatOpenAI, OpenAIEmbeddings, langChainTool,
  OpenAI, z, zodFunction, zodResponseFormat } = await import(bundle);
const baseURL = `${location.origin}/never/v1`;
const { fetch } = engine;
const hello = [{ role: "user", content: "My name is Ada." }];
const Person = z.object({
  mood: z.enum(["glad", "sad"]), age: z.int().min(1).max(120), born: z.iso.date() });
const Place = z.object({ city: z.enum(["Oslo", "Lima"]) });
const asked = [];
const weather = ({ city }) => (asked.push(city), `Rain in ${city}`);
"""


@pytest.fixture(scope="module")
def bundle(site):
    command = ["node_modules/.bin/esbuild", "tests/support/clients.mjs", "--bundle", "--format=esm"]
    code = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return site.publish(code, "clients.js")


@pytest.fixture
def run(cpu_client, bundle):
    requests = []

    def note(request):
        requests.append(request.url)

    cpu_client("await engine.load()")
    cpu_client.page.on("request", note)
    yield lambda body: cpu_client(START + body, bundle=bundle)
    cpu_client.page.remove_listener("request", note)
    assert set(requests) <= {bundle}


def check(results):
    assert "Ada" in results["text"]
    assert len(results["parts"]) > 3 and "".join(results["parts"]) == results["text"]
    assert results["object"].keys() == {"mood", "age", "born"}
    assert results["asked"] in (["Oslo"], ["Lima"])
    assert results["toolResult"] == f"Rain in {results['asked'][0]}"
    assert isinstance(results["last"], str) and results["last"]
    assert results["width"] == 128
    assert "temperature must be" in results["refusal"]


def test_the_openai_package(run):
    results = run("""
        const client = new OpenAI({
          baseURL, fetch, apiKey: "none", dangerouslyAllowBrowser: true });
        const [{ id: model }] = (await client.models.list()).data;
        const { completions } = client.chat;
        const request = { model, messages: hello, temperature: 0 };
        const text = (await completions.create(request)).choices[0].message.content;
        const stream = await completions.create({ ...request, stream: true });
        const chunks = await Array.fromAsync(stream);
        const response_format = zodResponseFormat(Person, "person");
        const parsed = await completions.parse({ ...request, response_format });

        const tools = [zodFunction({ name: "weather", parameters: Place, function: weather })];
        const tool_choice = { type: "function", function: { name: "weather" } };
        const round = completions.runTools({ ...request, tools, tool_choice, stream: true });
        await round.done();
        const last = await completions.create({
          model, messages: round.messages, tools, tool_choice: "none", max_tokens: 20, seed: 0 });
        return {
          text, asked,
          parts: chunks.map((chunk) => chunk.choices[0].delta.content ?? ""),
          object: parsed.choices[0].message.parsed,
          toolResult: round.messages.at(-1).content,
          last: last.choices[0].message.content,
          width: (await client.embeddings.create({ model, input: "a" })).data[0].embedding.length,
          refusal: await completions.create({ ...request, temperature: -1 })
            .catch((error) => error instanceof OpenAI.BadRequestError && error.message),
        };""")
    check(results)


VERCEL_PROVIDERS = {
    "responses": 'createOpenAI({ baseURL, fetch, apiKey: "none" })',
    "chat": """createOpenAICompatible({
        name: "rwkv", baseURL, fetch, supportsStructuredOutputs: true, includeUsage: true })""",
}


@pytest.mark.parametrize("route", VERCEL_PROVIDERS)
def test_the_vercel_ai_sdk(run, route):
    provider = f"const provider = {VERCEL_PROVIDERS[route]};"
    results = run(
        provider
        + """
        const request = { model: provider("rwkv"), messages: hello, temperature: 0 };
        const stream = ai.streamText(request);
        const round = ai.streamText({
          ...request, maxOutputTokens: 200,
          tools: { weather: ai.tool({ inputSchema: Place, execute: weather }) },
          prepareStep: ({ stepNumber }) =>
            ({ toolChoice: stepNumber ? "none" : { type: "tool", toolName: "weather" } }),
          stopWhen: ai.stepCountIs(2),
        });
        const output = ai.Output.object({ schema: Person });
        const model = provider.embeddingModel("rwkv");
        return {
          text: (await ai.generateText(request)).text,
          parts: await Array.fromAsync(stream.textStream),
          object: (await ai.generateText({ ...request, output })).output,
          toolResult: (await round.steps)[0].toolResults[0].output,
          last: await round.text, asked,
          width: (await ai.embed({ model, value: "a" })).embedding.length,
          refusal: await ai.generateText({ ...request, temperature: -1 })
            .catch((error) => error.statusCode === 400 && error.message),
        };"""
    )
    check(results)


def test_the_vercel_ai_sdk_refers_to_a_stored_reply(run):
    text, route, sent, cached = run("""
        const model = createOpenAI({ baseURL, fetch, apiKey: "none" })("rwkv");
        const first = await ai.generateText({ model, messages: hello, temperature: 0 });
        const question = { role: "user", content: "What is my name?" };
        const messages = [...hello, ...first.response.messages, question];
        const { text, request, usage } = await ai.generateText({ model, messages, temperature: 0 });
        return [text, model.provider, request.body.input[1].type,
          usage.inputTokenDetails.cacheReadTokens >= first.usage.totalTokens - 1];""")
    assert "Ada" in text and cached
    assert (route, sent) == ("openai.responses", "item_reference")


def test_langchain(run):
    results = run("""
        const options = { model: "rwkv", apiKey: "none", configuration: { baseURL, fetch } };
        const model = new ChatOpenAI({ ...options, temperature: 0, maxTokens: 200 });
        const tool = langChainTool(weather, { name: "weather", description: "Sky", schema: Place });
        const call = await model.bindTools([tool], { tool_choice: "weather" }).invoke(hello);
        const result = await tool.invoke(call.tool_calls[0]);
        const answering = model.bindTools([tool], { tool_choice: "none" });
        return {
          text: (await model.invoke(hello)).content,
          parts: (await Array.fromAsync(await model.stream(hello))).map((chunk) => chunk.content),
          object: await model.withStructuredOutput(Person).invoke(hello),
          toolResult: result.content, asked,
          last: (await answering.invoke([...hello, call, result])).content,
          width: (await new OpenAIEmbeddings(options).embedQuery("a")).length,
          refusal: await new ChatOpenAI({ ...options, temperature: -1 }).invoke(hello)
            .catch((error) => error.status === 400 && error.message),
        };""")
    check(results)


def test_an_abort_or_a_cancelled_body_stops_the_reply(run):
    names = run("""
        const post = (stream, signal) => fetch(new Request("/never/v1/completions", {
          method: "POST", signal,
          body: JSON.stringify({ prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 }, stream }),
        }));
        const name = (promise) => promise.then(() => "resolved", (error) => error.name);
        const reader = (await post(true)).body.getReader();
        await reader.read();
        await reader.cancel();
        const stop = new AbortController();
        const body = name(Array.fromAsync((await post(true, stop.signal)).body));
        stop.abort();
        const whole = name(post(false, AbortSignal.timeout(200)));
        const names = [await body, await whole, await name(post(false, AbortSignal.abort()))];
        await engine.unload(); // It waits for every earlier call, so an endless one would hang it.
        return names;""")
    assert names == ["AbortError", "TimeoutError", "AbortError"]


def test_failures_are_responses(run):
    replies = run("""
        const ask = async (path, init) => {
          const response = await fetch(`${baseURL}/${path}`, init);
          return [response.status, (await response.json()).error.code];
        };
        const replies = [
          await ask("images"),
          await ask("completions", { method: "POST", body: "[".repeat(50000) }),
          await ask("completions", { method: "POST", body: " ".repeat(2 ** 24 + 1) }),
        ];
        await engine.unload();
        return [...replies, await ask("models")];""")
    assert replies == [
        [404, "unknown_url"],
        [400, "option"],
        [413, "request_too_large"],
        [503, "no-model"],
    ]
