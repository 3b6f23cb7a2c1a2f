import type { Engine } from "rwkv-web";
import { expect, test } from "vitest";
import { replyTo } from "./compared-replies.js";
import type { Run } from "./database.js";

test("a reply that is all thought is not compared as an empty one", async () => {
  const deltas = [
    { reasoning_content: "Let me " },
    { reasoning_content: "see." },
    { content: "4" },
  ];
  const create = async () => deltas.map((delta) => ({ choices: [{ delta }] }));
  const client = { chat: { completions: { create } } } as unknown as Engine;
  const run = { settings: { thinking: "full" } } as Run;

  const replies = [];
  for await (const reply of replyTo(client, "2 + 2?", run, {}, new AbortController().signal)) {
    replies.push(reply);
  }
  expect(replies).toEqual([
    { thought: "Let me ", content: "" },
    { thought: "Let me see.", content: "" },
    { thought: "Let me see.", content: "4" },
  ]);
});
