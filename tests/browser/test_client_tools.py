"""Tools, formats and prompt scores through rwkv-web.js, and so in Pyodide."""

import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from pydantic import TypeAdapter

import rwkv_web
from tests.serving.test_tools import SCHEMAS, TOOLS
from tests.support.browser import ROOT, node
from tests.text.test_pydantic import TYPES

TYPED = """
import type { ChatMessage, ChatRequest, Engine, Tool, ToolChatMessage } from "./rwkv-web.js";

export async function use(engine: Engine, plain: ChatRequest, tools: Tool[]) {
  const { create } = engine.chat.completions;
  const [choice] = (await create({ ...plain, stream: false })).choices;
  const history: ChatMessage[] = [choice.message];
  const reason: "stop" | "length" | "abort" = choice.finish_reason;

  const messages: ToolChatMessage[] = [...history];
  const { message } = (await create({ messages, tools, reasoning_effort: "low" })).choices[0];
  // @ts-expect-error A call has no content.
  message.content.length;
  messages.push(message);
  for (const { id } of message.tool_calls ?? []) {
    messages.push({ role: "tool", tool_call_id: id, content: reason });
  }
  const stream = await create({ messages, tools, tool_choice: "required", stream: true });
  for await (const { choices } of stream) choices[0].delta.tool_calls?.[0].function.arguments;
  stream.controller.abort();
  await engine.exportChatState(messages, { tools });
  await create({ messages: history, response_format: { type: "regex", regex: "a" }, store: false });
  return (await engine.completions.create({ prompt: ["a", "b"], echo: true })).warnings;
}
"""


@pytest.fixture
def js(cpu_client):
    cpu_client("await engine.load()")
    return cpu_client


def test_a_round_of_tools_whole_and_streamed(js):
    choice, chunks, answer, has_state = js(
        """const messages = [{ role: "user", content: "Rain?" }];
        const { create } = engine.chat.completions;
        const request = { messages, tools, tool_choice: "required", max_tokens: 90, seed: 1 };
        const [choice] = (await create(request)).choices;
        const chunks = await Array.fromAsync(await create({ ...request, stream: true }));
        const result = ({ id }) => ({ role: "tool", tool_call_id: id, content: "Dry" });
        messages.push(choice.message, ...choice.message.tool_calls.map(result));
        const answer = await create({ messages, tools, max_tokens: 5 });
        return [choice, chunks, answer, !!(await engine.exportChatState(messages, { tools }))]""",
        tools=TOOLS,
    )
    calls = [call["function"] for call in choice["message"]["tool_calls"]]
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), SCHEMAS[call["name"]])
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    parts = [part["function"] for delta in deltas for part in delta.get("tool_calls", [])]
    for key in ("name", "arguments"):
        assert "".join(part.get(key, "") for part in parts) == "".join(c[key] for c in calls)
    assert choice["message"]["content"] is None
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 200 and has_state


@pytest.mark.parametrize("name", ["order", "email", "unanchored", "cents", "tags", "expression"])
def test_pydantic_reads_what_is_written(js, name):
    adapter = TypeAdapter(TYPES[name])
    choices = js(
        """const response_format = { type: "json_schema", json_schema: { schema } };
        const request = { prompt: "a", max_tokens: 90, temperature: 5, n: 2, seed: 0 };
        return (await engine.completions.create({ ...request, response_format })).choices""",
        schema=adapter.json_schema(),
    )
    assert len([adapter.validate_json(choice["text"]) for choice in choices]) == 2


def test_the_deepest_and_widest_formats_leave_python_alive(js):
    outcomes = js("""
        const ask = (response_format, more) => engine.completions
          .create({ prompt: "a", max_tokens: 40, response_format, ...more })
          .then(({ choices }) => choices[0].text, (error) => error.code);
        const json = (schema, more) => ask({ type: "json_object", schema }, more);
        const regex = (regex) => ask({ type: "regex", regex });
        const names = Array.from({ length: 5000 }, (_, i) => `name ${i}`);
        const pair = (last) => ({ prefixItems: [{ $ref: "#" }, { const: last }], minItems: 2 });
        const opening = { logit_bias: { 91: 100 }, max_tokens: 900, compact_json: true };
        const outcomes = [
          await json({ enum: names }),
          await json({ properties: Object.fromEntries(names.map((name) => [name, true])) }),
          await json({ anyOf: [{ const: 0 }, pair(1), pair(2)] }, opening),
          await regex("(?=".repeat(31) + "a" + ")".repeat(31) + "a"),
          await regex("(".repeat(5000) + ")".repeat(5000)),
          await regex("a{0,3000}"),
        ];
        for (let other = 0; other < 5; other++) await json({ const: other }); // Frees the others.
        return outcomes""")
    listed, optional, nested, looked, grouped, counted = outcomes
    assert json.loads(listed).startswith("name ") and isinstance(json.loads(optional), dict)
    assert json.loads(nested) and nested.startswith("[" * 200)
    assert (looked, grouped) == ("a", "option") and re.fullmatch("a*", counted)


def test_prompts_are_scored_as_they_are_natively(js):
    request = {"prompt": ["User: Hi", "é!"], "echo": True, "logprobs": 0, "max_tokens": 0}
    choices = js("return (await engine.completions.create(request)).choices", request=request)

    async def score():
        async with await rwkv_web.load(backend="cpu") as engine:
            return await engine.completions.create(**request)

    with ThreadPoolExecutor(1) as thread:  # Playwright's loop runs in this one.
        native = thread.submit(asyncio.run, score()).result()
    for choice, expected in zip(choices, native.choices, strict=True):
        first, *scores = choice["logprobs"]["token_logprobs"]
        assert (choice["text"], first) == (expected.text, None)
        assert scores == pytest.approx(expected.logprobs.token_logprobs[1:], abs=1e-2)


def test_a_streams_controller_ends_it_quietly(js):
    counts = js("""
        const endless = { prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 }, stream: true };
        const stream = await engine.completions.create(endless);
        let count = 0;
        for await (const _ of stream) if (++count === 3) stream.controller.abort();
        const unread = await engine.completions.create(endless);
        unread.controller.abort();
        await engine.load(); // It would wait for a reply that still ran.
        return [count, (await Array.fromAsync(unread)).length]""")
    assert counts == [3, 0]


def test_the_types_allow_tools_and_keep_a_plain_replys_content_a_string(tmp_path):
    shutil.copy(ROOT / "web/client/rwkv-web.d.ts", tmp_path)
    (tmp_path / "main.ts").write_text(TYPED)
    checks = ["--noEmit", "--strict", "--module", "esnext", "--target", "es2022"]
    node(ROOT / "node_modules/typescript/bin/tsc", *checks, "main.ts", cwd=tmp_path)
